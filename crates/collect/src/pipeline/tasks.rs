//! Processes and threads, as the records describe them.
//!
//! A forked child has its parent's mappings without any record saying so, and exec discards them
//! without one. Records that perf made up for tasks that were already running are followed by the
//! real mappings, so they hand down nothing.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_perf::Task;
use stallscope_recording::{Tables, Thread, ThreadId};
use stallscope_types::{Address, FileOffset, Pid, Tid, Timestamp};

use super::files::MappedFile;
use super::jit::JitKey;
use super::ranges::Ranges;
use super::regions::DataMapping;
use super::world::World;

/// A thread is still sampled for a moment after its exit is reported, and needs its name then.
const REMEMBER_EXITED: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) enum Mapping {
    /// A file, and the address at which its offset zero would lie.
    File(Rc<MappedFile>, Address),
    Anonymous,
}

impl Mapping {
    pub(super) fn of(file: Rc<MappedFile>, start: Address, offset: FileOffset) -> Self {
        Self::File(file, Address(start.0.wrapping_sub(offset.0)))
    }

    pub(super) fn file(&self) -> Option<&MappedFile> {
        if let Self::File(file, _) = self { Some(file) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Running,
    /// It has called exec, and has not yet been seen running the new program.
    Starting,
    Exited,
}

#[derive(Default)]
pub(super) struct Process {
    pub(super) mappings: Rc<Ranges<Mapping>>,
    /// Its mappings of data, in a pass that collects accesses.
    pub(super) data: Rc<Ranges<Rc<DataMapping>>>,
    /// Its first mapping of a file, which is its program's.
    pub(super) program: Option<Mapping>,
    pub(super) jit: Option<JitKey>,
    pub(super) jit_dump: Option<PathBuf>,
    pub(super) phase: Phase,
    /// Whether its mappings are known in full, so that looking at it again would add nothing.
    pub(super) is_known: bool,
    threads: FxHashMap<Tid, ThreadState>,
}

#[derive(Default)]
struct ThreadState {
    name: Option<String>,
    id: Option<ThreadId>,
    exited: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Tasks {
    processes: FxHashMap<Pid, Process>,
    /// Where `find` last found each thread.
    owners: FxHashMap<Tid, Pid>,
    /// The numbers of the threads that were seen to end.
    vacated: FxHashSet<Tid>,
}

impl Process {
    pub(super) fn map(&mut self, start: Address, end: Address, mapping: Mapping) {
        if matches!(mapping, Mapping::File(..)) {
            self.program.get_or_insert_with(|| mapping.clone());
        }
        Rc::make_mut(&mut self.mappings).set(start, end, Some(mapping));
    }

    pub(super) fn forget_mappings(&mut self) {
        (self.mappings, self.data, self.program) = Default::default();
    }

    pub(super) fn name_thread(&mut self, tid: Tid, name: String) {
        let thread = self.threads.entry(tid).or_default();
        if thread.name.as_ref() != Some(&name) {
            *thread = ThreadState { name: Some(name), ..ThreadState::default() };
        }
        thread.exited = None;
    }

    fn thread_name(&self, tid: Tid) -> Option<String> {
        self.threads.get(&tid)?.name.clone()
    }
}

impl Tasks {
    pub(super) fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    /// The thread numbered `tid`, if any record has spoken of it.
    pub(super) fn find(&mut self, tid: Tid) -> Option<Task> {
        let has_it = |process: &Process| process.threads.contains_key(&tid);
        let remembered =
            self.owners.get(&tid).copied().filter(|pid| self.processes.get(pid).is_some_and(has_it));
        let pid = remembered
            .or_else(|| self.processes.iter().find(|(_, process)| has_it(process)).map(|(pid, _)| *pid))?;
        self.owners.insert(tid, pid);
        Some(Task { pid, tid })
    }

    pub(super) fn fork(&mut self, child: Task, parent: Task, synthetic: bool) {
        let source = self.processes.get(&parent.pid);
        let name = source.and_then(|process| process.thread_name(parent.tid));
        if child.pid != parent.pid && !synthetic {
            let inherited = source.map(|process| Process {
                mappings: Rc::clone(&process.mappings),
                data: Rc::clone(&process.data),
                program: process.program.clone(),
                is_known: process.is_known,
                ..Process::default()
            });
            self.processes.insert(child.pid, inherited.unwrap_or_default());
        }
        let threads = &mut self.process(child.pid).threads;
        if !synthetic || !threads.contains_key(&child.tid) {
            threads.insert(child.tid, ThreadState { name, ..ThreadState::default() });
        }
    }

    /// Whether a thread that is born with the number `tid` is not the first to have it.
    pub(super) fn is_reuse(&mut self, tid: Tid) -> bool {
        self.vacated.remove(&tid)
    }

    pub(super) fn exec(&mut self, pid: Pid) {
        self.processes.insert(pid, Process { phase: Phase::Starting, is_known: true, ..Process::default() });
    }

    /// With `is_trace_due`, the process keeps its mappings for the operations that a CPU has yet to hand over.
    pub(super) fn exit(&mut self, task: Task, time: Timestamp, is_trace_due: bool) {
        self.vacated.extend(Some(task.tid).filter(|tid| *tid != Tid(0)));
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        process.threads.entry(task.tid).or_default().exited = Some(time);
        let leader_ended =
            process.threads.get(&task.pid.main_thread()).is_none_or(|leader| leader.exited.is_some());
        if leader_ended && process.threads.values().all(|thread| thread.exited.is_some()) {
            if !is_trace_due {
                process.forget_mappings();
            }
            (process.phase, process.is_known) = (Phase::Exited, false);
        }
    }

    /// After records were lost, any process may have mappings that we have not heard of.
    pub(super) fn doubt_everything(&mut self) {
        self.processes.values_mut().for_each(|process| process.is_known = false);
    }

    pub(super) fn forget_exited(&mut self, now: Timestamp) {
        self.processes.retain(|pid, process| {
            // The main thread's name is the process's, however long the others outlive it.
            let lives_on = process.phase != Phase::Exited;
            process.threads.retain(|tid, thread| {
                (lives_on && *tid == pid.main_thread())
                    || thread.exited.is_none_or(|time| now.since(time) < REMEMBER_EXITED)
            });
            lives_on || !process.threads.is_empty()
        });
    }

    /// The recording's entry for a thread under the name that it has at the time `seen`.
    pub(super) fn thread(
        &mut self,
        world: &mut impl World,
        tables: &mut Tables,
        task: Task,
        seen: Timestamp,
    ) -> ThreadId {
        let process = self.process(task.pid);
        if let Some(id) = process.threads.get(&task.tid).and_then(|thread| thread.id) {
            return id;
        }
        let id = tables.threads.push(self.describe(world, task, seen));
        self.process(task.pid).threads.entry(task.tid).or_default().id = Some(id);
        id
    }

    pub(super) fn describe(&mut self, world: &mut impl World, task: Task, seen: Timestamp) -> Thread {
        let process = self.process(task.pid);
        let mut name_of =
            |tid: Tid| process.thread_name(tid).or_else(|| world.thread_name(Task { tid, ..task }));
        let name = name_of(task.tid).unwrap_or_else(|| match task.tid {
            Tid(0) => "swapper".to_owned(),
            Tid(tid) => format!(":{}", tid.cast_signed()),
        });
        let process_name = name_of(task.pid.main_thread()).unwrap_or_else(|| name.clone());
        Thread { pid: task.pid, tid: task.tid, name, process_name, seen, ..Thread::default() }
    }
}
