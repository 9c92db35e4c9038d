//! What breakpoints and probes both report: a thread that reached an instruction.

use rustc_hash::FxHashMap;
use stallscope_types::{Cpu, Tid, Timestamp};

use crate::{Record, Task};

/// A thread that reached a probe or a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// When it did.
    pub time: Timestamp,
    /// The thread.
    pub task: Task,
    /// When its process and its thread were created, if that was seen.
    pub births: [Option<Timestamp>; 2],
    /// The id of the site.
    pub site: u32,
    /// The address of the goroutine's descriptor, or zero outside Go.
    pub goroutine: u64,
    /// How far the stack has grown. Go moves stacks, so there it counts from the stack's own top.
    pub depth: u64,
    /// A number that differs between two hits if any may have been lost between them.
    pub losses: u64,
}

/// When each live thread was created, as far as `PERF_RECORD_FORK` has shown that. It tells a thread from an earlier
/// one with the same id. Records and hits must be given in order of time.
#[derive(Default)]
pub struct ForkTimes(FxHashMap<Tid, Timestamp>);

impl ForkTimes {
    /// Takes note of `record` if it is a fork or an exit.
    pub fn update(&mut self, time: Timestamp, record: &Record<'_>) {
        match record {
            Record::Fork { child, .. } => _ = self.0.insert(child.tid, time),
            Record::Exit(task) => _ = self.0.remove(&task.tid),
            _ => {}
        }
    }

    /// `hit` with its [`births`](Hit::births) filled in.
    pub fn annotate(&self, hit: Hit) -> Hit {
        let births = [hit.task.pid.main_thread(), hit.task.tid].map(|tid| self.0.get(&tid).copied());
        Hit { births, ..hit }
    }
}

/// The size of a ring for hits on each of `cpus`. Together they take about 64 MiB.
pub fn hit_ring_bytes(cpus: &[Cpu]) -> usize {
    const ALL_RINGS: usize = 64 << 20;
    const SMALLEST_RING: usize = 256 << 10;
    const LARGEST_RING: usize = 8 << 20;
    (ALL_RINGS / cpus.len().next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING)
}
