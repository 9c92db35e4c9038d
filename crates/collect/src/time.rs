//! Following the kernel's own account of each thread's time. The target does nothing for this.
//!
//! A thread's account goes with it, so what it did after the last look is lost. Looks therefore come
//! after a 25th of the time so far, which keeps that loss as small a part of a short run as of a long one.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_host::{Host, MachineClock, Schedule, ThreadClock, cgroup_members};
use stallscope_perf::live::now;
use stallscope_recording::{Spent, Thread, Times};
use stallscope_types::{Pid, Tid, Timestamp};

use crate::usage::FamilyUsage;

const LOOKS: u32 = 25;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// With very many threads, a pause lasts at least so many times as long as a look.
const PAUSE_PER_COST: u32 = 100;
/// The kernel says when a thread began only to within this.
const TICK: Duration = Duration::from_millis(10);

/// Whose threads to look at.
pub(crate) enum Members {
    /// These processes, and those that the samples tell of later.
    Family(FxHashSet<Pid>),
    /// The same for a process that was born when the recording began.
    Launched(FxHashSet<Pid>),
    Cgroup(PathBuf),
    Everything,
}

struct Watched {
    clock: ThreadClock,
    /// When it was first read.
    seen: Timestamp,
    /// The nanoseconds of a wait that is not over, and that have been counted already.
    advance: u64,
}

pub(crate) struct Accountant {
    host: Host,
    members: Members,
    start: Timestamp,
    looked: Option<Timestamp>,
    clocks: FxHashMap<Tid, Watched>,
    /// When the stretch began, and the machine's totals then.
    from: (Timestamp, Option<MachineClock>),
    stretch: FxHashMap<Thread, Spent>,
    ledger: FamilyUsage,
}

impl Accountant {
    pub(crate) fn new(host: Host, members: Members, start: Timestamp) -> Self {
        Self {
            from: (start, host.clock()),
            host,
            members,
            start,
            looked: None,
            clocks: FxHashMap::default(),
            stretch: FxHashMap::default(),
            ledger: FamilyUsage::default(),
        }
    }

    /// Passes a stretch to `write` after each `interval`, and a last one once `stop` is closed. `processes` gives
    /// those that are sampled, and those that have lost their events. Returns the totals of a family.
    pub(crate) fn run(
        mut self,
        stop: &Receiver<()>,
        interval: Duration,
        processes: impl Fn() -> (Vec<Pid>, Vec<Pid>),
        write: impl Fn(Times<Thread>),
    ) -> Option<FamilyUsage> {
        let (mut is_stopped, mut known_detached) = (false, 0);
        loop {
            let (time, cpu_time) = (now(), crate::sampling::cpu_time());
            let (mut heard_of, detached) = processes();
            // No record tells of the children of these, and looking for them is dear.
            let family =
                (is_stopped && !detached.is_empty()).then(|| self.host.with_descendants(&detached).ok());
            let new =
                family.flatten().unwrap_or_else(|| detached[known_detached.min(detached.len())..].to_vec());
            known_detached = detached.len();
            heard_of.extend(new);
            self.look(time, heard_of);
            if is_stopped || time.since(self.from.0) >= interval {
                write(self.take(time));
            }
            if is_stopped {
                return matches!(self.members, Members::Family(_) | Members::Launched(_))
                    .then_some(self.ledger);
            }
            let cost = crate::sampling::cpu_time().saturating_sub(cpu_time);
            let pause = (time.since(self.start) / LOOKS)
                .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                .max(cost * PAUSE_PER_COST);
            is_stopped = stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
        }
    }

