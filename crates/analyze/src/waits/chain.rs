//! Who kept a thread waiting.
//!
//! In a convoy each waiter is woken by the one before it, which held the lock only for a moment. So a waker answers only
//! for the time since the handover before its own. The wait that ended at that handover has the waker before, and so on
//! back to the start of the wait.

use rustc_hash::FxHashMap;
use stallscope_recording::{ThreadId, Waker};
use stallscope_types::Timestamp;

use super::class::{Class, WaitKind};
use super::episodes::Episodes;
use super::gil::{GilHolders, is_gil};
use super::turn::Turn;

/// A chain is followed through at most so many waits.
const LONGEST_CHAIN: usize = 256;
/// What follows a wait within one part in so many of its length follows at once.
const AT_ONCE: u64 = 20;

pub(super) struct Chains<'e> {
    episodes: &'e Episodes,
    /// The class of each episode.
    classes: &'e [Class],
    gil: &'e GilHolders,
    by_wake_up: FxHashMap<Timestamp, usize>,
    /// Each thread's wake-ups in order, with their episodes.
    wake_ups: FxHashMap<ThreadId, Vec<(Timestamp, usize)>>,
}

impl<'e> Chains<'e> {
    pub(super) fn new(episodes: &'e Episodes, classes: &'e [Class], gil: &'e GilHolders) -> Self {
        let woken = episodes
            .all
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((it.wake_up.as_ref()?.time, index)));
        let mut wake_ups: FxHashMap<ThreadId, Vec<_>> = FxHashMap::default();
        woken.clone().for_each(|(time, index)| {
            wake_ups.entry(episodes.all[index].thread).or_default().push((time, index))
        });
        wake_ups.values_mut().for_each(|own| own.sort_unstable());
        Self { episodes, classes, gil, by_wake_up: woken.collect(), wake_ups }
    }

    /// The wait that ended at `handover`, and when it was woken. A thread that is given a lock often blocks again at once, for
    /// a moment, on one that its waker still has. If `waker` did that, it is the wait before.
    fn ended_at(&self, handover: Timestamp, waker: &Waker) -> Option<(Timestamp, usize)> {
        let before = || {
            let Waker::Thread(thread, _) = waker else { return None };
            let own = self.wake_ups.get(thread)?;
            let last = own[..own.partition_point(|(time, _)| *time < handover)].last().copied();
            last.filter(|(time, index)| handover.0 - time.0 < self.episodes.all[*index].length() / AT_ONCE)
        };
        let exact = self.by_wake_up.get(&handover).map(|index| (handover, *index));
        before()
            .filter(|(_, long)| {
                exact.is_none_or(|(_, short)| {
                    self.episodes.all[short].thread == self.episodes.all[*long].thread
                })
            })
            .or(exact)
    }

    pub(super) fn is_for_lock(&self, index: usize) -> bool {
        self.classes[index] == Class::Stall(WaitKind::Lock)
    }

    /// The turns of a wait, latest first. They stop short of its start where a wait in the chain was not sampled.
    pub(super) fn turns(&self, index: usize) -> impl Iterator<Item = Turn<'e>> {
        let episode = &self.episodes.all[index];
        let is_gil = self.episodes.blockers.get(episode.blocker).is_some_and(is_gil);
        let (by_samples, by_wakers) =
            (is_gil.then(|| self.gil.turns(episode)), (!is_gil).then(|| self.handovers(index)));
        by_samples.into_iter().flatten().chain(by_wakers.into_iter().flatten())
    }

    fn handovers(&self, index: usize) -> impl Iterator<Item = Turn<'e>> {
        let (all, class) = (&self.episodes.all, self.classes[index]);
        let (start, mut to, mut next) = (all[index].start, all[index].end, Some(index));
        // A holder that waits for something else meanwhile is still the holder.
        let passes_through = move |earlier: usize| match class {
            Class::Stall(WaitKind::Lock) => self.classes[earlier] == class,
            Class::Event(_) => true,
            _ => false,
        };
        let may_pass = matches!(class, Class::Stall(WaitKind::Lock) | Class::Event(_));
        let step = move || {
            let wake_up = all[next.take()?].wake_up.as_ref()?;
            let handover = wake_up.handover.filter(|time| may_pass && *time > start && *time < wake_up.time);
            let ended = handover
                .and_then(|time| self.ended_at(time, &wake_up.waker))
                .filter(|(time, _)| *time > start);
            let (handover, earlier) =
                (ended.map(|(time, _)| time).or(handover), ended.map(|(_, index)| index));
            let from = handover.filter(|_| earlier.is_none_or(passes_through)).unwrap_or(start);
            next = earlier.filter(|earlier| passes_through(*earlier));
            Some(Turn { holder: &wake_up.waker, from, to: std::mem::replace(&mut to, from) })
        };
        std::iter::from_fn(step).take(LONGEST_CHAIN)
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Id;

    use super::super::episodes::{Episode, WakeUp};
    use super::*;

    /// Each wait is its thread, its start, its end, its waker and its handover. Gives the turns of the last.
    fn turns(waits: &[(u32, u64, u64, u32, Option<u64>)], first_class: Class) -> Vec<(u32, u64, u64)> {
        let mut episodes = Episodes::default();
        episodes.all.extend(waits.iter().map(|&(thread, start, end, waker, handover)| Episode {
            thread: ThreadId::at(thread as usize),
            stack: Default::default(),
            blocker: Default::default(),
            pass: 0,
            start: Timestamp(start),
            end: Timestamp(end),
            weight: end - start,
            selected: end - start,
            is_over: true,
            wake_up: Some(WakeUp {
                waker: Waker::Thread(ThreadId::at(waker as usize), None),
                time: Timestamp(end),
                handover: handover.map(Timestamp),
            }),
        }));
        let mut classes = vec![Class::Stall(WaitKind::Lock); waits.len()];
        classes[0] = first_class;
        let describe = |turn: Turn<'_>| match turn.holder {
            Waker::Thread(thread, _) => (thread.index() as u32, turn.from.0, turn.to.0),
            Waker::Outsider(..) => unreachable!(),
        };
        Chains::new(&episodes, &classes, &GilHolders::default())
            .turns(waits.len() - 1)
            .map(describe)
            .collect()
    }

    #[test]
    fn a_convoy_leads_back_to_its_head_even_if_that_was_awaited_only_later() {
        let convoy = [(2, 30, 100, 1, None), (3, 20, 101, 2, Some(100)), (4, 10, 102, 3, Some(101))];
        assert_eq!(
            turns(&convoy, Class::Stall(WaitKind::Lock)),
            [(3, 101, 102), (2, 100, 101), (1, 10, 100)]
        );
    }

    #[test]
    fn a_waker_that_blocked_again_for_a_moment_leads_to_its_long_wait() {
        let waits = [(2, 30, 1000, 1, None), (2, 1001, 1002, 5, None), (3, 20, 1010, 2, Some(1002))];
        let lock = Class::Stall(WaitKind::Lock);
        assert_eq!(turns(&waits, lock), [(2, 1000, 1010), (1, 20, 1000)]);
        // The short wait need not have been sampled.
        assert_eq!(turns(&[waits[0], waits[2]], lock), [(2, 1000, 1010), (1, 20, 1000)]);
        // Long after the first, it is a wait of its own.
        let later = [waits[0], (2, 1401, 1402, 5, None), (3, 20, 1410, 2, Some(1402))];
        assert_eq!(turns(&later, lock), [(2, 1402, 1410), (5, 20, 1402)]);
    }

    #[test]
    fn a_holder_that_waited_for_an_event_is_still_the_holder() {
        assert_eq!(
            turns(&[(2, 30, 100, 1, None), (3, 20, 101, 2, Some(100))], Class::Event(WaitKind::Lock)),
            [(2, 20, 101)]
        );
    }

    #[test]
    fn the_time_before_a_wait_that_was_not_sampled_is_given_to_nobody() {
        assert_eq!(turns(&[(4, 10, 102, 3, Some(101))], Class::Stall(WaitKind::Lock)), [(3, 101, 102)]);
    }
}
