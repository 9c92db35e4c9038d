//! Telling threads that wait for work from those that are held up in it.
//!
//! Most waits say which they are. A condition variable, a signal, a pipe or a sleep serves for both, and is judged
//! together with the other waits in the same stack:
//!
//! - A thread that hardly takes part in the program's work is idle in any of those.
//! - So is one that no thread of the target wakes, unless it keeps getting replies.
//! - So is one whose waker was itself waiting for work meanwhile. A waker that sleeps, as a timer does, counts as waiting
//!   for work, unless the waiters also wake each other, as those of a lock do.
//! - Waiters that take turns are held up while one of them pauses in its work: for its own client, or until a timeout.
//! - A running program that does next to nothing between its sleeps is polling.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{SocketRole, StackId, ThreadKey, WaitObject, Waker};

use super::chain::Chains;
use super::class::{Class, WaitKind};
use super::episodes::{Episode, Episodes};
use super::gil::is_gil;
use super::managed::passes_on_turn;
use super::turn::Turn;
use super::work::Work;
use crate::site::own_site;
use crate::{FunctionId, Profile};

/// With fewer ends, the waits in a stack are no exchange with anyone.
const FEWEST_REPLIES: f64 = 5.0;
const BUSY_SHARE: f64 = 0.5;
/// Waiters wake each other if they end this part of their waits.
const MUTUAL_SHARE: f64 = 0.1;
/// Threads that run for less than this part of the time that they sleep are polling.
const POLLING_SHARE: f64 = 0.01;

/// The nanoseconds of some waits that a thread of the target answers for.
#[derive(Clone, Copy, Default)]
struct Held {
    all: f64,
    /// Those in which that thread was itself waiting for work, and those in which it was asleep.
    by_idle: f64,
    by_sleeper: f64,
    /// The part of `by_idle` in which it was only pausing in its work.
    by_pauser: f64,
}

/// The waits of one class in one stack.
#[derive(Default)]
struct Place {
    threads: FxHashSet<ThreadKey>,
    /// Those of them that were seen to go on from it.
    resumed: FxHashSet<ThreadKey>,
    /// How many ended with what may have been a reply.
    replies: f64,
    /// The nanoseconds of all of them.
    time: f64,
    held: FxHashMap<ThreadKey, Held>,
    /// How many of them each thread of the target ended.
    wakers: FxHashMap<ThreadKey, f64>,
}

impl Place {
    fn is_holder_busy(&self) -> bool {
        let by_waiters: f64 =
            self.wakers.iter().filter(|(waker, _)| self.threads.contains(waker)).map(|(_, ends)| ends).sum();
        let is_mutual = by_waiters >= MUTUAL_SHARE * self.wakers.values().sum::<f64>();
        let without_work =
            |(holder, held): (&ThreadKey, &Held)| match (is_mutual, self.threads.contains(holder)) {
                (true, true) => held.by_idle - held.by_pauser,
                (true, false) => held.by_idle,
                (false, _) => held.by_idle + held.by_sleeper,
            };
        let all: f64 = self.held.values().map(|held| held.all).sum();
        all > 0.0 && self.held.iter().map(without_work).sum::<f64>() < (1.0 - BUSY_SHARE) * all
    }
}

/// What holds for all the waits of a place.
#[derive(Clone, Copy)]
struct Verdict {
    /// Whether its threads take part in the program's work.
    takes_part: bool,
    is_holder_busy: bool,
}

/// How long each thread has been in some of its waits, up to each of its waits.
struct WaitTimes<'e> {
    episodes: &'e Episodes,
    is_counted: Vec<bool>,
    sums: FxHashMap<ThreadKey, Vec<f64>>,
}

fn may_be_idle(class: Class) -> bool {
    matches!(class, Class::Event(_) | Class::Request | Class::Parked)
}

