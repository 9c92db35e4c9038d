//! Whether threads contend for one line, and whether they need each other's bytes.
//!
//! Two threads *meet* when one touches the line between two accesses of the other, from another
//! CPU, and those two follow each other as closely as that thread's usually do. Threads that take
//! turns never meet, however short the pause between their turns. A load that the hardware saw
//! served by another core is a meeting with the last writer. A pair that meets again and again, and
//! of which one writes, contends. Its sharing is true if both spend a fair part of their accesses
//! on bytes that one writes and the other uses, and otherwise it is false. It is false too if, whenever
//! they meet, each keeps to bytes of its own, as when tasks move between the threads of a pool. Pairs
//! that use the same bytes count together, so threads need not live long. A thread that a timer
//! found only once has no two accesses to be met between, so all such threads of a CPU form one user.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Access, RegionId, Sighting, StackId, ThreadId, ThreadKey};
use stallscope_types::{Address, Cpu, Direction, Supplier, Timestamp};

use super::{Latency, Verdict};

const MILLISECOND: u64 = 1_000_000;
/// Accesses that are further apart than this are never close together.
const LONGEST_GAP: u64 = 20 * MILLISECOND;
const MIN_MEETINGS: u64 = 8;
/// Meetings must fall in this many different intervals of this length.
const MIN_OCCASIONS: u64 = 3;
const OCCASION: u64 = 10 * MILLISECOND;
/// This many meetings on different bytes outweigh bytes that the two threads share only at different times.
const STEADY_MEETINGS: u64 = 50;
/// How many of the latest visits a thread can meet at once.
const LOOK_BACK: usize = 8;
/// A fair part of the accesses is one in this many.
pub(super) const FAIR_PART: u64 = 10;
/// With more samples than this, the order of accesses is judged from every n-th slice of time.
const SAMPLES_TO_ORDER: u64 = 50_000;
const SLICE: u64 = 50 * MILLISECOND;

pub(super) fn slice_of(time: Timestamp) -> u64 {
    time.0 / SLICE
}

/// What tells one way of using a line from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AccessKey {
    pub(super) offset: u8,
    pub(super) size: u8,
    pub(super) direction: Direction,
    pub(super) thread: ThreadId,
    pub(super) stack: StackId,
}

pub(super) fn bytes(offset: u8, size: u8) -> u128 {
    u128::MAX >> (128 - size.max(1)) << offset
}

pub(super) struct Tally {
    pub(super) samples: u64,
    pub(super) watched: u64,
    pub(super) ip: Address,
    /// When it was first seen.
    pub(super) time: Timestamp,
    pub(super) place: (RegionId, Address),
}

/// One thread's part in a line.
#[derive(Default)]
pub(super) struct LineUser {
    pub(super) accesses: FxHashMap<AccessKey, Tally>,
    touched: u128,
    written: u128,
    /// The samples that showed it on the line, and the time of the last.
    seen: (u64, Timestamp),
    /// Whether it swept through the line before, and the line after.
    swept: [bool; 2],
}

/// All that one sample or hit showed of a thread on the line.
#[derive(Clone, Copy)]
struct Visit {
    time: Timestamp,
    /// The user that it counts for.
    task: ThreadKey,
    /// The thread that made it.
    by: ThreadKey,
    cpu: Option<Cpu>,
    touched: u128,
    writes: bool,
    is_watched: bool,
    is_from_peer: bool,
}

#[derive(Default)]
struct Meetings {
    count: u64,
    /// Those in which both touched the same byte.
    overlapping: u64,
    /// Those in which one kept to its bytes, and the other touched none of them.
    apart: u64,
    occasions: u64,
    last_occasion: Option<u64>,
    /// The threads of the last meeting on different bytes, and of the last on the same.
    examples: [Option<(ThreadKey, ThreadKey)>; 2],
}

