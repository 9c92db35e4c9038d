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
use stallscope_recording::{Access, Blank};
use stallscope_types::{Address, BlankReason, Pid, Tid};

use super::bursts::{MOST_THREADS, Stakeout};

/// An instruction is worth a breakpoint with one in so many samples.
const SHARE: u64 = 200;
const FEWEST_SAMPLES: u64 = 5;
const FEWEST_HITS: usize = 8;
/// More samples than this between two bursts are too far from either.
const MOST_WAITING: usize = 2000;

#[derive(Default)]
struct Habit {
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
    threads: FxHashMap<Tid, Habit>,
}

#[derive(Default)]
pub(crate) struct Placing(FxHashMap<(Pid, Address), Instruction>);

/// What has become of the samples that waited.
#[derive(Default)]
pub(crate) struct Settled {
    pub(crate) placed: Vec<(Task, Access)>,
    pub(crate) lost: Vec<Blank>,
}

impl Placing {
    /// Counts a sample that lost the address of the instruction at `ip`, and gives the access that it probably was.
    pub(crate) fn expect(&mut self, task: Task, ip: Address) -> Option<Found> {
        let instruction = self.0.entry((task.pid, ip)).or_default();
        instruction.samples += 1;
        let has_room =
            instruction.threads.len() < MOST_THREADS || instruction.threads.contains_key(&task.tid);
        let habit = has_room.then(|| instruction.threads.entry(task.tid).or_default())?;
        habit.steady.filter(|_| habit.waiting.len() < MOST_WAITING)
    }

    fn habit(&mut self, task: Task, ip: Address) -> Option<&mut Habit> {
        self.0.get_mut(&(task.pid, ip))?.threads.get_mut(&task.tid)
    }

    /// Keeps an expected access until the next burst has had its say.
    pub(crate) fn hold(&mut self, task: Task, access: Access) {
        self.habit(task, access.ip).into_iter().for_each(|habit| habit.waiting.push(access));
    }

    pub(crate) fn hit(&mut self, task: Task, ip: Address, found: Found) {
        self.habit(task, ip).into_iter().for_each(|habit| habit.hits.push(found));
    }

    /// The instructions of one process that have lost the most, out of `samples` in all.
    pub(super) fn next(&mut self, samples: u64) -> Option<Stakeout> {
        let claim =
            |instruction: &Instruction| instruction.samples.checked_shr(instruction.failures).unwrap_or(0);
        let mut worthy: Vec<_> = self
            .0
            .iter_mut()
            .filter(|(_, instruction)| claim(instruction) >= FEWEST_SAMPLES.max(samples / SHARE))
            .collect();
        // Those whose samples have waited longest come first, so that processes take turns.
        let waiting = |instruction: &Instruction| {
            instruction
                .threads
                .values()
                .map(|habit| {
                    habit.steady.map_or(MOST_WAITING >> instruction.failures.min(16), |_| habit.waiting.len())
                })
                .max()
        };
        worthy.sort_by_key(|(_, instruction)| Reverse((waiting(instruction), claim(instruction))));
        let mut stakeout = Stakeout {
            pid: worthy.first()?.0.0,
            threads: Vec::new(),
            trap: Trap::Execution,
            addresses: Vec::new(),
        };
        for ((_, ip), instruction) in
            worthy.into_iter().filter(|((pid, _), _)| *pid == stakeout.pid).take(Burst::WORDS)
        {
            instruction.is_armed = true;
            stakeout.addresses.push(*ip);
            stakeout.threads.extend(instruction.threads.keys());
        }
        stakeout.threads.sort_unstable();
        stakeout.threads.dedup();
        Some(stakeout)
    }

    /// Judges the samples that waited for the burst that has just ended, or with `is_last` all that wait.
    pub(crate) fn settle(&mut self, is_last: bool) -> Settled {
        let mut settled = Settled::default();
        for (&(pid, _), instruction) in
            self.0.iter_mut().filter(|(_, instruction)| instruction.is_armed || is_last)
        {
            for (&tid, habit) in &mut instruction.threads {
                let hits = std::mem::take(&mut habit.hits);
                habit.steady = hits.first().copied().filter(|first| {
                    hits.len() >= FEWEST_HITS && hits.iter().all(|hit| hit.address == first.address)
                });
                for access in habit.waiting.drain(..) {
                    match habit.steady.is_some_and(|steady| steady.address == access.address) {
                        true => settled.placed.push((Task { pid, tid }, access)),
                        false => settled.lost.push(Blank {
                            time: access.time,
                            thread: access.thread,
                            reason: BlankReason::RegistersLost,
                        }),
                    }
                }
            }
            instruction.threads.retain(|_, habit| habit.steady.is_some());
            instruction.failures = if instruction.threads.is_empty() { instruction.failures + 1 } else { 0 };
            instruction.is_armed = false;
        }
        settled
    }
}
