//! Following the kernel's own account of each thread's time, and of each process's memory. The target does nothing for this.
//!
//! A thread's account goes with it, so what it did after the last poll is lost. Polls therefore come
//! after a 25th of the time so far, which keeps that loss as small a part of a short run as of a long one.

use std::path::PathBuf;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_host::{CgroupError, Host, Schedule, ThreadClock, cgroup_members};
use stallscope_perf::live::now;
use stallscope_recording::{Resident, ResidentSet, Spent, Thread, Times, Writer};
use stallscope_session::{Context, Target};
use stallscope_types::{Pid, Tid, Timestamp};

use super::machine_times::MachineTimes;
use super::segment_usage::SegmentUsage;
use crate::sampling::Shared;
use crate::worker::{Stop, thread_cpu_time};

const POLLS: u32 = 25;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// With very many threads, a pause lasts at least so many times as long as a poll.
const PAUSE_PER_COST: u32 = 100;
/// The kernel says when a thread began only to within this.
const TICK: Duration = Duration::from_millis(10);

/// Whose threads to look at.
enum Members {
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

pub(super) struct ThreadTimes {
    host: Host,
    members: Members,
    start: Timestamp,
    polled: Option<Timestamp>,
    clocks: FxHashMap<Tid, Watched>,
    machine: MachineTimes,
    interval: FxHashMap<Thread, Spent>,
    resident: Resident,
    usage: SegmentUsage,
}

impl ThreadTimes {
    pub(super) fn new(context: &Context, start: Timestamp) -> Result<Self, CgroupError> {
        let members = match &context.target {
            Target::Processes(_) => Members::Family(context.roots.iter().copied().collect()),
            Target::Launched => Members::Launched(context.command.into_iter().collect()),
            Target::Cgroup(path) => Members::Cgroup(context.host.cgroup_directory(path)?),
            Target::Everything => Members::Everything,
        };
        let (host, machine) = (context.host.clone(), MachineTimes::new(context.host.clone(), start));
        let (polled, clocks, interval, resident, usage) = Default::default();
        Ok(Self { host, members, start, polled, clocks, machine, interval, resident, usage })
    }

    /// Writes the times after each `interval`, and a last time at the `stop`. Returns the usage of a family, of which the
    /// last segment has yet to be given its part.
    pub(super) fn run(
        mut self,
        stop: &Stop,
        interval: Duration,
        shared: &Shared,
        writer: &Writer,
    ) -> Option<SegmentUsage> {
        let is_family = matches!(self.members, Members::Family(_) | Members::Launched(_));
        let (mut is_stopped, mut known_detached, mut segment) = (false, 0, writer.segment());
        loop {
            let (time, cpu_time) = (now(), thread_cpu_time());
            let mut reported = shared.family().processes();
            let detached: Vec<Pid> = shared.family().detached.iter().map(|(pid, _)| *pid).collect();
            // No record tells of the children of these, and searching for them is expensive.
            let family =
                (is_stopped && !detached.is_empty()).then(|| self.host.with_descendants(&detached).ok());
            reported.extend(family.flatten().unwrap_or_else(|| detached[known_detached..].to_vec()));
            known_detached = detached.len();
            self.poll(time, reported);
            if is_stopped || time.since(self.machine.from) >= interval {
                writer.write(&self.take(time));
                writer.write(&std::mem::take(&mut self.resident));
            }
            if is_family && writer.segment() != segment {
                let usage = self.usage.take(&shared.family());
                writer.write_late(std::mem::replace(&mut segment, writer.segment()), &usage);
            }
            if is_stopped {
                return is_family.then_some(self.usage);
            }
            let cost = thread_cpu_time().saturating_sub(cpu_time);
            let pause = (time.since(self.start) / POLLS)
                .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                .max(cost * PAUSE_PER_COST);
            is_stopped = stop.sleep(pause);
        }
    }

