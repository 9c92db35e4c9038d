//! The reader's side of `target.h` and `doorbell.h`: the set of the target's processes, which follows their forks.

use stallscope_types::{Pid, Tid};

use crate::{BpfError, Loader, Object};

pub(crate) const LAUNCHER: u32 = 0;
pub(crate) const IS_IN_ONE_CGROUP: u32 = 1;
pub(crate) const RINGS: u32 = 2;
pub(crate) const WANTS_MORE_RINGS: u32 = 3;
pub(crate) const LOST: u32 = 4;
pub(crate) const HAS_CPU_COME_ONLINE: u32 = 5;
pub(crate) const SURVEY: u32 = 6;
pub(crate) const LOST_WAITS: u32 = 7;
pub(crate) const LOST_FREES: u32 = 9;

/// The tracepoints that keep the set.
pub(crate) const HOOKS: [&str; 2] = ["sched_process_fork", "sched_process_exec"];

/// The processes that a loaded program takes for the target's.
pub struct TargetSet<'a>(pub(crate) &'a mut Object);

impl Loader<'_> {
    /// Makes room for so many `roots`. Without any, the target is everything. `pid_namespace` is the inode of ours,
    /// unless that is the initial one.
    pub(crate) fn target_set(self, roots: Option<u32>, pid_namespace: Option<u32>) -> Self {
        self.constant("follows_family", u32::from(roots.is_some()))
            .constant("pid_namespace", pid_namespace.unwrap_or(0))
            .max_entries("roots", roots.unwrap_or(0).max(1))
    }
}

impl TargetSet<'_> {
    /// Adds a process that is running. Add a parent before its children.
    pub fn add_root(&mut self, pid: Pid) -> Result<(), BpfError> {
        self.0.insert("roots", pid.0, 0u32)
    }

    /// Adds the next child of the thread `launcher`, from its exec on.
    pub fn expect_launch(&mut self, launcher: Tid) -> Result<(), BpfError> {
        self.0.set("controls", LAUNCHER, u64::from(launcher.0))
    }
}