/// The accesses to one line.
#[derive(Default)]
pub(super) struct LineTraffic {
    pub(super) users: FxHashMap<ThreadKey, LineUser>,
    pub(super) samples: u64,
    pub(super) peer_loads: u64,
    pub(super) modified_loads: u64,
    pub(super) latency: Latency,
    visits: Vec<Visit>,
    slice_step: u64,
}

impl LineTraffic {
    pub(super) fn new(expected_samples: u64) -> Self {
        Self { slice_step: expected_samples / SAMPLES_TO_ORDER + 1, ..Self::default() }
    }

    /// Takes in an access that ends within the line.
    pub(super) fn add(
        &mut self,
        access: &Access,
        task: ThreadKey,
        line_size: u64,
        watched_slices: &FxHashSet<u64>,
    ) {
        let Access { time, cpu, direction, thread, stack, .. } = *access;
        let (offset, size) = ((access.address.0 & (line_size - 1)) as u8, access.size as u8);
        let (writes, is_watched) = (direction.writes(), access.sighting == Sighting::Watched);
        let is_from_peer = matches!(access.supplier, Supplier::Peer | Supplier::ModifiedPeer);
        self.samples += u64::from(access.sighting.is_spent());
        self.peer_loads += u64::from(is_from_peer);
        self.modified_loads += u64::from(access.supplier == Supplier::ModifiedPeer);
        self.latency.add(access.latency);

        let user = self.users.entry(task).or_default();
        user.touched |= bytes(offset, size);
        user.written |= if writes { bytes(offset, size) } else { 0 };
        if !is_watched && user.seen.1 != time {
            user.seen = (user.seen.0 + 1, time);
        }
        let tally = user.accesses.entry(AccessKey { offset, size, direction, thread, stack });
        let tally = tally.or_insert(Tally {
            samples: 0,
            watched: 0,
            ip: access.ip,
            time,
            place: (access.region, access.address),
        });
        *(if is_watched { &mut tally.watched } else { &mut tally.samples }) += 1;

        match self.visits.last_mut() {
            Some(last) if (last.time, last.task) == (time, task) => {
                last.writes |= writes;
                last.touched |= bytes(offset, size);
            }
            _ if slice_of(time).is_multiple_of(self.slice_step)
                || watched_slices.contains(&slice_of(time)) =>
            {
                self.visits.push(Visit {
                    time,
                    task,
                    by: task,
                    cpu,
                    touched: bytes(offset, size),
                    writes,
                    is_watched,
                    is_from_peer,
                });
            }
            _ => {}
        }
    }

    pub(super) fn add_sweep_beside(&mut self, task: ThreadKey, side: usize) {
        self.users.entry(task).or_default().swept[side] = true;
    }

    /// The verdict, and the pairs of threads that it rests on, worst first. `period` is a timer's.
    pub(super) fn judge(
        &mut self,
        period: Option<u64>,
        samples_of_thread: &FxHashMap<ThreadKey, u64>,
    ) -> Option<(Verdict, Vec<(ThreadKey, ThreadKey)>)> {
        self.visits.sort_by_key(|visit| visit.time);
        let pools = period.map(|_| self.pool_short_lived_threads(samples_of_thread)).unwrap_or_default();
        let mut gaps = self.usual_gaps(period, samples_of_thread);
        // Each lived for one period or more, so those that take turns are two periods apart or more.
        gaps.extend(pools.into_iter().filter_map(|pool| Some((pool, period?.saturating_mul(2)))));
        let meetings = self.meetings(&gaps);
        let roles = |(a, b): &(ThreadKey, ThreadKey)| {
            let [a, b] = [a, b].map(|task| self.users[task].touched);
            (a.min(b), a.max(b))
        };
        let mut alike: FxHashMap<_, (u64, FxHashSet<_>)> = FxHashMap::default();
        for (pair, meetings) in &meetings {
            let (count, occasions) = alike.entry(roles(pair)).or_default();
            *count += meetings.count;
            occasions.insert(meetings.last_occasion);
        }
        let contending = meetings.into_iter().filter(|(pair, meetings)| {
            let (count, occasions) = &alike[&roles(pair)];
            *count >= MIN_MEETINGS && meetings.occasions.max(occasions.len() as u64) >= MIN_OCCASIONS
        });
        let mut pairs: Vec<_> = contending
            .filter_map(|((a, b), meetings)| {
                let verdict = self.users[&a].shares_with(&self.users[&b], &meetings)?;
                let examples = meetings.examples[usize::from(verdict == Verdict::TrueSharing)];
                Some((verdict, meetings.count, examples.unwrap_or((a, b))))
            })
            .collect();
        pairs.sort_by_key(|(_, meetings, pair)| (Reverse(*meetings), *pair));
        let weight = |wanted: Verdict| {
            pairs
                .iter()
                .filter(|(verdict, ..)| *verdict == wanted)
                .map(|(_, meetings, _)| meetings)
                .sum::<u64>()
        };
        // A reader of two writers' slots makes two true pairs beside their false one, and padding still helps.
        let verdict = if 3 * weight(Verdict::FalseSharing) >= weight(Verdict::TrueSharing) {
            Verdict::FalseSharing
        } else {
            Verdict::TrueSharing
        };
        (!pairs.is_empty())
            .then(|| (verdict, pairs.iter().filter(|pair| pair.0 == verdict).map(|pair| pair.2).collect()))
    }

