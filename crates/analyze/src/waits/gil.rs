//! Who held Python's global interpreter lock.
//!
//! Most waits for it end by a timeout, after which the waiter asks for it and waits again, so their wakers say little. But
//! each stack says whether its thread had the lock. Such a stack answers for the time since the last one in its process.

use rustc_hash::FxHashMap;
use stallscope_recording::{Blocker, FutexUse, StackId, ThreadId, WaitObject, Waker};
use stallscope_types::{Language, Pid, SUBINTERPRETER, Timestamp, WITHOUT_GIL};

use super::episodes::{Episode, Episodes};
use super::turn::Turn;
use crate::running::for_each_running;
use crate::{FunctionId, Profile, stack_table};

pub(crate) fn is_gil(blocker: &Blocker) -> bool {
    matches!(blocker.object, WaitObject::Futex { usage: FutexUse::Gil, .. })
}

/// A process, and the stub of the interpreter in it if that has a lock of its own.
type Lock = (Pid, Option<FunctionId>);

/// For each lock that threads have waited for, the moments at which one was seen to hold it, in order.
#[derive(Default)]
pub(super) struct GilHolders {
    seen: FxHashMap<Lock, Vec<(Timestamp, Waker)>>,
    awaited: FxHashMap<(ThreadId, StackId), Lock>,
}

/// What a stack says of the lock.
#[derive(Clone, Copy, Default)]
struct Marks {
    has_python: bool,
    is_without: bool,
    interpreter: Option<FunctionId>,
}

impl GilHolders {
    pub(super) fn of(profile: &Profile<'_>, episodes: &Episodes) -> Self {
        let is_for_gil = |episode: &&Episode| is_gil(&episodes.blockers[episode.blocker]);
        let for_gil = Vec::from_iter(episodes.all.iter().filter(is_for_gil));
        if for_gil.is_empty() {
            return Self::default();
        }
        let marks = stack_table::inherit_whole(profile.recording, |_, stack, outer: Option<Marks>| {
            let (id, outer) = (profile.functions.holding(stack.frame), outer.unwrap_or_default());
            let function = &profile.functions[id];
            Marks {
                has_python: outer.has_python
                    || function.language == Language::Python && function.miss.is_none(),
                is_without: outer.is_without || function.name == WITHOUT_GIL,
                interpreter: Some(id)
                    .filter(|_| function.name.starts_with(SUBINTERPRETER))
                    .or(outer.interpreter),
            }
        });
        let lock = |thread: ThreadId, stack: StackId| {
            (profile.recording.threads[thread].pid, marks[stack].interpreter)
        };
        let awaited: FxHashMap<_, _> =
            for_gil.iter().map(|it| ((it.thread, it.stack), lock(it.thread, it.stack))).collect();
        let mut seen: FxHashMap<Lock, Vec<_>> = awaited.values().map(|lock| (*lock, Vec::new())).collect();
        let mut add = |time, thread: ThreadId, stack: StackId| {
            let moments = seen
                .get_mut(&lock(thread, stack))
                .filter(|_| marks[stack].has_python && !marks[stack].is_without);
            moments.into_iter().for_each(|moments| moments.push((time, Waker::Thread(thread, Some(stack)))));
        };
        for_each_running(profile, |_, sample, _| add(sample.time, sample.thread, sample.stack));
        // One that waits for the lock may already count as its holder when it resumes.
        let others = episodes.all.iter().filter(|episode| !is_for_gil(episode));
        others.for_each(|episode| add(episode.end, episode.thread, episode.stack));
        seen.values_mut().for_each(|moments| moments.sort_by_key(|(time, _)| *time));
        Self { seen, awaited }
    }

    /// The turns of a wait for the lock, latest first. The last holder that was seen answers for the rest.
    pub(super) fn turns<'e>(&'e self, episode: &'e Episode) -> impl Iterator<Item = Turn<'e>> {
        let seen = self
            .awaited
            .get(&(episode.thread, episode.stack))
            .and_then(|lock| self.seen.get(lock))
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
