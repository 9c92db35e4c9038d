//! Finding the addresses that samples have lost.
//!
//! An instruction such as `mov (%rax),%rax` overwrites its own address, and unoptimised code is full
//! of them. A breakpoint stops a thread before the instruction, where the address is still there. If
//! every hit of two bursts in a row has the same address, the thread's samples between the two are
//! placed there. Otherwise they stay without one.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use stallscope_binaries::code::Found;
use stallscope_perf::Task;
use stallscope_perf::live::{Burst, Trap};
use stallscope_recording::{Access, UnresolvedAccess};
use stallscope_types::{Address, Pid, Tid, UnresolvedReason};

use super::watch_plan::{MAX_THREADS, WatchPlan};

/// An instruction is worth a breakpoint with one in so many samples.
const SHARE: u64 = 200;
const MIN_SAMPLES: u64 = 5;
const MIN_HITS: usize = 8;
/// More samples than this between two bursts are too far from either.
const MAX_WAITING: usize = 2000;

#[derive(Default)]
struct ThreadAccesses {
    /// The access of every hit in the last burst.
    steady: Option<Found>,
    hits: Vec<Found>,
    waiting: Vec<Access>,
}

#[derive(Default)]
struct Instruction {
    samples: u64,
    /// The bursts in a row that found no thread with a steady address.
    failures: u32,
    is_armed: bool,
    threads: FxHashMap<Tid, ThreadAccesses>,
}

#[derive(Default)]
pub(super) struct Placing(FxHashMap<(Pid, Address), Instruction>);

/// What has become of the samples that waited.
#[derive(Default)]
pub(super) struct Settled {
    pub(super) placed: Vec<(Task, Access)>,
    pub(super) lost: Vec<UnresolvedAccess>,
}

impl Placing {
    /// Counts a sample that lost the address of the instruction at `ip`, and gives the access that it probably was.
    pub(super) fn expect(&mut self, task: Task, ip: Address) -> Option<Found> {
        let instruction = self.0.entry((task.pid, ip)).or_default();
        instruction.samples += 1;
        let has_room = instruction.threads.len() < MAX_THREADS || instruction.threads.contains_key(&task.tid);
        let thread = has_room.then(|| instruction.threads.entry(task.tid).or_default())?;
        thread.steady.filter(|_| thread.waiting.len() < MAX_WAITING)
    }

    fn of_thread(&mut self, task: Task, ip: Address) -> Option<&mut ThreadAccesses> {
        self.0.get_mut(&(task.pid, ip))?.threads.get_mut(&task.tid)
    }

    /// Keeps an expected access until the next burst has had its say.
    pub(super) fn hold(&mut self, task: Task, access: Access) {
        self.of_thread(task, access.ip).into_iter().for_each(|thread| thread.waiting.push(access));
    }

    pub(super) fn hit(&mut self, task: Task, ip: Address, found: Found) {
        self.of_thread(task, ip).into_iter().for_each(|thread| thread.hits.push(found));
    }

    /// The instructions of one process that have lost the most, out of `samples` in all.
    pub(super) fn next(&mut self, samples: u64) -> Option<WatchPlan> {
        let priority =
            |instruction: &Instruction| instruction.samples.checked_shr(instruction.failures).unwrap_or(0);
        let mut candidates: Vec<_> = self
            .0
            .iter_mut()
            .filter(|(_, instruction)| priority(instruction) >= MIN_SAMPLES.max(samples / SHARE))
            .collect();
        // Those whose samples have waited longest come first, so that processes take turns.
        let waiting = |instruction: &Instruction| {
            instruction
                .threads
                .values()
                .map(|thread| {
                    thread
                        .steady
                        .map_or(MAX_WAITING >> instruction.failures.min(16), |_| thread.waiting.len())
                })
                .max()
        };
        candidates.sort_by_key(|(_, instruction)| Reverse((waiting(instruction), priority(instruction))));
        let mut plan = WatchPlan {
            pid: candidates.first()?.0.0,
            threads: Vec::new(),
            trap: Trap::Execution,
            addresses: Vec::new(),
            hits: Burst::HITS,
        };
        for ((_, ip), instruction) in
            candidates.into_iter().filter(|((pid, _), _)| *pid == plan.pid).take(Burst::WORDS)
        {
            instruction.is_armed = true;
            plan.addresses.push(*ip);
            plan.threads.extend(instruction.threads.keys());
        }
        plan.threads.sort_unstable();
        plan.threads.dedup();
        Some(plan)
    }

    /// Judges the samples that waited for the burst that has just ended, or with `is_last` all that wait.
    pub(super) fn settle(&mut self, is_last: bool) -> Settled {
        let mut settled = Settled::default();
        for (&(pid, _), instruction) in
            self.0.iter_mut().filter(|(_, instruction)| instruction.is_armed || is_last)
        {
            for (&tid, thread) in &mut instruction.threads {
                let hits = std::mem::take(&mut thread.hits);
                thread.steady = hits.first().copied().filter(|first| {
                    hits.len() >= MIN_HITS && hits.iter().all(|hit| hit.address == first.address)
                });
                for access in thread.waiting.drain(..) {
                    match thread.steady.is_some_and(|steady| steady.address == access.address) {
                        true => settled.placed.push((Task { pid, tid }, access)),
                        false => settled.lost.push(UnresolvedAccess {
                            time: access.time,
                            thread: access.thread,
                            reason: UnresolvedReason::RegistersLost,
                        }),
                    }
                }
            }
            instruction.threads.retain(|_, thread| thread.steady.is_some());
            instruction.failures = if instruction.threads.is_empty() { instruction.failures + 1 } else { 0 };
            instruction.is_armed = false;
        }
        settled
    }
}