    /// Whether its two busiest threads would share it falsely if they met.
    pub(super) fn could_be_falsely_shared(&self) -> bool {
        let mut busy: Vec<_> = self.users.iter().filter(|(_, user)| user.seen.0 >= MIN_MEETINGS).collect();
        busy.sort_by_key(|(task, user)| (Reverse(user.seen.0), **task));
        matches!(busy[..], [(_, one), (_, other), ..]
            if one.shares_with(other, &Meetings::default()) == Some(Verdict::FalseSharing))
    }

    /// Joins the threads that have at most one sample to the first of them on their CPU, and returns those.
    fn pool_short_lived_threads(&mut self, samples_of_thread: &FxHashMap<ThreadKey, u64>) -> Vec<ThreadKey> {
        let (mut pool_of_cpu, mut pool_of_thread) = (FxHashMap::default(), FxHashMap::default());
        for visit in self.visits.iter_mut().filter(|visit| samples_of_thread.get(&visit.by) <= Some(&1)) {
            visit.task = *pool_of_thread
                .entry(visit.by)
                .or_insert_with(|| *pool_of_cpu.entry(visit.cpu).or_insert(visit.by));
            if visit.task != visit.by
                && let Some(user) = self.users.remove(&visit.by)
            {
                self.users.entry(visit.task).or_default().absorb(user);
            }
        }
        pool_of_cpu.into_values().collect()
    }

    /// For each thread, the longest gap between two visits in which it cannot have been off its CPU.
    fn usual_gaps(
        &self,
        period: Option<u64>,
        samples_of_thread: &FxHashMap<ThreadKey, u64>,
    ) -> FxHashMap<ThreadKey, u64> {
        let mut times: FxHashMap<ThreadKey, Vec<u64>> = FxHashMap::default();
        self.visits
            .iter()
            .filter(|visit| !visit.is_watched)
            .for_each(|visit| times.entry(visit.task).or_default().push(visit.time.0));
        let usual = |(task, times): (ThreadKey, Vec<u64>)| {
            let mut gaps: Vec<u64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
            let middle = gaps.len().checked_sub(1)? / 2;
            let median = *gaps.select_nth_unstable(middle).1;
            // A timer counts only while its thread runs, so it says what the gap would be without sleep.
            let awake = period.and_then(|period| {
                period.saturating_mul(*samples_of_thread.get(&task)?).checked_div(self.users[&task].seen.0)
            });
            Some((task, (awake.unwrap_or(median).min(median).saturating_mul(3) / 2).min(LONGEST_GAP)))
        };
        times.into_iter().filter_map(usual).collect()
    }