/// For each wait, whether it is a pause in work that has begun: for one client, or on a futex that is only used to sleep.
fn pauses(profile: &Profile<'_>, episodes: &Episodes, classes: &[Class]) -> Vec<bool> {
    let woken: FxHashSet<StackId> =
        episodes.all.iter().filter(|it| it.wake_up.is_some()).map(|it| it.stack).collect();
    let function = |stack: StackId| own_site(profile, stack).1.function;
    let signalled: FxHashSet<FunctionId> = woken.into_iter().map(function).collect();
    let is_pause = |(episode, class): (&Episode, &Class)| {
        let call = &episodes.blockers[episode.blocker].call;
        match class {
            Class::Request => has_role(episodes, episode, SocketRole::Accepted) && !call.starts_with("epoll"),
            Class::Event(_) => {
                call == "futex" && episode.is_over && !signalled.contains(&function(episode.stack))
            }
            _ => false,
        }
    };
    episodes.all.iter().zip(classes).map(is_pause).collect()
}

impl<'e> WaitTimes<'e> {
    fn new(episodes: &'e Episodes, is_counted: Vec<bool>) -> Self {
        let sums = episodes.threads().map(|(thread, own)| {
            let running = own.iter().scan(0.0, |sum, index| {
                *sum += if is_counted[*index] { episodes.all[*index].weight as f64 } else { 0.0 };
                Some(*sum)
            });
            (thread, std::iter::once(0.0).chain(running).collect())
        });
        Self { episodes, sums: sums.collect(), is_counted }
    }

    fn during(&self, thread: ThreadKey, Turn { from, to, .. }: Turn<'_>) -> f64 {
        let own = self.episodes.of_thread(thread);
        let range = self.episodes.overlapping(own, from, to);
        let Some(sums) = self.sums.get(&thread).filter(|_| !range.is_empty()) else { return 0.0 };
        let outside = |place: usize| {
            let episode = &self.episodes.all[own[place]];
            if self.is_counted[own[place]] {
                episode.weight as f64 - episode.weight_within(from, to)
            } else {
                0.0
            }
        };
        let last = if range.len() > 1 { outside(range.end - 1) } else { 0.0 };
        sums[range.end] - sums[range.start] - outside(range.start) - last
    }
}

