//! The process and cgroup of each thread, which the scheduler's tracepoints do not give.
//!
//! An event is read some milliseconds late, when its threads may be gone. So all of `/proc` is read at the
//! start and after a loss, and kept up to date from the tracepoints for forks and for moves between cgroups.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use stallscope_host::{Hierarchies, Host};
use stallscope_types::{Pid, Tid};

use super::event::{Task, TaskInfo};

/// The next scan of `/proc` is at least this many times as far off as the last one took.
const SCAN_INTERVAL_PER_SCAN_TIME: u32 = 50;

pub(super) struct TaskTable {
    host: Host,
    hierarchies: Hierarchies,
    tasks: FxHashMap<u32, Task>,
    /// When `/proc` may next be read whole, and whether it should.
    next_scan: Instant,
    is_stale: bool,
}

impl TaskTable {
    pub(super) fn new(host: Host, hierarchies: Hierarchies) -> Self {
        Self { host, hierarchies, tasks: FxHashMap::default(), next_scan: Instant::now(), is_stale: true }
    }

    /// Reads all of `/proc`, if that is needed and has not just been done.
    pub(super) fn scan_proc(&mut self) {
        let started = Instant::now();
        if self.is_stale && started >= self.next_scan {
            self.tasks.clear();
            for pid in self.host.processes().unwrap_or_default() {
                self.host
                    .process(pid)
                    .threads()
                    .unwrap_or_default()
                    .into_iter()
                    .for_each(|tid| _ = self.entry(tid.0));
            }
            (self.is_stale, self.next_scan) =
                (false, started + started.elapsed() * SCAN_INTERVAL_PER_SCAN_TIME);
        }
    }

    fn entry(&mut self, tid: u32) -> &mut Task {
        self.tasks.entry(tid).or_insert_with(|| {
            let process = self.host.process(Pid(tid));
            let (pid, membership) = process
                .status()
                .ok()
                .map(|status| status.pid.0)
                .zip(self.hierarchies.membership(Tid(tid)))
                .unzip();
            Task(Arc::new(TaskInfo {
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
        let mut info = TaskInfo { tid, ..TaskInfo::clone(&parent.0) };
        if !is_thread {
            // A process can be cloned into another cgroup, and no tracepoint reports that.
            (info.pid, info.membership) =
                (Some(tid), self.hierarchies.membership(Tid(tid)).or(info.membership));
        }
        let child = Task(Arc::new(info));
        self.tasks.insert(tid, child.clone());
        (parent, child)
    }

    /// The thread `tid` has moved to `path` in the hierarchy with that number. Its whole process may have.
    pub(super) fn attach(&mut self, tid: u32, hierarchy: u32, path: &Path) {
        let info = Arc::make_mut(&mut self.entry(tid).0);
        let membership = info.membership.get_or_insert_default();
        match &mut membership.cpu {
            _ if hierarchy == 0 => membership.unified = Some(path.to_owned()),
            Some((number, own)) if *number == hierarchy => *own = path.to_owned(),
            _ => return,
        }
        let threads = self.host.process(Pid(tid)).threads().unwrap_or_default();
        threads.into_iter().filter(|other| other.0 != tid).for_each(|other| {
            self.forget(other.0);
            self.entry(other.0);
        });
    }

    pub(super) fn forget(&mut self, tid: u32) {
        self.tasks.remove(&tid);
    }

    /// Events have been lost.
    pub(super) fn mark_stale(&mut self) {
        self.is_stale = true;
    }
}