    fn meetings(
        &self,
        usual_gaps: &FxHashMap<ThreadKey, u64>,
    ) -> FxHashMap<(ThreadKey, ThreadKey), Meetings> {
        let (mut meetings, mut last_visits) = (FxHashMap::<_, Meetings>::default(), FxHashMap::default());
        for (index, visit) in self.visits.iter().enumerate() {
            let age = |other: &Visit| visit.time.0 - other.time.0;
            let is_elsewhere = |own: &Visit, other: &Visit| {
                other.task != own.task && (other.cpu != own.cpu || own.cpu.is_none())
            };
            let mut meet = |other: &Visit, is_steady: bool| {
                let pair =
                    meetings.entry((visit.task.min(other.task), visit.task.max(other.task))).or_default();
                pair.count += 1;
                let overlaps = visit.touched & other.touched != 0;
                pair.overlapping += u64::from(overlaps);
                pair.apart += u64::from(is_steady && !overlaps);
                pair.examples[usize::from(overlaps)] = Some((visit.by.min(other.by), visit.by.max(other.by)));
                pair.occasions += u64::from(
                    pair.last_occasion.replace(visit.time.0 / OCCASION) != Some(visit.time.0 / OCCASION),
                );
            };
            let since = |first: usize| {
                self.visits[first.max(index.saturating_sub(LOOK_BACK))..index]
                    .iter()
                    .rev()
                    .filter(|other| is_elsewhere(visit, other))
            };
            let is_close = |last: &usize| Some(&age(&self.visits[*last])) <= usual_gaps.get(&visit.task);
            if let Some(last) = last_visits.insert(visit.task, index).filter(is_close) {
                since(last)
                    .filter(|other| is_elsewhere(&self.visits[last], other))
                    .for_each(|other| meet(other, self.visits[last].touched == visit.touched));
            }
            since(0)
                .filter(|_| visit.is_from_peer)
                .find(|other| other.writes && age(other) <= LONGEST_GAP)
                .inspect(|writer| meet(writer, false));
        }
        meetings
    }
}

impl LineUser {
    fn absorb(&mut self, other: Self) {
        self.accesses.extend(other.accesses);
        self.touched |= other.touched;
        self.written |= other.written;
        self.swept = [0, 1].map(|side| self.swept[side] || other.swept[side]);
    }

    /// How many of its accesses touch `wanted`.
    fn accesses_to(&self, wanted: u128) -> u64 {
        let touching = self.accesses.iter().filter(|(key, _)| bytes(key.offset, key.size) & wanted != 0);
        touching.map(|(_, tally)| tally.samples + tally.watched).sum()
    }

    /// Whether it was seen often enough to know its bytes. The part of its accesses that went to a
    /// byte seen only once is about the part that goes to bytes never seen.
    fn is_well_known(&self) -> bool {
        let offsets: FxHashSet<u8> = self.accesses.keys().map(|key| key.offset).collect();
        4 * offsets.into_iter().filter(|offset| self.accesses_to(1 << offset) == 1).count() as u64
            <= self.accesses_to(u128::MAX)
    }

    fn shares_with(&self, other: &Self, meetings: &Meetings) -> Option<Verdict> {
        let common = self.written & other.touched | other.written & self.touched;
        let needs_them = |user: &Self| FAIR_PART * user.accesses_to(common) >= user.accesses_to(u128::MAX);
        // A timer finds a loop over a buffer at the same word of every line, yet it uses them all.
        let passes_through = [self.swept, other.swept].contains(&[true; 2])
            || (0..2).any(|side| self.swept[side] && other.swept[side]);
        let keep_apart = meetings.apart >= STEADY_MEETINGS.max(meetings.count / 2)
            && 2 * FAIR_PART * meetings.overlapping <= meetings.count;
        if self.written | other.written == 0 {
            None
        } else if passes_through || (needs_them(self) && needs_them(other) && !keep_apart) {
            Some(Verdict::TrueSharing)
        } else {
            (self.is_well_known() && other.is_well_known()).then_some(Verdict::FalseSharing)
        }
    }
}
