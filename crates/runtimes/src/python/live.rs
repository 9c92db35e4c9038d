//! Reading a thread's frames from outside, as `python.h` does from within the kernel.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};
use stallscope_bpf::sampler::{HeapEntry, PythonLayout};
use stallscope_types::{Address, Tid, Timestamp};

use super::code::{Codes, code_of, line_table};
use super::layout::Layout;
use super::text::text;
use crate::Memory;
use crate::memory::Fields;

const MOST_FRAMES: usize = 4096;
const MOST_THREADS: usize = 4096;
const MOST_INTERPRETERS: usize = 64;
/// The lists are read again for a thread that is not in them, but no more often than this.
const LIST_INTERVAL: Duration = Duration::from_millis(50);
/// Where a `pthread_t` has its thread's number: in glibc, and in musl.
const PTHREAD_NUMBERS: [u16; 2] = if cfg!(target_arch = "aarch64") { [208, 32] } else { [720, 48] };
const FIRST_NATIVE_OWNER: u8 = 3;

/// The states of a process's threads, by the numbers that those know themselves by.
#[derive(Default)]
pub(super) struct LiveThreads {
    states: FxHashMap<Tid, u64>,
    listed: Option<Timestamp>,
}

/// The numbers that the thread of `state` may have.
fn numbers(layout: &Layout, memory: &dyn Memory, state: u64) -> impl Iterator<Item = Tid> + use<> {
    let numbers = match layout.thread_number {
        Some(at) => [memory.u32(state, at), None],
        None => PTHREAD_NUMBERS.map(|at| memory.u32(memory.word(state, layout.fields.thread_id)?, at)),
    };
    numbers.into_iter().flatten().map(Tid)
}

impl LiveThreads {
    fn list(&mut self, layout: &Layout, memory: &dyn Memory) {
        let fields = &layout.fields;
        let list =
            |head, next: u16| std::iter::successors(head, move |item: &u64| memory.pointer(*item, next));
        let interpreters = list(memory.pointer(fields.interpreters, 0u16), fields.interpreter_next);
        let states = interpreters.take(MOST_INTERPRETERS).flat_map(|interpreter| {
            list(memory.pointer(interpreter, fields.interpreter_threads), fields.thread_next)
        });
        // A state that is made for a new thread has the number of its maker at first, and comes before that one's.
        let numbered = |state| numbers(layout, memory, state).map(move |tid| (tid, state));
        (self.states, self.listed) =
            (states.take(MOST_THREADS).flat_map(numbered).collect(), Some(memory.now()));
    }

    fn state_of(&mut self, layout: &Layout, memory: &dyn Memory, tid: Tid) -> Option<u64> {
        let known = self.states.get(&tid).copied();
        known.filter(|state| numbers(layout, memory, *state).any(|number| number == tid)).or_else(|| {
            self.listed.is_none_or(|listed| memory.now().since(listed) >= LIST_INTERVAL).then_some(())?;
            self.list(layout, memory);
            self.states.get(&tid).copied()
        })
    }

    /// The entries for the thread `tid`. The code of its frames is added to `codes`.
    pub(super) fn copy(
        &mut self,
        layout: &Layout,
        memory: &dyn Memory,
        tid: Tid,
        codes: &mut Codes,
    ) -> Vec<u8> {
        let mut walk = Walk { layout, memory, codes, known: FxHashMap::default(), out: Vec::new() };
        if self.state_of(layout, memory, tid).is_some_and(|state| walk.add_thread(state).is_none()) {
            HeapEntry::Broken.write(&mut walk.out);
        }
        walk.out
    }
}

struct Walk<'a> {
    layout: &'a Layout,
    memory: &'a dyn Memory,
    codes: &'a mut Codes,
    /// The address, the identity and the fields of each code object so far, by a frame's reference to it.
    known: FxHashMap<u64, (u64, u64, Fields)>,
    out: Vec<u8>,
}

impl Walk<'_> {
    fn add_thread(&mut self, state: u64) -> Option<()> {
        let (fields, memory) = (&self.layout.fields, self.memory);
        let own_gil = || memory.word(memory.word(state, fields.thread_interpreter)?, fields.interpreter_gil);
        let gil = if fields.gil == 0 { own_gil()? } else { fields.gil };
        let is_locked = memory.u32(gil, fields.gil_locked)?.cast_signed() > 0;
        let is_ours = memory.word(gil, fields.gil_holder)? == state;
        HeapEntry::Thread { gil: Address(gil), is_locked, is_ours }.write(&mut self.out);

        let mut cframe = memory.word(state, fields.thread_frame)?;
        let mut next =
            if fields.cframe_previous == 0 { cframe } else { memory.word(cframe, fields.cframe_frame)? };
        for _ in 0..MOST_FRAMES {
            if next == 0 {
                return Some(());
            }
            let frame = memory.fields(next, fields.frame_bytes)?;
            let owner = frame.byte(fields.frame_owner)?;
            if fields.grouping == PythonLayout::BY_ENTRY_FRAME && owner >= FIRST_NATIVE_OWNER {
                HeapEntry::Evaluator(Address(next)).write(&mut self.out);
            } else {
                self.add_frame(&frame)?;
            }
            if fields.grouping == PythonLayout::BY_FLAG && owner != 0 {
                HeapEntry::Evaluator(Address(cframe)).write(&mut self.out);
                cframe = memory.word(cframe, fields.cframe_previous)?;
            }
            next = frame.word(fields.frame_previous)?;
        }
        HeapEntry::TooDeep.write(&mut self.out);
        Some(())
    }

    fn add_frame(&mut self, frame: &Fields) -> Option<()> {
        let (fields, memory) = (&self.layout.fields, self.memory);
        let reference = frame.word(fields.frame_code)?;
        if !self.known.contains_key(&reference) {
            let (address, code) = code_of(fields, memory, frame)?;
            let identity = identity(fields, memory, address, &code)?;
            if self.codes.get(identity).is_none() {
                self.codes.add_live(self.layout, identity, memory, frame, &code);
            }
            self.codes.get(identity)?;
            self.known.insert(reference, (address, identity, code));
        }
        let (address, identity, code) = self.known.get(&reference)?;
        let start = match frame.u32(fields.frame_copy).filter(|copy| fields.frame_copy != 0 && *copy != 0) {
            _ if fields.code_instructions == 0 => 0,
            Some(copy) => memory.word(code.word(fields.code_copies)?, 8 + 8 * u64::from(copy))?,
            None => address.wrapping_add(fields.code_instructions.into()),
        };
        let position = frame.u32(fields.frame_position)?.wrapping_sub(start as u32).cast_signed();
        HeapEntry::Frame { code: *identity, position }.write(&mut self.out);
        Some(())
    }
}

/// What tells the `code` at `address` from any that was there before.
fn identity(fields: &PythonLayout, memory: &dyn Memory, address: u64, code: &Fields) -> Option<u64> {
    let pointers = [fields.code_name, fields.code_file, fields.code_lines].map(|at| code.word(at));
    let version = code.u32(fields.code_version).filter(|version| fields.code_version != 0 && *version != 0);
    let texts = version.is_none().then(|| [pointers[0], pointers[1]].map(|at| text(fields, memory, at?)));
    let lines = version.is_none().then(|| line_table(fields, memory, code).map(|table| table.0));
    Some(FxBuildHasher.hash_one((
        address,
        pointers,
        code.u32(fields.code_first_line)?,
        version,
        texts,
        lines,
    )))
}
