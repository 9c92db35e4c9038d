//! Putting Python's frames among the native ones.
//!
//! Each call of the native evaluator runs a group of frames. A group goes just outside its call, so the innermost frame of
//! a stack is still the sampled instruction. From 3.11 a group has the address of one of that call's local variables. Before
//! that, each call runs one frame, and they are counted off. What the native stack does not reach goes at its end.

use stallscope_types::Address;

use crate::{Frame, NativeStack};

/// The frames that one call of the evaluator runs, innermost first.
pub(super) struct Group {
    pub(super) frames: Vec<Frame>,
    pub(super) anchor: Option<Address>,
}

/// Each frame of `groups`, with how many of the `native` ones lie within it. A `gap` stands for the frames of calls that
/// have no group.
pub(super) fn join(
    groups: Vec<Group>,
    native: NativeStack<'_>,
    is_evaluator: impl Fn(Address) -> bool,
    gap: Frame,
) -> Vec<(usize, Frame)> {
    let frames = native.frames;
    let calls: Vec<usize> = (0..frames.len()).filter(|index| is_evaluator(frames[*index].address)).collect();
    // The innermost call may be about to link its frame, or have unlinked it.
    let is_between = native.is_whole && calls.len() == groups.len() + 1;
    let (mut next, mut depth) = (0, frames.first().map_or(native.depth, |first| first.depth + 1));
    if is_between && groups.iter().all(|group| group.anchor.is_none()) {
        next = calls[0] + 1;
    }
    let mut joined = Vec::new();
    for Group { frames: group, anchor } in groups {
        let holds = |index: &usize| {
            anchor.is_some_and(|at| {
                (frames[*index].stack_pointer..frames[*index + 1].stack_pointer).contains(&at.0)
            })
        };
        let counted = || calls.get(calls.partition_point(|call| *call < next)).copied();
        let by_anchor = anchor.and_then(|_| (next..frames.len().saturating_sub(1)).find(holds));
        match by_anchor.or_else(counted) {
            Some(call) => (next, depth) = (call + 1, frames[call].depth + 1),
            None => (next, depth) = (frames.len(), if native.is_whole { depth } else { native.depth }),
        }
        joined.extend(group.into_iter().map(|frame| (depth, frame)));
    }
    let ends_in_gap = matches!(joined.last(), Some((_, Frame::Gap(..))));
    let left = calls.last().filter(|call| **call >= next && !ends_in_gap);
    // A lone call that is the sampled frame may only just have begun, but far more often its frames are missing.
    let lone = calls.first().filter(|_| joined.is_empty());
    joined.extend(left.or(lone).map(|call| (frames[*call].depth + 1, gap)));
    joined
}
