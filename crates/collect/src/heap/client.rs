//! The pass's work on the thread that unwinds.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_bpf::sampler::{Capture, HeapCall, Occasion};
use stallscope_perf::{Mmap, Mode, Record, Sample, Task};
use stallscope_recording::{
    ALLOCATED_EVENT, Allocation, Event, FrameId, Heap, HeapChange, HeapSetup, HeapSource, LIVE_EVENT,
    ModuleId, PEAK_EVENT, Rate, StackId, Unit, UnseenReason,
};
use stallscope_stacks::{EndedSegment, Machine, Mapped};
use stallscope_types::{Address, Pid, Timestamp};

use super::unseen::{self, Unseen};
use crate::sampling::{Chunks, Client, Flush, Live};

const CHANGES_IN_A_CHUNK: usize = 32_768;
const LAYER_PATH: &str = "/memfd:stallscope-heap-layer";

/// What the client and the thread that keeps the probes tell each other.
#[derive(Default)]
pub(super) struct News {
    /// The processes that are new, or have mapped code.
    pub(super) changed: FxHashSet<Pid>,
    pub(super) ended: Vec<Pid>,
    pub(super) unseen: Unseen,
    /// When the probes were removed early.
    pub(super) stopped: Option<Timestamp>,
}

pub(super) fn lock(news: &Mutex<News>) -> MutexGuard<'_, News> {
    news.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A program that has been started during the pass.
#[derive(Clone, Default)]
struct Program {
    /// Its file, which is the first that it maps, and what that says against seeing its allocations.
    file: Option<(PathBuf, Option<UnseenReason>)>,
    has_layer: bool,
    has_glibc: bool,
}

pub(super) struct HeapClient {
    news: Arc<Mutex<News>>,
    /// As it was last written.
    setup: HeapSetup,
    changes: Heap,
    /// The processes whose current program has had a sample.
    sampled: FxHashSet<Pid>,
    programs: FxHashMap<Pid, Program>,
    verdicts: FxHashMap<PathBuf, Option<UnseenReason>>,
    /// Kept between samples for its memory.
    frames: Vec<FrameId>,
}

impl HeapClient {
    pub(super) fn new(
        live: &mut Live<'_>,
        source: HeapSource,
        news: Arc<Mutex<News>>,
        stack_bytes: u32,
    ) -> Self {
        for name in [ALLOCATED_EVENT, LIVE_EVENT, PEAK_EVENT] {
            let (name, unit, rate) = (name.to_owned(), Unit::Bytes, Rate::Period(1));
            live.stacks.add_event(Event {
                name,
                unit,
                rate,
                user_only: false,
                has_stacks: true,
                stack_bytes,
            });
        }
        let setup = HeapSetup { source, unseen: Vec::new(), stopped: None };
        live.writer.write(&setup);
        let (changes, sampled, programs, verdicts, frames) = Default::default();
        Self { news, setup, changes, sampled, programs, verdicts, frames }
    }

    fn push(&mut self, live: &mut Live<'_>, task: Task, time: Timestamp, change: HeapChange) {
        self.changes.push(time, live.stacks.thread(&mut live.machine, task, time), change);
    }

    /// The stack of the allocator's caller; `None` if that is the code at `allocator`, which maps memory for itself.
    fn caller(
        &mut self,
        live: &mut Live<'_>,
        sample: &Sample<'_>,
        allocator: Option<Address>,
    ) -> Option<StackId> {
        let Live { stacks, machine, .. } = live;
        let end = stacks.unwind(machine, sample, &mut self.frames);
        let allocator = allocator
            .filter(|address| address.0 != 0)
            .map(|address| stacks.frames_at(machine, sample, address));
        let module = |frame: &FrameId| -> ModuleId { stacks.frame(*frame).module };
        let (innermost, own) = self.frames.first().map(|frame| (*frame, module(frame)))?;
        match self.setup.source {
            // A hook may also lie further out, as where `new` calls `malloc`.
            HeapSource::Preload => self.frames.retain(|frame| module(frame) != own),
            HeapSource::Probes => _ = self.frames.remove(0),
        }
        self.frames.extend(self.frames.is_empty().then_some(innermost));
        if allocator.is_some_and(|frames| frames.first().map(module) == self.frames.first().map(module)) {
            return None;
        }
        stacks.intern(&self.frames, end)
    }

