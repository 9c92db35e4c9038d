//! From hits to calls.
//!
//! An entry and an exit belong together if they are of one function, on one stack, at one depth, and
//! no hit was lost between them. Nothing else is assumed, so a call may be left by an exception, or
//! be suspended and go on in another thread. One that is never seen to end has no duration.
//!
//! Code that takes its arguments off the stack, as V8's does, returns from a little higher up. An exit that has no
//! entry at its own depth therefore ends the innermost call, if that is of its function and just below it.
//!
//! Nesting is worked out apart from that, for each track: a thread, or in Go a goroutine. Nothing says when a call
//! was left unseen, so one that is known to have been left is nobody's caller.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Hit, ProcessKey, Table, ThreadId, ThreadKey, TracedId};
use stallscope_types::{Role, Timestamp};

stallscope_recording::id! {
    /// Refers to a call.
    pub CallId
}

/// The most bytes of arguments that a function is taken to remove from the stack.
const MAX_POPPED: u64 = 256;

/// The calls of a pass, in the order of their entries.
pub type Calls = Table<CallId, Call>;

/// One call of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function.
    pub function: TracedId,
    /// The thread that entered it.
    pub thread: ThreadId,
    /// When it was entered.
    pub start: Timestamp,
    /// When it returned or made a tail call, if that was seen.
    pub end: Option<Timestamp>,
    /// The innermost traced call that it was made in.
    pub parent: Option<CallId>,
    /// The number of its track.
    pub track: u32,
    /// Whether it and another call of its track each ran on while the other was open, as coroutines do.
    pub(super) is_interleaved: bool,
    /// How many hits' worth of cost its duration includes.
    pub(super) hits: u32,
}

impl Call {
    /// How long it took, if it was seen to end.
    pub fn duration(&self) -> Option<Duration> {
        self.end.map(|end| end.since(self.start))
    }
}

struct Open {
    call: CallId,
    losses: u64,
    /// The hits of its track up to its entry.
    hits_before: u32,
    may_loop: bool,
}

#[derive(Default)]
struct Track {
    number: u32,
    /// The calls that may hold the next one, outermost first, each with its depth.
    nest: Vec<(u64, CallId)>,
    hits: u32,
    last_time: Timestamp,
    losses: u64,
}

/// `task_of` says which thread an entry stands for.
pub(super) fn pair(hits: impl Iterator<Item = Hit>, task_of: impl Fn(ThreadId) -> ThreadKey) -> Calls {
    let mut calls = Calls::default();
    let mut tracks: FxHashMap<(ProcessKey, Option<ThreadKey>, u64), Track> = FxHashMap::default();
    let mut open: FxHashMap<(ProcessKey, u64, u64, TracedId), Open> = FxHashMap::default();
    let mut left = FxHashSet::default();
    for Hit { time, thread, function, role, goroutine, depth, losses } in hits {
        let (task, number) = (task_of(thread), tracks.len() as u32);
        let track = tracks
            .entry((task.process, (goroutine == 0).then_some(task), goroutine))
            .or_insert(Track { number, ..Track::default() });
        track.hits = track.hits.wrapping_add((std::mem::replace(&mut track.last_time, time) != time).into());
        if std::mem::replace(&mut track.losses, losses) != losses {
            track.nest.clear();
        }
        let mut key = (task.process, goroutine, depth, function);
        if let Some(&(innermost, call)) = track.nest.last().filter(|_| role == Role::Exit && goroutine == 0)
            && (1..=MAX_POPPED).contains(&innermost.wrapping_sub(depth))
            && calls[call].function == function
            && !open.contains_key(&key)
        {
            key.2 = innermost;
        }
        match (role, open.get_mut(&key)) {
            (Role::Entry, Some(known)) if known.may_loop && known.losses == losses => known.may_loop = false,
            (Role::Entry, _) => {
                while let Some((_, call)) =
                    track.nest.pop_if(|(outer, call)| *outer >= depth || calls[*call].end.is_some())
                {
                    left.extend(calls[call].end.is_none().then_some(call));
                }
                let parent = track.nest.last().map(|(_, call)| *call);
                let call = calls.push(Call {
                    function,
                    thread,
                    start: time,
                    end: None,
                    parent,
                    track: track.number,
                    is_interleaved: false,
                    hits: 0,
                });
                track.nest.push((depth, call));
                open.insert(key, Open { call, losses, hits_before: track.hits, may_loop: false });
            }
            (_, None) => {}
            (_, Some(known)) => {
                let call = &mut calls[known.call];
                call.end =
                    (matches!(role, Role::Exit | Role::MaybeExit) && known.losses == losses).then_some(time);
                call.hits =
                    if call.track == track.number { track.hits.wrapping_sub(known.hits_before) } else { 1 };
                known.may_loop = role == Role::MaybeLoop;
                if role == Role::Exit {
                    let above = track.nest.iter().rposition(|(_, call)| *call == known.call);
                    left.extend(
                        track.nest.drain(above.unwrap_or(track.nest.len())..).skip(1).map(|(_, call)| call),
                    );
                    open.remove(&key);
                }
            }
        }
    }
    correct_parents(&mut calls, &left);
    calls
}

