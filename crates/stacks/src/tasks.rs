//! Processes and threads, as the records describe them.
//!
//! A forked child has its parent's mappings without any record saying so, and exec discards them
//! without one. Records that perf made up for tasks that were already running are followed by the
//! real mappings, so they hand down nothing.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_binaries::unwind::Trail;
use stallscope_perf::Task;
use stallscope_recording::{StackId, Tables, Thread, ThreadId};
use stallscope_types::{Address, Pid, Tid, Timestamp};

use crate::jit::SharedCode;
use crate::machine::{Machine, Mapped};
use crate::managed::Runtimes;
use crate::mapping::Mapping;
use crate::ranges::Ranges;

/// A thread is still sampled for a moment after its exit is reported, and needs its name then.
const REMEMBER_EXITED: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// It has called exec, and has not yet been seen running the new program.
    Starting,
    Exited,
}

#[derive(Default)]
pub(crate) struct Process {
    pub(crate) mappings: Rc<Ranges<Mapping>>,
    /// Its mappings of data, if those are kept. Each has a number that no other has.
    pub(crate) data: Rc<Ranges<(u64, Rc<Mapped>)>>,
    /// Its first mapping of a file, which is its program's.
    pub(crate) program: Option<Mapping>,
    pub(crate) jit: Option<SharedCode>,
    pub(crate) jit_dump: Option<PathBuf>,
    pub(crate) runtimes: Runtimes,
    pub(crate) phase: Phase,
    /// Whether its mappings are known in full, so that looking at it again would add nothing.
    pub(crate) is_known: bool,
    /// Each thread's last walk since the mappings changed.
    pub(crate) last_walks: FxHashMap<Tid, LastWalk>,
    /// The thread that has ended it, and that one's stack before the memory went.
    pub(crate) exit_stack: Option<(Tid, StackId)>,
    /// The cgroup in which one of its threads, or else its parent, was last known to be.
    cgroup: Option<Arc<str>>,
    threads: FxHashMap<Tid, ThreadState>,
}

#[derive(Default)]
pub(crate) struct LastWalk {
    pub(crate) trail: Trail,
    /// The stack that it gave, and how many frames that has.
    pub(crate) stack: (StackId, usize),
}

#[derive(Default)]
struct ThreadState {
    name: Option<String>,
    /// Its cgroup, if captures tell of that.
    cgroup: Option<Arc<str>>,
    /// Its entry in the current segment.
    id: Option<ThreadId>,
    /// The moment that its entries give, so that those of all segments are alike.
    seen: Option<Timestamp>,
    exited: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Tasks {
    processes: FxHashMap<Pid, Process>,
    /// Where `find` last found each thread.
    owners: FxHashMap<Tid, Pid>,
    /// The numbers of the threads that were seen to end.
    free_tids: FxHashSet<Tid>,
}

impl Process {
    /// The main thread is asked about first, since it mostly lives, and there may be very many others.
    pub(crate) fn has_no_thread_but(&self, task: Task) -> bool {
        let is_gone = |(tid, thread): (&Tid, &ThreadState)| *tid == task.tid || thread.exited.is_some();
        self.threads.get_key_value(&task.pid.main_thread()).is_none_or(is_gone)
            && self.threads.iter().all(is_gone)
    }

    pub(crate) fn map(&mut self, start: Address, end: Address, mapping: Mapping) {
        if matches!(mapping, Mapping::File(..)) {
            self.program.get_or_insert_with(|| mapping.clone());
        }
        Rc::make_mut(&mut self.mappings).set(start, end, Some(mapping));
        self.last_walks.clear();
    }

    pub(crate) fn forget_mappings(&mut self) {
        (self.mappings, self.data, self.program, self.last_walks) = Default::default();
    }

    pub(crate) fn name_thread(&mut self, tid: Tid, name: String) {
        let thread = self.threads.entry(tid).or_default();
        if thread.name.as_ref() != Some(&name) {
            *thread = ThreadState { name: Some(name), ..ThreadState::default() };
        }
        thread.exited = None;
    }

    /// Takes note that a thread is in `cgroup` now.
    pub(crate) fn place_thread(&mut self, tid: Tid, cgroup: &Arc<str>) {
        let thread = self.threads.entry(tid).or_default();
        if thread.cgroup.as_ref() != Some(cgroup) {
            (thread.cgroup, thread.id, self.cgroup) =
                (Some(Arc::clone(cgroup)), None, Some(Arc::clone(cgroup)));
        }
    }

    fn thread_name(&self, tid: Tid) -> Option<String> {
        self.threads.get(&tid)?.name.clone()
    }
}

impl Tasks {
    pub(crate) fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    pub(crate) fn processes(&self) -> impl Iterator<Item = (Pid, &Process)> {
        self.processes.iter().map(|(pid, process)| (*pid, process))
    }

