//! The readers of CPython and HotSpot, on an [`Image`] of a process.

use std::sync::Arc;

use stallscope_binaries::unwind::{
    self, CallPath, Code, CurrentFrame, ManagedStep, Registers, Rule, Snapshot, StackCopy, Trail,
};
use stallscope_bpf::sampler::HeapEntry;
use stallscope_runtimes::{Frame, Memory, Moment, NativeStack, Program, Runtime};
use stallscope_types::{Address, Arch, Language, MissReason};

use crate::image::{Image, StoppedThread};

const THREADS: usize = 4;
/// A stack is read this far at most. Walks start from so many of its words, apart from the thread's own place.
const STACK_BYTES: usize = 4096;
const WALKS: usize = 6;
const DESCRIBED_PIECES: usize = 64;

/// A process that has no code but the runtime's.
struct Generated<'a> {
    runtime: &'a mut dyn Runtime,
    moment: Moment<'a>,
}

impl Code for Generated<'_> {
    type Frame = Frame;

    fn at(&mut self, _: Address) -> Option<(Frame, &Rule)> {
        None
    }

    fn offer(&mut self, frame: &CurrentFrame<'_>, frames: &mut Vec<Frame>) -> ManagedStep {
        self.runtime.step(self.moment, frame, frames)
    }

    fn missing(&mut self) -> Frame {
        Frame::Gap(Language::Native, MissReason::NoMapping)
    }

    fn call_path(&mut self, _: Address, _: Address) -> Option<CallPath> {
        None
    }
}

/// Walks from the thread's place, and from each word of its stack as if that were a return address.
fn walk(code: &mut Generated<'_>, thread: StoppedThread, frames: &mut Vec<Frame>) {
    let (mut stack, memory) = (vec![0; STACK_BYTES], code.moment.memory);
    while memory.read(Address(thread.stack_pointer), &mut stack).is_none() {
        stack.truncate(stack.len().saturating_sub(256));
        if stack.is_empty() {
            return;
        }
    }
    let words: Vec<u64> = stack.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let returns = words.windows(2).zip(2..).map(|(record, above)| (record[1], record[0], above));
    let mut walks = 0;
    for (address, record, above) in [(thread.instruction_pointer, 0, 0)].into_iter().chain(returns) {
        let (known, stack_pointer) = (frames.len(), thread.stack_pointer.wrapping_add(8 * above as u64));
        // By their numbers in perf: the frame pointer, and the instruction pointer.
        let registers = Registers::from_perf(Arch::X86_64, |number| {
            Some(match number {
                6 => record,
                8 => address,
                _ => stack_pointer,
            })
        });
        let stack = StackCopy { bytes: &stack[8 * above..], runs: &[], filled: true };
        let snapshot = Snapshot { arch: Arch::X86_64, registers, stack, chain: std::iter::empty() };
        unwind::unwind(snapshot, code, &mut Trail::default(), frames);
        code.runtime.frames_at(code.moment, Address(address), frames);
        code.runtime.code_around(code.moment, Address(address));
        walks += usize::from(frames.len() > known);
        if walks > WALKS {
            return;
        }
    }
}

/// Gives the frames of the threads of `image`. Its file and its memory are read through `file` and `memory`.
pub fn read_frames(image: &Image, file: &Arc<dyn Program>, memory: &dyn Memory) -> Vec<Frame> {
    let Some(runtime) = stallscope_runtimes::recognise(&image.name, true, file) else { return Vec::new() };
    let (mut runtime, mut frames) = (runtime.loaded_at(image.bias), Vec::new());
    runtime.begin(memory);
    let moment = Moment { memory, time: memory.now(), has_native_code: &|_| false };
    // As the BPF program would describe frames, but with any bytes in their place.
    let mut described = Vec::new();
    for (address, bytes) in image.memory.0.iter().take(DESCRIBED_PIECES) {
        HeapEntry::Memory(Address(*address), bytes).write(&mut described);
        HeapEntry::Description(*address).write(&mut described);
        HeapEntry::Frame { code: *address, position: bytes.len() as i32 }.write(&mut described);
    }
    runtime.take_in(memory, &described);
    let native = NativeStack { frames: &[], depth: 0, is_whole: true };
    runtime.interleave(moment, Some(&described), native);
    for thread in image.threads.iter().take(THREADS) {
        match runtime.copy_frames(memory, thread.tid) {
            Some(heap) => {
                frames.extend(runtime.interleave(moment, Some(&heap), native).into_iter().map(|it| it.1))
            }
            None => walk(&mut Generated { runtime: &mut *runtime, moment }, *thread, &mut frames),
        }
    }
    frames
}

fn named_frames(input: &[u8], language: Language) -> usize {
    let image = Arc::new(Image::parse(input));
    let frames = read_frames(&image, &(Arc::clone(&image) as Arc<dyn Program>), &*image);
    frames.iter().filter(|it| matches!(it, Frame::At(function, 1..) if function.language == language)).count()
}

/// An image of CPython. Counts the frames that have a line.
pub fn python(input: &[u8]) -> usize {
    named_frames(input, Language::Python)
}

/// The same for HotSpot on x86-64.
pub fn hotspot(input: &[u8]) -> usize {
    named_frames(input, Language::Java)
}