/// A call on a coroutine's stack may outlast the one that it began in, and is then no part of that. Nor may it be
/// of one that was `left` without an exit.
fn correct_parents(calls: &mut Calls, left: &FxHashSet<CallId>) {
    for id in (0..calls.values().len()).map(<CallId as stallscope_recording::Id>::at) {
        let own_end = calls[id].end;
        while let Some(parent) = calls[id].parent.filter(|parent| match calls[*parent].end {
            Some(outer) => own_end.is_some_and(|own| own > outer),
            None => left.contains(parent),
        }) {
            calls[id].parent = calls[parent].parent;
        }
    }
}

/// For each call, the time in which it was the one of its track that had begun last and had yet to end. Each moment
/// of a track so counts once. Marks the calls that do not nest.
pub(super) fn own_times(calls: &mut Calls) -> Table<CallId, Duration> {
    let mut own = calls.map(|_| Duration::ZERO);
    // For each track, how far its time has been given out, and its open calls with their ends.
    let mut tracks: FxHashMap<u32, (Timestamp, Vec<(CallId, Timestamp)>)> = FxHashMap::default();
    let mut interleaved = Vec::new();
    let mut advance = |(cursor, open): &mut (Timestamp, Vec<(CallId, Timestamp)>), to: Timestamp| {
        while let Some(&(call, end)) = open.last() {
            own[call] += end.min(to).since(*cursor);
            *cursor = end.min(to).max(*cursor);
            if end > to {
                break;
            }
            open.pop();
        }
        *cursor = to;
    };
    for (id, call) in calls.iter() {
        let Some(end) = call.end else { continue };
        let track = tracks.entry(call.track).or_default();
        advance(track, call.start);
        interleaved.extend(
            track.1.last().filter(|(_, outer)| *outer < end).into_iter().flat_map(|(outer, _)| [*outer, id]),
        );
        track.1.push((id, end));
    }
    tracks.values_mut().for_each(|track| advance(track, Timestamp::MAX));
    interleaved.into_iter().for_each(|id| calls[id].is_interleaved = true);
    own
}

#[cfg(test)]
mod tests {
    use stallscope_recording::{Id, Thread};

    use super::*;

    /// Each word is a hit, one nanosecond after the last: a role, a function, a depth, and then
    /// optionally a thread and a goroutine. `!` is a loss. Gives each call's duration and parent.
    fn paired(script: &str) -> Vec<(Option<u128>, Option<usize>)> {
        let describe =
            |call: &Call| (call.duration().map(|time| time.as_nanos()), call.parent.map(Id::index));
        calls_of(script).values().iter().map(describe).collect()
    }