    fn poll(&mut self, time: Timestamp, reported: Vec<Pid>) {
        let has_begun = self.polled.is_some() || matches!(self.members, Members::Launched(_));
        let processes = match &mut self.members {
            Members::Family(known) | Members::Launched(known) => {
                known.extend(reported);
                known.iter().copied().collect()
            }
            Members::Cgroup(path) => cgroup_members(path),
            Members::Everything => self.host.processes().unwrap_or_default(),
        };
        let (mut before, since_start) = (std::mem::take(&mut self.clocks), time.since(self.start));
        let since_poll = time.since(self.polled.replace(time).unwrap_or(self.start));
        let (mut gone, mut sets) = (Vec::new(), Vec::new());
        for pid in processes {
            let process = self.host.process(pid);
            let Ok(threads) = process.threads() else {
                gone.push(pid);
                continue;
            };
            if matches!(self.members, Members::Family(_) | Members::Launched(_))
                && let Some(clock) = process.total_clock()
            {
                self.usage.totals.see(pid, clock, has_begun);
            }
            let process_name = process.thread_name(pid.main_thread()).unwrap_or_default();
            let set = |[anonymous, file]: [u64; 2]| ResidentSet {
                pid,
                name: process_name.clone(),
                anonymous,
                file,
            };
            sets.extend(process.resident_set().map(set));
            for (tid, clock) in threads.into_iter().filter_map(|tid| Some((tid, process.clock(tid)?))) {
                let before = before.remove(&tid).filter(|before| before.clock.started == clock.started);
                let (seen, mut advance) =
                    before.as_ref().map_or_else(|| (now(), 0), |it| (it.seen, it.advance));
                let spent = match before {
                    Some(before) => Some(with_open_wait(&before.clock, &clock, since_poll, &mut advance)),
                    None if has_begun && clock.age <= since_start + 2 * TICK => {
                        Some(growth(&ThreadClock::default(), &clock, clock.age.min(since_start)))
                    }
                    None => None,
                };
                if let Some(spent) = spent.filter(|spent| spent.wall > 0) {
                    *self
                        .interval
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
        self.resident.0.extend((!sets.is_empty()).then_some((time, sets)));
        self.usage.totals.remove(&gone);
        if let Members::Family(known) | Members::Launched(known) = &mut self.members {
            gone.iter().for_each(|pid| _ = known.remove(pid));
        }
    }

    fn take(&mut self, to: Timestamp) -> Times<Thread> {
        let mut threads: Vec<(Thread, Spent)> = self.interval.drain().collect();
        threads.sort_unstable_by_key(|(thread, spent)| (thread.tid, spent.wall));
        self.machine.take(to, threads)
    }
}

fn nanoseconds(total: Duration, before: Duration) -> u64 {
    total.saturating_sub(before).as_nanos() as u64
}

/// What a thread spent between two polls that lie `wall` apart.
fn growth(before: &ThreadClock, clock: &ThreadClock, wall: Duration) -> Spent {
    let (user, kernel) = (nanoseconds(clock.user, before.user), nanoseconds(clock.kernel, before.kernel));
    // A kernel that keeps no such account may still have the file, with zeros.
    let schedule =
        clock.schedule.filter(|schedule| schedule.timeslices > 0 || schedule.runnable > Duration::ZERO);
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
        || before.schedule.map(|schedule| schedule.timeslices)
            != clock.schedule.map(|schedule| schedule.timeslices);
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
        let clock = |on_cpu, runnable, timeslices| ThreadClock {
            can_run: true,
            schedule: Some(Schedule {
                on_cpu: Duration::from_nanos(on_cpu),
                runnable: Duration::from_nanos(runnable),
                timeslices,
            }),
            ..ThreadClock::default()
        };
        let (polls, mut advance) = ([clock(5, 0, 1), clock(5, 0, 1), clock(5, 0, 1), clock(65, 240, 2)], 0);
        let waits: Vec<_> = polls
            .windows(2)
            .map(|pair| {
                with_open_wait(&pair[0], &pair[1], Duration::from_nanos(100), &mut advance).runnable.unwrap()
            })
            .collect();
        assert_eq!(waits, [100, 100, 40]);
    }
}
