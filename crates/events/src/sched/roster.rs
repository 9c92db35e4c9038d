//! The process and cgroup of each thread, which the scheduler's tracepoints do not give.
//!
//! `/proc` is read when a thread is first heard of. That is some milliseconds after the event, so what
//! the tracepoints for forks and for moves between cgroups say is kept for those that are gone by then.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_host::Host;
use stallscope_types::{Pid, Tid};

use super::event::{Facts, Task};

pub(super) struct Roster {
    host: Host,
    tasks: FxHashMap<u32, Task>,
}

impl Roster {
    pub(super) fn new(host: Host) -> Self {
        Self { host, tasks: FxHashMap::default() }
    }

    fn entry(&mut self, tid: u32) -> &mut Task {
        self.tasks.entry(tid).or_insert_with(|| {
            let process = self.host.process(Pid(tid));
            let (pid, membership) =
                process.status().ok().map(|status| status.pid.0).zip(self.host.membership(Tid(tid))).unzip();
            Task(Arc::new(Facts {
                tid,
                name: process.thread_name(Tid(tid)).unwrap_or_default().into(),
                pid,
                membership,
            }))
        })
    }

    /// The thread `tid`, which is now called `name`.
    pub(super) fn task(&mut self, tid: u32, name: &OsStr) -> Task {
        let task = self.entry(tid);
        if tid != 0 && task.name() != name {
            Arc::make_mut(&mut task.0).name = name.to_owned();
        }
        task.clone()
    }

    /// Returns the parent and the child.
    pub(super) fn fork(&mut self, parent: u32, tid: u32, is_thread: bool) -> (Task, Task) {
        let parent = self.entry(parent).clone();
        let mut facts = Facts { tid, ..Facts::clone(&parent.0) };
        if !is_thread {
            // A process can be born into another cgroup, and no tracepoint tells of that.
            (facts.pid, facts.membership) = (Some(tid), self.host.membership(Tid(tid)).or(facts.membership));
        }
        let child = Task(Arc::new(facts));
        self.tasks.insert(tid, child.clone());
        (parent, child)
    }

    /// The thread `tid` has moved to `path` in the hierarchy with that number. Its whole process may have.
    pub(super) fn attach(&mut self, tid: u32, hierarchy: u32, path: &Path) {
        let facts = Arc::make_mut(&mut self.entry(tid).0);
        let membership = facts.membership.get_or_insert_default();
        match &mut membership.cpu {
            _ if hierarchy == 0 => membership.unified = Some(path.to_owned()),
            Some((number, own)) if *number == hierarchy => *own = path.to_owned(),
            _ => return,
        }
        let threads = self.host.process(Pid(tid)).threads().unwrap_or_default();
        threads.into_iter().filter(|other| other.0 != tid).for_each(|other| self.forget(other.0));
    }

    pub(super) fn forget(&mut self, tid: u32) {
        self.tasks.remove(&tid);
    }

    pub(super) fn forget_all(&mut self) {
        self.tasks.clear();
    }
}
