use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stallscope_host::Membership;

/// Something that the scheduler did. Times are on `CLOCK_MONOTONIC`, and never go back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A CPU went from one task to another.
    #[non_exhaustive]
    Switch {
        /// When.
        time: Duration,
        /// The CPU.
        cpu: u32,
        /// The task that left it.
        from: Task,
        /// Whether that could have run on, and so now waits for a CPU.
        preempted: bool,
        /// The task that got it.
        to: Task,
    },
    /// A task was woken, or started. This can also happen to one that had not yet left its CPU.
    #[non_exhaustive]
    Wakeup {
        /// When.
        time: Duration,
        /// The CPU that it now waits for.
        cpu: u32,
        /// The task.
        task: Task,
    },
    /// A task was given to another CPU.
    #[non_exhaustive]
    Migrate {
        /// When.
        time: Duration,
        /// The task.
        task: Task,
        /// Its old CPU.
        from: u32,
        /// Its new CPU.
        to: u32,
    },
    /// A thread or a process was made.
    #[non_exhaustive]
    Fork {
        /// When.
        time: Duration,
        /// The task that made it.
        parent: Task,
        /// The new task.
        child: Task,
    },
    /// A thread began to exit. Its last switch follows.
    #[non_exhaustive]
    Exit {
        /// When.
        time: Duration,
        /// The thread.
        task: Task,
    },
    /// Events are missing, from here or shortly before. Forget what the earlier ones said of each task's state.
    #[non_exhaustive]
    Lost {
        /// The time of the event before.
        time: Duration,
        /// How many. Those that the kernel lost may have been of any cgroup.
        count: u64,
    },
}

impl Event {
    /// When it happened.
    pub fn time(&self) -> Duration {
        let (Self::Switch { time, .. }
        | Self::Wakeup { time, .. }
        | Self::Migrate { time, .. }
        | Self::Fork { time, .. }
        | Self::Exit { time, .. }
        | Self::Lost { time, .. }) = self;
        *time
    }

    pub(super) fn concerns(&self, cgroup: &Path) -> bool {
        let is_member = |task: &Task| task.cgroup().is_some_and(|own| own.starts_with(cgroup));
        match self {
            Self::Switch { from: one, to: other, .. } | Self::Fork { parent: one, child: other, .. } => {
                is_member(one) || is_member(other)
            }
            Self::Wakeup { task, .. } | Self::Migrate { task, .. } | Self::Exit { task, .. } => {
                is_member(task)
            }
            Self::Lost { .. } => true,
        }
    }
}

/// A thread, as it was at the time of an event. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task(pub(super) Arc<TaskInfo>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TaskInfo {
    pub(super) tid: u32,
    pub(super) name: OsString,
    pub(super) pid: Option<u32>,
    pub(super) membership: Option<Membership>,
}

impl Task {
    /// Its thread id.
    pub fn tid(&self) -> u32 {
        self.0.tid
    }

    /// Whether it is what a CPU runs when it has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.0.tid == 0
    }

    /// Its name. That is empty for the idle task.
    pub fn name(&self) -> &OsStr {
        &self.0.name
    }

    /// Its process. `None` for the idle task, and for one that ended before it could be looked up, as can
    /// happen at the start or after a loss.
    pub fn pid(&self) -> Option<u32> {
        self.0.pid
    }

    /// Its cgroup's path, from the root of cgroup v2. If it is in that root, or there is no v2, its path in
    /// v1's `cpu` hierarchy. `None` where [`pid`](Self::pid) is.
    pub fn cgroup(&self) -> Option<&Path> {
        self.0.membership.as_ref().map(Membership::cgroup)
    }
}