    /// The runtimes of a process, if it is known and has any.
    pub(crate) fn runtimes(&mut self, pid: Pid) -> Option<&mut Runtimes> {
        self.processes
            .get_mut(&pid)
            .map(|process| &mut process.runtimes)
            .filter(|runtimes| !runtimes.is_empty())
    }

    /// The thread numbered `tid`, if any record has spoken of it.
    pub(crate) fn get(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub(crate) fn find(&mut self, tid: Tid) -> Option<Task> {
        let has_it = |process: &Process| process.threads.contains_key(&tid);
        let remembered =
            self.owners.get(&tid).copied().filter(|pid| self.processes.get(pid).is_some_and(has_it));
        let pid = remembered
            .or_else(|| self.processes.iter().find(|(_, process)| has_it(process)).map(|(pid, _)| *pid))?;
        self.owners.insert(tid, pid);
        Some(Task { pid, tid })
    }

    pub(crate) fn fork(&mut self, child: Task, parent: Task, synthetic: bool) {
        let source = self.processes.get(&parent.pid);
        let name = source.and_then(|process| process.thread_name(parent.tid));
        if child.pid != parent.pid && !synthetic {
            let inherited = source.map(|process| Process {
                mappings: Rc::clone(&process.mappings),
                data: Rc::clone(&process.data),
                program: process.program.clone(),
                is_known: process.is_known,
                cgroup: process.cgroup.clone(),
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
    pub(crate) fn is_reuse(&mut self, tid: Tid) -> bool {
        self.free_tids.remove(&tid)
    }

    pub(crate) fn exec(&mut self, pid: Pid) {
        let cgroup = self.process(pid).cgroup.take();
        self.processes
            .insert(pid, Process { phase: Phase::Starting, is_known: true, cgroup, ..Process::default() });
    }

    /// With `keeps_mappings`, a process that has ended keeps them until it is forgotten.
    pub(crate) fn exit(&mut self, task: Task, time: Timestamp, keeps_mappings: bool) {
        self.free_tids.extend(Some(task.tid).filter(|tid| *tid != Tid(0)));
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        process.threads.entry(task.tid).or_default().exited = Some(time);
        process.runtimes.forget_thread(task.tid);
        if process.has_no_thread_but(task) {
            if !keeps_mappings {
                process.forget_mappings();
            }
            (process.phase, process.is_known, process.runtimes) = (Phase::Exited, false, Runtimes::default());
        }
    }

    /// After records were lost, any process may have mappings that we have not heard of.
    pub(crate) fn mark_all_stale(&mut self) {
        self.processes.values_mut().for_each(|process| process.is_known = false);
    }

    pub(crate) fn forget_exited(&mut self, now: Timestamp) {
        self.processes.retain(|pid, process| {
            // The main thread's name is the process's, however long the others outlive it.
            let lives_on = process.phase != Phase::Exited;
            process.threads.retain(|tid, thread| {
                (lives_on && *tid == pid.main_thread())
                    || thread.exited.is_none_or(|time| now.since(time) < REMEMBER_EXITED)
            });
            process
                .last_walks
                .retain(|tid, _| process.threads.get(tid).is_some_and(|thread| thread.exited.is_none()));
            lives_on || !process.threads.is_empty()
        });
    }

    /// The recording's entry for a thread under the name that it has at the time `seen`.
    pub(crate) fn thread(
        &mut self,
        machine: &mut impl Machine,
        tables: &mut Tables,
        task: Task,
        seen: Timestamp,
    ) -> ThreadId {
        let process = self.process(task.pid);
        let thread = process.threads.entry(task.tid).or_default();
        if let Some(id) = thread.id {
            return id;
        }
        let seen = *thread.seen.get_or_insert(seen);
        let cgroup = thread.cgroup.clone().or_else(|| machine.cgroup(task).map(Arc::from));
        process.cgroup = cgroup.or(process.cgroup.take());
        let cgroup = process.cgroup.as_deref().unwrap_or_default().to_owned();
        let id = tables.add_thread(Thread { cgroup, ..self.describe(machine, task, seen) });
        self.process(task.pid).threads.entry(task.tid).or_default().id = Some(id);
        id
    }

    pub(crate) fn end_segment(&mut self) {
        for process in self.processes.values_mut() {
            (process.last_walks, process.exit_stack) = Default::default();
            process.threads.values_mut().for_each(|thread| thread.id = None);
        }
    }

    pub(crate) fn describe(&mut self, machine: &mut impl Machine, task: Task, seen: Timestamp) -> Thread {
        let process = self.process(task.pid);
        let mut name_of =
            |tid: Tid| process.thread_name(tid).or_else(|| machine.thread_name(Task { tid, ..task }));
        let name = name_of(task.tid).unwrap_or_else(|| match task.tid {
            Tid(0) => "swapper".to_owned(),
            Tid(tid) => format!(":{}", tid.cast_signed()),
        });
        let process_name = name_of(task.pid.main_thread()).unwrap_or_else(|| name.clone());
        Thread { pid: task.pid, tid: task.tid, name, process_name, seen, ..Thread::default() }
    }
}
