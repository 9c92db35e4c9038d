//! Who held Python's global interpreter lock.
//!
//! Most waits for it end by a timeout, after which the waiter asks for it and waits again, so their wakers say little. But
//! each stack says whether its thread had the lock. Such a stack answers for the time since the last one in its process.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Blocker, FutexUse, StackId, ThreadId, WaitObject, Waker};
use stallscope_types::{Language, Pid, Timestamp, WITHOUT_GIL};

use super::chain::Turn;
use super::episodes::{Episode, Episodes};
use crate::running::for_each_running;
use crate::{Profile, stack_table};

pub(crate) fn is_gil(blocker: &Blocker) -> bool {
    matches!(blocker.object, WaitObject::Futex { usage: FutexUse::Gil, .. })
}

/// For each process whose threads have waited for the lock, the moments at which one was seen to hold it, in order.
#[derive(Default)]
pub(super) struct GilHolders {
    seen: FxHashMap<Pid, Vec<(Timestamp, Waker)>>,
    processes: FxHashMap<ThreadId, Pid>,
}

impl GilHolders {
    pub(super) fn of(profile: &Profile<'_>, episodes: &Episodes) -> Self {
        let (recording, threads) = (profile.recording, &profile.recording.threads);
        let waiters = episodes.all.iter().filter(|episode| is_gil(&episodes.blockers[episode.blocker]));
        let processes: FxHashMap<_, _> =
            waiters.map(|episode| (episode.thread, threads[episode.thread].pid)).collect();
        let contended: FxHashSet<Pid> = processes.values().copied().collect();
        if contended.is_empty() {
            return Self::default();
        }
        let holds = stack_table::inherit_whole(recording, |_, stack, outer: Option<Option<bool>>| {
            let function = &profile.functions[profile.functions.holding(stack.frame)];
            match outer.flatten() {
                Some(false) => Some(false),
                _ if function.language == Language::Python && function.miss.is_none() => {
                    Some(function.plain_name() != WITHOUT_GIL)
                }
                outer => outer,
            }
        });
        let mut seen: FxHashMap<Pid, Vec<_>> = FxHashMap::default();
        let mut add = |time, thread: ThreadId, stack: StackId| {
            if holds[stack] == Some(true) && contended.contains(&threads[thread].pid) {
                seen.entry(threads[thread].pid).or_default().push((time, Waker::Thread(thread, Some(stack))));
            }
        };
        for_each_running(profile, |_, sample, _| add(sample.time, sample.thread, sample.stack));
        // One that is about to take the lock may already count as its holder.
        let blocked = episodes.all.iter().filter(|episode| !is_gil(&episodes.blockers[episode.blocker]));
        blocked.for_each(|episode| add(episode.end, episode.thread, episode.stack));
        seen.values_mut().for_each(|moments| moments.sort_by_key(|(time, _)| *time));
        Self { seen, processes }
    }

    /// The turns of a wait for the lock, latest first. The last holder that was seen answers for the rest.
    pub(super) fn turns<'e>(&'e self, episode: &'e Episode) -> impl Iterator<Item = Turn<'e>> {
        let seen = self
            .processes
            .get(&episode.thread)
            .and_then(|pid| self.seen.get(pid))
            .map_or(&[][..], Vec::as_slice);
        let is_other = |(_, holder): &&(Timestamp, Waker)| !matches!(holder, Waker::Thread(own, _) if *own == episode.thread);
        let after = seen.partition_point(|(time, _)| *time <= episode.end);
        // A wait may be shorter than the time between two samples.
        let nearest = seen[..after].iter().rev().take(2).chain(&seen[after..]).take(3).find(is_other);
        let within =
            seen[seen.partition_point(|(time, _)| *time <= episode.start).min(after)..after].iter().rev();
        let mut holders = within.filter(is_other).peekable();
        let (mut to, mut only) = (episode.end, nearest.filter(|_| holders.peek().is_none()));
        std::iter::from_fn(move || {
            let (_, holder) = holders.next().or_else(|| only.take())?;
            let from = holders.peek().map_or(episode.start, |(time, _)| *time);
            Some(Turn { holder, from, to: std::mem::replace(&mut to, from) })
        })
    }
}
