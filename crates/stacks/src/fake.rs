//! A machine for tests: its processes are what a test says, and its files are those in one directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::Binary;
use stallscope_binaries::find::{Finder, Places, RecordedFile};
use stallscope_binaries::jit::JitSymbols;
use stallscope_binaries::kernel::Kernel;
use stallscope_host::{Host, Process};
use stallscope_perf::{CallChain, FileIdentity, Mmap, Mode, Record, Sample, Task};
use stallscope_recording::{Caller, Recording, StackId, Symbol};
use stallscope_types::{Address, BuildId, FileOffset, KernelText, Pid, Tid, Timestamp};

use crate::machine::{Machine, Mapped, ProcessSnapshot};

/// The size of each mapping that is made here.
pub const MAPPING_BYTES: u64 = 0x1000;
/// Marks the user's part of a call chain.
const USER_CONTEXT: u64 = (-512i64).cast_unsigned();

/// A machine that is not there.
pub struct FakeMachine {
    finder: Arc<Finder>,
    /// The start and the path of each mapping that a look at a process would find.
    pub running: FxHashMap<Pid, Vec<(u64, PathBuf)>>,
    /// How many files have been opened.
    pub files_opened: usize,
}

impl FakeMachine {
    /// One whose whole file system is under `root`.
    pub fn new(root: &Path) -> Self {
        let places = Places { sysroot: Some(root.to_owned()), ..Places::default() };
        Self { finder: Finder::new(Host::at(root), places), running: FxHashMap::default(), files_opened: 0 }
    }
}

impl Machine for FakeMachine {
    const IS_LIVE: bool = true;

    fn arch(&self) -> Option<&str> {
        Some(std::env::consts::ARCH)
    }

    fn open(&mut self, mapped: &Mapped, _: Timestamp) -> Binary {
        self.files_opened += 1;
        let build_id = if let FileIdentity::Build(id) = &mapped.identity { Some(id) } else { None };
        let (path, mapped_from) = (&mapped.path, mapped.offset);
        self.finder.recorded(RecordedFile { path, build_id, inode: None, segments: &[], mapped_from })
    }

    fn jit(&mut self, pid: Pid) -> (JitSymbols, Pid) {
        (JitSymbols::recorded(&self.finder, pid, None), pid)
    }

    fn add_jit_dump(&mut self, symbols: &mut JitSymbols, path: &Path) {
        symbols.add_dump(&self.finder, path, true);
    }

    fn kernel(&mut self, _: Option<&KernelText>, _: Option<&BuildId>) -> (Arc<Kernel>, Option<BuildId>) {
        (Arc::new(Kernel::unsampled()), None)
    }

    fn process(&self, pid: Pid) -> Option<Process> {
        Some(self.finder.host().process(pid))
    }

    fn snapshot(&mut self, pid: Pid, with_data: bool) -> Option<ProcessSnapshot> {
        let mapped = |(start, path): &(u64, PathBuf)| {
            let range = Address(*start)..Address(start + MAPPING_BYTES);
            Mapped::new(pid, range, FileOffset(0), FileIdentity::Unknown, path)
        };
        let code: Vec<Mapped> = self.running.get(&pid)?.iter().map(mapped).collect();
        Some(ProcessSnapshot {
            threads: Vec::new(),
            data: if with_data { code.clone() } else { Vec::new() },
            code,
        })
    }
}

/// The thread `tid` of the process `pid`.
pub fn task(pid: u32, tid: u32) -> Task {
    Task { pid: Pid(pid), tid: Tid(tid) }
}

/// The record of a mapping of code from `path`. The file has a build id, which is made of that.
pub fn mmap(pid: u32, start: u64, path: &str) -> Record<'_> {
    Record::Mmap(Mmap {
        pid: Pid(pid),
        mode: Mode::User,
        start: Address(start),
        end: Address(start + MAPPING_BYTES),
        offset: FileOffset(0),
        executable: true,
        shared: false,
        identity: BuildId::new(path.as_bytes()).map_or(FileIdentity::Unknown, FileIdentity::Build),
        path: Path::new(path),
    })
}

/// A sample in user mode whose chain of frame pointers leads to `frames`, innermost first. The chain is never freed.
pub fn sample(task: Task, time: u64, frames: &[u64]) -> Sample<'static> {
    let addresses = frames.iter().enumerate().map(|(depth, frame)| frame + u64::from(depth > 0));
    let words: Vec<[u8; 8]> = [USER_CONTEXT].into_iter().chain(addresses).map(u64::to_ne_bytes).collect();
    let ip = Address(frames.first().copied().unwrap_or(0));
    let mut sample = Sample::bare(task, Mode::User, ip, Timestamp(time), None);
    sample.chain = Some(CallChain::native(words.leak()));
    sample
}

/// A stack in words, innermost first: each frame's name, or else its module and offset, and then why it is cut.
pub fn describe(recording: &Recording, stack: StackId) -> String {
    let frame = |id| match (recording.symbols[id], recording.frames[id]) {
        (Symbol::Named(function), _) => recording.text(function.name).to_owned(),
        (_, frame) => format!("{}+{:x}", recording.modules[frame.module].name(), frame.offset),
    };
    let outermost = std::iter::successors(Some(Caller::Stack(stack)), |caller| match caller {
        Caller::Stack(stack) => Some(recording.stacks[*stack].caller),
        Caller::Root | Caller::Cut(_) => None,
    });
    let cut =
        outermost.filter_map(|end| if let Caller::Cut(reason) = end { Some(reason.code()) } else { None });
    let cut = cut.filter(|code| *code != "frame-pointer-chain").map(|code| format!("({code})"));
    recording.frames_of(stack).map(frame).chain(cut).collect::<Vec<_>>().join(" ")
}
