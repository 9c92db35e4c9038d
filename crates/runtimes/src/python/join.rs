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

#[cfg(test)]
mod tests {
    use stallscope_types::{Language, MissReason};

    use super::*;
    use crate::{Function, NativeFrame};

    /// `native` has a letter for each frame, and `e` for the evaluator. Each group has its letters and the index of the
    /// frame that has its anchor. Both are innermost first.
    fn joined(native: &str, is_whole: bool, groups: &[(&str, Option<u64>)]) -> String {
        let frame = |(depth, letter): (usize, u8)| NativeFrame {
            address: Address(letter.into()),
            stack_pointer: 100 * depth as u64,
            depth,
        };
        let frames = Vec::from_iter(native.bytes().enumerate().map(frame));
        let group = |(letters, index): &(&str, Option<u64>)| Group {
            frames: letters
                .chars()
                .map(|it| Frame::At(Function::stub(Language::Python, &it.to_string()), 0))
                .collect(),
            anchor: index.map(|index| Address(100 * index + 50)),
        };
        let stack = NativeStack { frames: &frames, depth: frames.len(), is_whole };
        let gap = Frame::Gap(Language::Python, MissReason::RuntimeUnreadable);
        let mut all = native.to_owned();
        for (depth, frame) in
            join(groups.iter().map(group).collect(), stack, |it| it.0 == b'e'.into(), gap).iter().rev()
        {
            all.insert_str(*depth, if let Frame::At(function, _) = frame { &function.name } else { "?" });
        }
        all
    }

    #[test]
    fn a_group_goes_just_outside_the_frame_that_has_its_anchor_whatever_that_is_called() {
        assert_eq!(joined("xcyem", true, &[("AB", Some(1)), ("C", Some(3))]), "xcAByeCm");
        assert_eq!(joined("exem", true, &[("A", Some(2))]), "exeAm");
    }

    #[test]
    fn without_anchors_calls_are_counted_but_for_one_that_has_just_begun() {
        assert_eq!(joined("exem", true, &[("A", None), ("B", None)]), "eAxeBm");
        assert_eq!(joined("exexem", true, &[("A", None), ("B", None)]), "exeAxeBm");
    }

    #[test]
    fn a_native_stack_that_is_cut_still_has_all_of_pythons_frames() {
        assert_eq!(joined("xey", false, &[("A", Some(1)), ("BC", Some(7))]), "xeAyBC");
    }

    #[test]
    fn calls_whose_frames_are_missing_have_a_gap() {
        assert_eq!(joined("xexem", true, &[]), "xexe?m");
        assert_eq!(joined("em", true, &[]), "e?m");
        assert_eq!(joined("exem", true, &[("A", Some(0))]), "eAxe?m");
        assert_eq!(joined("xym", true, &[]), "xym");
    }
}
