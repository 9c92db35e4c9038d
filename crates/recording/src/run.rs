//! What became of a launched command, and the CPU time of whole processes.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::payload::{Payload, Scope};

/// The run of the command that a pass sampled. A later statement replaces an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// How much of it the pass covers.
    pub extent: Extent,
    /// How it ended, if that is known.
    pub exit: Option<Exit>,
    /// The nanoseconds from its launch to its end.
    pub wall: Option<u64>,
    /// Those on a CPU, with the descendants that it waited for.
    pub cpu: Option<u64>,
}

impl Payload for Run {
    const KIND: u16 = 18;
    const SCOPE: Scope = Scope::Pass;
}

/// How much of a run a pass covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// The recording ended first, by a signal or a fault.
    #[default]
    Interrupted,
    /// The recorder ended the command when the time was up.
    TimeLimit,
    /// All of it.
    Whole,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// By itself, with this status.
    Status(u8),
    /// By this signal.
    Signal(u8),
}

impl Exit {
    /// From the status that `wait` gives for a process that has ended.
    pub fn from_wait_status(status: i32) -> Self {
        let [signal, code, ..] = status.to_le_bytes();
        if signal & 0x7f == 0 { Self::Status(code) } else { Self::Signal(signal & 0x7f) }
    }

    /// The status that a shell would give.
    pub fn code(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }

    /// What went wrong, as a predicate, unless nothing did.
    pub fn failure(self) -> Option<String> {
        match self {
            Self::Status(0) => None,
            Self::Status(status) => Some(format!("exited with status {status}")),
            Self::Signal(signal) => Some(format!("was killed by signal {signal}")),
        }
    }
}

/// Nanoseconds on a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTime {
    /// In user mode.
    pub user: u64,
    /// In kernel mode.
    pub kernel: u64,
}

impl CpuTime {
    /// The kernel gives the time of a process in ticks, so a smaller difference from another clock may be none.
    pub const TOLERANCE: Duration = Duration::from_millis(30);
}

/// The CPU time that a pass's processes used in one segment. Unlike the accounts of threads, it includes those that have ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// All of it.
    pub total: CpuTime,
    /// How many threads ended, each with the part of a sampling period that it had run.
    pub exits: u64,
    /// The names of the programs at whose exec the kernel took the events away, as it does for set-id ones.
    pub detached_programs: Vec<String>,
    /// Their processes.
    pub detached: Vec<stallscope_types::Pid>,
    /// The part of `total` that those were seen to use.
    pub detached_time: CpuTime,
}

impl CpuTime {
    /// What was used after the total was `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            kernel: self.kernel.saturating_sub(earlier.kernel),
        }
    }
}

impl AddAssign for CpuTime {
    fn add_assign(&mut self, more: Self) {
        (self.user, self.kernel) =
            (self.user.saturating_add(more.user), self.kernel.saturating_add(more.kernel));
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.total += more.total;
        self.exits = self.exits.saturating_add(more.exits);
        self.detached_programs.extend(more.detached_programs);
        self.detached.extend(more.detached);
        self.detached_time += more.detached_time;
    }
}

impl Payload for Usage {
    const KIND: u16 = 19;
    const SCOPE: Scope = Scope::Segment;
}
