//! Where the time of threads went, by the kernel's own account.

use serde::{Deserialize, Serialize};
use stallscope_types::Timestamp;

use crate::payload::{ClockOffset, Payload, Scope, TimeRange};
use crate::task::{Thread, ThreadV1};

/// The event whose samples are stacks in which threads were blocked, from the sample's time on. A weight is in
/// nanoseconds. Unless the pass has [`WaitSampling`](crate::WaitSampling), it runs until the thread was on a CPU again.
pub const BLOCKED_EVENT: &str = "off-cpu";
/// The same for threads that were waiting for a CPU.
pub const PREEMPTED_EVENT: &str = "preempted";
/// The event whose samples are Python stacks that were read from outside, with no native frames. A weight is time on a CPU.
pub const PYTHON_EVENT: &str = "python";

/// An interval of a pass. `Who` is a [`Thread`] in a file, and its id once that has been read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times<Who> {
    /// When it began.
    pub from: Timestamp,
    /// When it ended.
    pub to: Timestamp,
    /// The nanoseconds in which the machine's CPUs ran something.
    pub busy: u64,
    /// Those in which they wanted to, and the hypervisor ran something else.
    pub steal: u64,
    /// The threads that were seen in it.
    pub threads: Vec<(Who, Spent)>,
}

impl<Who> Times<Who> {
    pub(crate) fn map<Other>(self, mut convert: impl FnMut(Who) -> Other) -> Times<Other> {
        let Self { from, to, busy, steal, threads } = self;
        let threads = threads.into_iter().map(|(who, spent)| (convert(who), spent)).collect();
        Times { from, to, busy, steal, threads }
    }
}

impl Payload for Times<Thread> {
    const KIND: u16 = 13;
    const VERSION: u16 = 3;
    const SCOPE: Scope = Scope::Interval;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        Some(postcard::from_bytes::<Times<ThreadV1>>(&bytes).ok()?.map(Thread::from))
    }

    fn shift(&mut self, by: ClockOffset) {
        (self.from, self.to) = (by.of(self.from), by.of(self.to));
        self.threads.iter_mut().for_each(|(thread, _)| by.apply(&mut thread.seen));
    }

    fn time_range(&self) -> Option<TimeRange> {
        Some(TimeRange { from: self.from, to: self.to })
    }
}

/// The nanoseconds by which a thread's totals grew.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    /// Those for which it was watched.
    pub wall: u64,
    /// On a CPU.
    pub on_cpu: u64,
    /// Waiting for one, if the kernel counts that.
    pub runnable: Option<u64>,
    /// In user mode. This and the next grow by whole ticks, so they give only a ratio.
    pub user: u64,
    /// In kernel mode.
    pub kernel: u64,
}

impl std::ops::AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.runnable =
            other.runnable.map(|more| more.saturating_add(self.runnable.unwrap_or(0))).or(self.runnable);
        for (sum, more) in [
            (&mut self.wall, other.wall),
            (&mut self.on_cpu, other.on_cpu),
            (&mut self.user, other.user),
            (&mut self.kernel, other.kernel),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}