/// The kind of each episode.
pub(super) fn judge(
    profile: &Profile<'_>,
    episodes: &Episodes,
    classes: &[Class],
    chains: &Chains<'_>,
    work: &Work,
) -> Vec<WaitKind> {
    let times = |is_counted: fn(Class) -> bool| {
        WaitTimes::new(episodes, classes.iter().copied().map(is_counted).collect())
    };
    let (idle_times, sleep_times) = (times(may_be_idle), times(|class| class == Class::Sleep));
    let (threads, pause_times) =
        (&profile.recording.threads, WaitTimes::new(episodes, pauses(profile, episodes, classes)));
    let mut places: FxHashMap<(StackId, Class), Place> = FxHashMap::default();
    let user_stack =
        |episode: &Episode| crate::off_cpu::user_part(profile.recording, &profile.functions, episode.stack);
    // The functions that wait for work in a queue or at a door, and not for one client.
    let mut work_sources: FxHashSet<FunctionId> = FxHashSet::default();
    let mut relays: FxHashMap<StackId, bool> = FxHashMap::default();
    for (index, (episode, class)) in episodes.all.iter().zip(classes).enumerate() {
        let (place, thread) =
            (places.entry((user_stack(episode), *class)).or_default(), threads[episode.thread].key());
        let is_first = place.threads.is_empty();
        // How many waits it stands for, whatever the filter.
        let count = episode.weight as f64 / episode.length() as f64;
        place.threads.insert(thread);
        place.time += episode.weight as f64;
        if let Some(Waker::Thread(waker, stack)) = episode.wake_up.as_ref().map(|wake_up| &wake_up.waker)
            && !stack.is_some_and(|it| *relays.entry(it).or_insert_with(|| passes_on_turn(profile, it)))
        {
            *place.wakers.entry(threads[*waker].key()).or_default() += count;
        }
        if episode.is_over {
            place.resumed.insert(thread);
            let is_answered = !matches!(class, Class::Event(_)) || is_from_outside(episodes, episode);
            place.replies += if is_answered { count } else { 0.0 };
        }
        if is_first && may_be_idle(*class) && !has_role(episodes, episode, SocketRole::Accepted) {
            work_sources.insert(own_site(profile, episode.stack).1.function);
        }
        for turn in
            chains.turns(index).filter(|_| matches!(class, Class::Event(_) | Class::Stall(WaitKind::Lock)))
        {
            if let Waker::Thread(holder, _) = turn.holder {
                let holder = threads[*holder].key();
                let held = place.held.entry(holder).or_default();
                held.all += count * turn.length() as f64;
                held.by_idle += count * idle_times.during(holder, turn);
                held.by_sleeper += count * sleep_times.during(holder, turn);
                held.by_pauser += count * pause_times.during(holder, turn);
            }
        }
    }
    let is_launched = profile.passes().all(|pass| pass.run.is_some());
    let verdict = |(&(stack, class), place): (&(StackId, Class), &Place)| {
        let is_polling = class == Class::Sleep
            && !is_launched
            && (work.on_cpu(&place.threads).as_nanos() as f64) < POLLING_SHARE * place.time;
        let takes_part = work.is_notable(&place.threads) && !is_polling;
        ((stack, class), Verdict { takes_part, is_holder_busy: place.is_holder_busy() })
    };
    let verdicts: FxHashMap<_, Verdict> = places.iter().map(verdict).collect();
    let judge = |(episode, class): (&Episode, &Class)| {
        let key = (user_stack(episode), *class);
        let (place, Verdict { takes_part, is_holder_busy }) = (&places[&key], verdicts[&key]);
        // The last wait of a thread is cut off by the end of the recording.
        let is_cut_off = !episode.is_over && place.resumed.contains(&threads[episode.thread].key());
        let gets_replies =
            place.replies >= FEWEST_REPLIES || takes_part && is_launched && place.replies > 0.0;
        let (is_stalled, kind) = match *class {
            _ if is_gil(&episodes.blockers[episode.blocker]) => (true, WaitKind::Lock),
            // The threads of a pool queue up at a mutex while one of them holds it and waits for work.
            Class::Stall(WaitKind::Lock)
                if matches!(episodes.blockers[episode.blocker].object, WaitObject::Futex { .. }) =>
            {
                (
                    is_holder_busy || !work_sources.contains(&own_site(profile, episode.stack).1.function),
                    WaitKind::Lock,
                )
            }
            Class::Stall(kind) => (true, kind),
            Class::Event(_) if !episodes.has_wakers => {
                (takes_part && place.replies >= FEWEST_REPLIES, WaitKind::Other)
            }
            Class::Event(kind) if episode.is_ended_by_target() || is_cut_off && !place.held.is_empty() => {
                (takes_part && is_holder_busy, kind)
            }
            Class::Event(kind) => {
                (takes_part && gets_replies && (is_cut_off || is_from_outside(episodes, episode)), kind)
            }
            Class::Reply(kind) if has_role(episodes, episode, SocketRole::Unanswered) => (true, kind),
            Class::Reply(kind) => {
                ((gets_replies || takes_part && place.replies > 0.0) && (episode.is_over || is_cut_off), kind)
            }
            Class::Sleep => (takes_part, WaitKind::Sleep),
            Class::JvmPause => (true, WaitKind::Other),
            Class::Child => (true, WaitKind::Child),
            Class::Request | Class::Parked => (false, WaitKind::Idle),
        };
        if is_stalled { kind } else { WaitKind::Idle }
    };
    episodes.all.iter().zip(classes).map(judge).collect()
}

/// Whether data from outside the target may have ended a wait for an event.
fn is_from_outside(episodes: &Episodes, episode: &Episode) -> bool {
    let has_channel =
        matches!(episodes.blockers[episode.blocker].object, WaitObject::Pipe(_) | WaitObject::Socket { .. });
    episode.is_over && (!episodes.has_wakers || has_channel && !episode.is_ended_by_target())
}

fn has_role(episodes: &Episodes, episode: &Episode, wanted: SocketRole) -> bool {
    matches!(episodes.blockers[episode.blocker].object, WaitObject::Socket { role, .. } if role == wanted)
}