    fn look(&mut self, time: Timestamp, heard_of: Vec<Pid>) {
        let has_begun = self.looked.is_some() || matches!(self.members, Members::Launched(_));
        let processes = match &mut self.members {
            Members::Family(known) | Members::Launched(known) => {
                known.extend(heard_of);
                known.iter().copied().collect()
            }
            Members::Cgroup(path) => cgroup_members(path),
            Members::Everything => self.host.processes().unwrap_or_default(),
        };
        let (mut before, since_start) = (std::mem::take(&mut self.clocks), time.since(self.start));
        let since_look = time.since(self.looked.replace(time).unwrap_or(self.start));
        let mut gone = Vec::new();
        for pid in processes {
            let process = self.host.process(pid);
            let Ok(threads) = process.threads() else {
                gone.push(pid);
                continue;
            };
            if matches!(self.members, Members::Family(_) | Members::Launched(_))
                && let Some(clock) = process.total_clock()
            {
                self.ledger.see(pid, clock, has_begun);
            }
            let process_name = process.thread_name(pid.main_thread()).unwrap_or_default();
            for (tid, clock) in threads.into_iter().filter_map(|tid| Some((tid, process.clock(tid)?))) {
                let before = before.remove(&tid).filter(|before| before.clock.started == clock.started);
                let (seen, mut advance) =
                    before.as_ref().map_or_else(|| (now(), 0), |it| (it.seen, it.advance));
                let spent = match before {
                    Some(before) => Some(with_open_wait(&before.clock, &clock, since_look, &mut advance)),
                    None if has_begun && clock.age <= since_start + 2 * TICK => {
                        Some(growth(&ThreadClock::default(), &clock, clock.age.min(since_start)))
                    }
                    None => None,
                };
                if let Some(spent) = spent.filter(|spent| spent.wall > 0) {
                    *self
                        .stretch
                        .entry(Thread {
                            pid,
                            tid,
                            name: clock.name.clone(),
                            process_name: process_name.clone(),
                            seen,
                            ..Thread::default()
                        })
                        .or_default() += spent;
                }
                self.clocks.insert(tid, Watched { clock, seen, advance });
            }
        }
        self.ledger.bury(&gone);
        if let Members::Family(known) | Members::Launched(known) = &mut self.members {
            gone.iter().for_each(|pid| _ = known.remove(pid));
        }
    }

    fn take(&mut self, to: Timestamp) -> Times<Thread> {
        let machine = self.host.clock();
        let (from, before) = std::mem::replace(&mut self.from, (to, machine));
        let grown = |part: fn(MachineClock) -> Duration| {
            machine.zip(before).map_or(0, |(now, before)| nanoseconds(part(now), part(before)))
        };
        let mut threads: Vec<(Thread, Spent)> = self.stretch.drain().collect();
        threads.sort_unstable_by_key(|(thread, spent)| (thread.tid, spent.wall));
        Times { from, to, busy: grown(|clock| clock.busy), steal: grown(|clock| clock.steal), threads }
    }
}

fn nanoseconds(total: Duration, before: Duration) -> u64 {
    total.saturating_sub(before).as_nanos() as u64
}

/// What a thread spent between two looks that lie `wall` apart.
fn growth(before: &ThreadClock, clock: &ThreadClock, wall: Duration) -> Spent {
    let (user, kernel) = (nanoseconds(clock.user, before.user), nanoseconds(clock.kernel, before.kernel));
    // A kernel that keeps no such account may still have the file, with zeros.
    let schedule = clock.schedule.filter(|schedule| schedule.turns > 0 || schedule.runnable > Duration::ZERO);
    let grown = |part: fn(Schedule) -> Duration| {
        schedule.map(|now| nanoseconds(part(now), part(before.schedule.unwrap_or_default())))
    };
    let (on_cpu, runnable) =
        (grown(|schedule| schedule.on_cpu).unwrap_or(user + kernel), grown(|schedule| schedule.runnable));
    // Nothing says when a thread ended, and it must not seem blocked from then on.
    let wall = if clock.has_ended { on_cpu + runnable.unwrap_or(0) } else { wall.as_nanos() as u64 };
    Spent { wall, on_cpu, runnable, user, kernel }
}

/// The kernel adds a wait only once it is over, so a thread that is starved would seem blocked. Its wait
/// is therefore counted as it goes, and `advance` keeps that from being counted again at its end.
fn with_open_wait(before: &ThreadClock, clock: &ThreadClock, wall: Duration, advance: &mut u64) -> Spent {
    let spent = growth(before, clock, wall);
    let Some(added) = spent.runnable else { return spent };
    let has_run = spent.on_cpu > 0
        || before.schedule.map(|schedule| schedule.turns) != clock.schedule.map(|schedule| schedule.turns);
    let runnable =
        if before.can_run && clock.can_run && !has_run { spent.wall } else { added.saturating_sub(*advance) };
    *advance = if has_run { 0 } else { (*advance + runnable).saturating_sub(added) };
    Spent { runnable: Some(runnable), ..spent }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starved_thread_is_runnable_all_along_and_only_once() {
        let clock = |on_cpu, runnable, turns| ThreadClock {
            can_run: true,
            schedule: Some(Schedule {
                on_cpu: Duration::from_nanos(on_cpu),
                runnable: Duration::from_nanos(runnable),
                turns,
            }),
            ..ThreadClock::default()
        };
        let (looks, mut advance) = ([clock(5, 0, 1), clock(5, 0, 1), clock(5, 0, 1), clock(65, 240, 2)], 0);
        let waits: Vec<_> = looks
            .windows(2)
            .map(|pair| {
                with_open_wait(&pair[0], &pair[1], Duration::from_nanos(100), &mut advance).runnable.unwrap()
            })
            .collect();
        assert_eq!(waits, [100, 100, 40]);
    }
}