    fn add_code(&mut self, live: &mut Live<'_>, time: Timestamp, mmap: &Mmap<'_>) {
        let mapped =
            Mapped::new(mmap.pid, mmap.start..mmap.end, mmap.offset, mmap.identity.clone(), mmap.path);
        if mapped.is_anonymous() {
            return;
        }
        lock(&self.news).changed.extend((self.setup.source == HeapSource::Probes).then_some(mmap.pid));
        let Some(program) = self.programs.get_mut(&mmap.pid) else { return };
        let name = mapped.path.file_name().unwrap_or_default().to_string_lossy();
        program.has_layer |= mapped.path.to_string_lossy().starts_with(LAYER_PATH);
        program.has_glibc |= name == "libc.so.6" || name.starts_with("libc-");
        let (path, verdict) = program.file.get_or_insert_with(|| {
            let judge = || unseen::for_layer(&live.machine.open(&mapped, time));
            (mapped.path.clone(), *self.verdicts.entry(mapped.path.clone()).or_insert_with(judge))
        });
        let reason = match *verdict {
            _ if unseen::is_jvm(&mapped.path) => UnseenReason::Jvm,
            Some(UnseenReason::Go) => UnseenReason::Go,
            _ if self.setup.source == HeapSource::Probes => return,
            Some(reason) => reason,
            // glibc's loader maps a preloaded library before the C library.
            None if program.has_glibc && !program.has_layer => UnseenReason::NotLoaded,
            None => return,
        };
        lock(&self.news).unseen.add(Path::new(path), reason);
    }

    fn end_program(&mut self, live: &mut Live<'_>, task: Task, time: Timestamp) {
        self.programs.remove(&task.pid);
        if self.sampled.remove(&task.pid) {
            self.push(live, task, time, HeapChange::Ended);
        }
    }
}

impl Client for HeapClient {
    fn handle(&mut self, live: &mut Live<'_>, time: Timestamp, record: &Record<'_>) {
        let is_probed = self.setup.source == HeapSource::Probes;
        match *record {
            Record::Comm { task, exec: true, .. } => {
                self.end_program(live, task, time);
                self.programs.insert(task.pid, Program::default());
            }
            Record::Mmap(ref mmap) if mmap.executable && mmap.mode == Mode::User => {
                self.add_code(live, time, mmap);
            }
            Record::Fork { child, parent, .. } if child.pid != parent.pid => {
                lock(&self.news).changed.extend(is_probed.then_some(child.pid));
                let inherited = self.programs.get(&parent.pid).cloned();
                self.programs.extend(inherited.map(|program| (child.pid, program)));
            }
            Record::Exit(task) if live.stacks.is_last_thread(task) => {
                self.end_program(live, task, time);
                lock(&self.news).ended.extend(is_probed.then_some(task.pid));
            }
            _ => {}
        }
    }

    fn handle_capture(&mut self, live: &mut Live<'_>, Capture { sample, occasion, .. }: &Capture<'_>) {
        let (Occasion::Heap(call), task) = (*occasion, sample.task) else { return };
        let change = match call {
            // The numbers that a process in another pid namespace has for itself mean nothing here.
            HeapCall::Allocated { .. } if !live.stacks.is_running(task.pid) => return,
            HeapCall::Allocated { address, size, chance, mapping } => {
                let Some(stack) = self.caller(live, sample, mapping) else { return };
                self.sampled.insert(task.pid);
                let (chance, is_mapping) = (chance as f32, mapping.is_some());
                HeapChange::Allocated(Allocation { stack, address, size, chance, is_mapping })
            }
            HeapCall::Confined => {
                let file = self.programs.get(&task.pid).and_then(|program| program.file.as_ref());
                file.inspect(|(path, _)| lock(&self.news).unseen.add(path, UnseenReason::Sandboxed));
                return self.end_program(live, task, sample.time);
            }
            _ if !self.sampled.contains(&task.pid) => return,
            HeapCall::Freed(address) => HeapChange::Freed(address),
            HeapCall::Unmapped(address, size) => HeapChange::Unmapped(address, size),
            HeapCall::Remapped(places) => HeapChange::Remapped(places),
        };
        self.push(live, task, sample.time, change);
    }

    fn timeout(&self) -> Duration {
        Duration::MAX
    }

    fn poll(&mut self, _: &mut Live<'_>) {}

    fn is_full(&self) -> bool {
        self.changes.count() >= CHANGES_IN_A_CHUNK
    }

    fn take(&mut self, _: &mut Live<'_>, _: Timestamp, _: Flush) -> Chunks {
        let (news, changes) = (lock(&self.news), std::mem::take(&mut self.changes));
        let setup = HeapSetup {
            unseen: news.unseen.0.iter().cloned().collect(),
            stopped: news.stopped,
            ..self.setup
        };
        let setup = (std::mem::replace(&mut self.setup, setup.clone()) != setup).then_some(setup);
        Box::new(move |writer, _| {
            setup.iter().for_each(|setup| writer.write(setup));
            writer.write(&changes);
        })
    }

    /// It keeps no ids.
    fn begin_segment(&mut self, _: &mut Live<'_>, _: &EndedSegment) {}
}
