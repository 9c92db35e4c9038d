//! From hits to calls.
//!
//! An entry and a way out belong together if they are of one function, on one stack, at one depth, and
//! no hit was lost between them. Nothing else is assumed, so a call may be left by an exception, or
//! be suspended and go on in another thread. One that is never seen to end has no duration.
//!
//! Nesting is worked out apart from that, for each track: a thread, or in Go a goroutine.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_recording::{Hit, ThreadId, TracedId};
use stallscope_types::{Pid, Role, Tid, Timestamp};

stallscope_recording::id! {
    /// Refers to a call.
    pub CallId
}

/// The calls of a pass, in the order of their entries.
pub type Calls = stallscope_recording::Table<CallId, Call>;

/// One call of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function.
    pub function: TracedId,
    /// The thread that entered it.
    pub thread: ThreadId,
    /// When.
    pub start: Timestamp,
    /// When it returned or made a tail call, if that was seen.
    pub end: Option<Timestamp>,
    /// The innermost traced call that it was made in.
    pub parent: Option<CallId>,
    /// The number of its track.
    pub track: u32,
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

/// `task_of` gives the numbers of a thread.
pub(super) fn pair(hits: impl Iterator<Item = Hit>, task_of: impl Fn(ThreadId) -> (Pid, Tid)) -> Calls {
    let mut calls = Calls::default();
    let mut tracks: FxHashMap<(Pid, Option<Tid>, u64), Track> = FxHashMap::default();
    let mut open: FxHashMap<(Pid, u64, u64, TracedId), Open> = FxHashMap::default();
    for Hit { time, thread, function, role, goroutine, depth, losses } in hits {
        let ((pid, tid), number) = (task_of(thread), tracks.len() as u32);
        let track = tracks
            .entry((pid, (goroutine == 0).then_some(tid), goroutine))
            .or_insert(Track { number, ..Track::default() });
        track.hits = track.hits.wrapping_add((std::mem::replace(&mut track.last_time, time) != time).into());
        if std::mem::replace(&mut track.losses, losses) != losses {
            track.nest.clear();
        }
        let key = (pid, goroutine, depth, function);
        match (role, open.get_mut(&key)) {
            (Role::Entry, Some(known)) if known.may_loop && known.losses == losses => known.may_loop = false,
            (Role::Entry, _) => {
                while track
                    .nest
                    .pop_if(|(outer, call)| *outer >= depth || calls[*call].end.is_some())
                    .is_some()
                {}
                let parent = track.nest.last().map(|(_, call)| *call);
                let call = calls.push(Call {
                    function,
                    thread,
                    start: time,
                    end: None,
                    parent,
                    track: track.number,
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
                    open.remove(&key);
                }
            }
        }
    }
    adopt_outlivers(&mut calls);
    calls
}

/// A call on a coroutine's stack may outlast the one that it began in, and is then no part of that.
fn adopt_outlivers(calls: &mut Calls) {
    for id in (0..calls.values().len()).map(<CallId as stallscope_recording::Id>::at) {
        while let Some(parent) = calls[id]
            .parent
            .filter(|parent| calls[*parent].end.zip(calls[id].end).is_some_and(|(outer, own)| own > outer))
        {
            calls[id].parent = calls[parent].parent;
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Id;

    use super::*;

    /// Each word is a hit, one nanosecond after the last: a role, a function, a depth, and then
    /// optionally a thread and a goroutine. `!` is a loss. Gives each call's duration and parent.
    fn paired(script: &str) -> Vec<(Option<u128>, Option<usize>)> {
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
        let calls = pair(hits, |thread| (Pid(1), Tid(thread.index() as u32)));
        calls
            .values()
            .iter()
            .map(|call| (call.duration().map(|time| time.as_nanos()), call.parent.map(Id::index)))
            .collect()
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
