//! Waits for a CPU, summed over an interval.

use serde::{Deserialize, Serialize};
use stallscope_types::{Tid, Timestamp};

use crate::payload::{ClockOffset, Payload, Scope, TimeRange, decode_extended};
use crate::setup::PassKind;

impl PassKind {
    /// Waits for a CPU.
    pub const SCHED: Self = Self::named("sched");
}

/// Where the waits come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SchedSource {
    /// A BPF program summed them in the kernel.
    Bpf,
    /// The scheduler's tracepoints.
    Tracepoints,
    /// Each thread's totals in `/proc`, which have neither single waits nor culprits.
    Schedstat,
}

impl SchedSource {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Tracepoints => "tracepoints",
            Self::Schedstat => "schedstat",
        }
    }
}

/// How finely tasks are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    /// By cgroup.
    Cgroup,
    /// By process too.
    Process,
    /// By thread too.
    Thread,
}

/// Tells a task from others that had its number: when it began, in a unit of the source's own that wraps round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Birth(pub u32);

/// One task among all that had its number.
pub type TaskKey = (Tid, Birth);

/// A process or a thread. A process goes by its main thread.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SchedTask {
    /// Its number.
    pub tid: Tid,
    /// Its name.
    pub name: String,
    /// Which of those with that number it is.
    pub birth: Birth,
}

impl SchedTask {
    /// What stays the same when it is renamed.
    pub fn key(&self) -> TaskKey {
        (self.tid, self.birth)
    }
}

/// Tasks that wait or hold a CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Party {
    /// The path of their cgroup, which need not be UTF-8.
    pub cgroup: Vec<u8>,
    /// Their process, if they are told apart so.
    pub process: Option<SchedTask>,
    /// The thread, likewise.
    pub thread: Option<SchedTask>,
}

/// The waits of one party. Times are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waits {
    /// How many ended.
    pub count: u64,
    /// Their sum. The parts below come to no more, except while a wait is under way.
    pub total: u64,
    /// The longest.
    pub longest: u64,
    /// The part for which a CPU quota held them back.
    pub throttled: u64,
    /// The part for which, apart from that, their CPU was idle.
    pub idle: u64,
    /// The parts for which parties held their CPU, each by its index.
    pub behind: Vec<(u32, u64)>,
    /// The part whose holders were inferred from those of the rest of the same wait.
    pub extrapolated: u64,
    /// The count in each bucket that has any. See [`bucket_of`].
    pub buckets: Vec<(u8, u64)>,
}

/// The waits that ended in one interval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sched {
    /// Where they come from.
    pub source: SchedSource,
    /// When it began.
    pub from: Timestamp,
    /// When it ended.
    pub to: Timestamp,
    /// Whether throttled time was inferred from each cgroup's total, and not measured for each wait.
    pub is_throttling_estimated: bool,
    /// The events or waits that did not fit in the kernel's buffers.
    pub lost: u64,
    /// Each party, and its waits unless it only held a CPU.
    pub parties: Vec<(Party, Option<Waits>)>,
    /// Whether all parties that have waits are one target, and so not each other's neighbours.
    pub is_one_target: bool,
}

/// Its cgroup, its process and its thread.
#[derive(Deserialize)]
struct PartyV1(Vec<u8>, Option<(Tid, String)>, Option<(Tid, String)>);

#[derive(Deserialize)]
struct SchedV1 {
    source: SchedSource,
    from: Timestamp,
    to: Timestamp,
    is_throttling_estimated: bool,
    lost: u64,
    parties: Vec<(PartyV1, Option<Waits>)>,
}

impl Payload for Sched {
    const KIND: u16 = 14;
    const VERSION: u16 = 5;
    const SCOPE: Scope = Scope::Interval;

    fn upgrade(version: u16, bytes: Vec<u8>) -> Option<Self> {
        if version == 3 {
            return decode_extended(bytes, 1);
        }
        let SchedV1 { source, from, to, is_throttling_estimated, lost, parties } =
            postcard::from_bytes(&bytes).ok()?;
        let task = |(tid, name)| SchedTask { tid, name, birth: Birth::default() };
        let party = |(PartyV1(cgroup, process, thread), waits)| {
            (Party { cgroup, process: process.map(task), thread: thread.map(task) }, waits)
        };
        Some(Self {
            source,
            from,
            to,
            is_throttling_estimated,
            lost,
            parties: parties.into_iter().map(party).collect(),
            is_one_target: false,
        })
    }

    fn shift(&mut self, by: ClockOffset) {
        (self.from, self.to) = (by.of(self.from), by.of(self.to));
    }

    fn time_range(&self) -> Option<TimeRange> {
        Some(TimeRange { from: self.from, to: self.to })
    }
}

/// The bucket for a wait. The first eight are 256 ns wide, and then each doubling has eight.
pub fn bucket_of(nanoseconds: u64) -> u8 {
    let shift = (nanoseconds | 1 << 11).ilog2() - 3;
    u8::try_from(8 * u64::from(shift - 8) + (nanoseconds >> shift)).unwrap_or(u8::MAX)
}

/// The shortest wait in a bucket. The one after the last may be asked for too.
pub fn bucket_start(bucket: u16) -> u64 {
    let doublings = (bucket / 8).saturating_sub(1);
    u64::from(bucket - 8 * doublings) << (8 + doublings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_runs_from_its_start_to_the_next() {
        assert_eq!([0, 1, 8, 16, 17].map(bucket_start), [0, 256, 2048, 4096, 4608]);
        for bucket in 0..=u8::MAX {
            let (start, end) = (bucket_start(bucket.into()), bucket_start(u16::from(bucket) + 1));
            assert_eq!([start, end - 1].map(bucket_of), [bucket; 2]);
        }
        assert_eq!(bucket_of(u64::MAX), u8::MAX);
    }
}