    fn calls_of(script: &str) -> Calls {
        let mut losses = 0;
        let hits = script.split(' ').zip(1..).filter_map(|(word, time)| {
            let digit = |at: usize| word.as_bytes().get(at).map_or(0, |digit| usize::from(digit - b'0'));
            let role = match word.as_bytes()[0] {
                b'>' => Role::Entry,
                b'<' => Role::Exit,
                b'?' => Role::MaybeExit,
                b'@' => Role::MaybeLoop,
                b'.' => Role::Stay,
                _ => {
                    losses += 1;
                    return None;
                }
            };
            let (function, thread) = (TracedId::at(digit(1)), ThreadId::at(digit(3)));
            Some(Hit {
                time: Timestamp(time),
                thread,
                function,
                role,
                goroutine: digit(4) as u64,
                depth: digit(2) as u64,
                losses,
            })
        });
        // All have one number, as threads do that come one after the other.
        pair(hits, |thread| Thread { generations: (0, thread.index() as u32), ..Thread::default() }.key())
    }

    #[test]
    fn a_call_that_its_thread_never_left_holds_no_call_of_the_next_with_that_number() {
        assert_eq!(paired(">010 >121 <121"), [(None, None), (Some(1), None)]);
    }

    #[test]
    fn a_function_that_pops_its_arguments_is_paired() {
        assert_eq!(paired(">04 >17 <15 <02"), [(Some(3), None), (Some(1), Some(0))]);
    }

    #[test]
    fn a_call_that_was_left_is_nobodys_caller() {
        assert_eq!(paired(">01 >12 >23 <23 <01 >25 <25")[2..], [(Some(1), Some(0)), (Some(1), None)]);
    }

    #[test]
    fn each_moment_of_a_thread_is_one_calls_own_also_among_coroutines() {
        let own = |script| {
            let mut calls = calls_of(script);
            let times: Vec<_> = own_times(&mut calls).values().iter().map(Duration::as_nanos).collect();
            (times, calls.values().iter().filter(|call| call.is_interleaved).count())
        };
        assert_eq!(own(">01 >02 >13 <13 <02 <01"), (vec![2, 2, 1], 0));
        assert_eq!(own(">01 >05 >09 <01 <05 <09"), (vec![1, 1, 3], 3));
    }

    #[test]
    fn calls_nest_and_recurse() {
        assert_eq!(
            paired(">01 >02 >13 <13 <02 <01"),
            [(Some(5), None), (Some(3), Some(0)), (Some(1), Some(1))]
        );
        assert_eq!(paired("<02 <01 >01"), [(None, None)]);
    }

    #[test]
    fn a_call_that_is_abandoned_has_no_duration_and_spoils_no_other() {
        assert_eq!(paired(">01 >12 >12 <12 <01"), [(Some(4), None), (None, Some(0)), (Some(1), Some(0))]);
    }

    #[test]
    fn a_loss_never_joins_one_calls_entry_to_anothers_exit() {
        assert_eq!(paired(">01 ! ! <01 >01 <01"), [(None, None), (Some(1), None)]);
        assert_eq!(paired(">01 ?01 ! <01"), [(None, None)]);
    }

    #[test]
    fn a_jump_that_may_leave_or_loop_is_judged_by_what_follows() {
        assert_eq!(paired(">01 ?01 >11 <11"), [(Some(1), None), (Some(1), None)]);
        assert_eq!(paired(">01 ?01 .01 <01"), [(Some(3), None)]);
        assert_eq!(paired(">01 ?01 .01"), [(None, None)]);
        assert_eq!(paired(">01 @01 >01 @01 .01 <01"), [(Some(5), None)]);
        assert_eq!(paired(">01 @01 .01 >01 <01"), [(None, None), (Some(1), None)]);
    }

    #[test]
    fn goroutines_and_coroutines_keep_their_calls() {
        assert_eq!(paired(">0111 >0112 <0121 <0122"), [(Some(2), None), (Some(2), None)]);
        assert_eq!(paired(">01 >19 <01 >01 <19 <01"), [(Some(2), None), (Some(3), None), (Some(2), None)]);
    }
}
