//! Remembering a thread's last walk, so that the next need not redo the frames that are still there.
//!
//! Most frames are *plain*: their rule counts from the stack pointer or the frame pointer, and finds the return address
//! in a slot. From a plain frame whose callers are all plain, the rest of a walk depends only on its address, its stack
//! pointer, perhaps its frame pointer, and the words in those slots. So a walk that comes to such a frame of the last
//! one, and finds the same words, must end as that did. Nothing is assumed about what the thread did in between.

use stallscope_types::Address;

use super::frame::FrameCursor;
use super::rule::{FrameAddress, FrameRule, Recovery};

/// A plain frame.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    /// The address that its callee returns to.
    address: u64,
    stack_pointer: u64,
    frame_pointer: Option<u64>,
    /// Whether its own rule or, through it, that of a caller uses that frame pointer.
    needs_frame_pointer: bool,
    /// Where it has its return address and its caller's frame pointer; 0 if it has none.
    return_slot: u64,
    frame_pointer_slot: u64,
}

/// Where a stack ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackTop {
    /// A walk reads nothing from here up.
    pub top: Address,
    /// The slot of the outermost return address, and the word in it.
    pub anchor: (Address, u64),
}

/// The plain frames of a thread's last whole stack. It holds only for as long as the code of the process is the same.
#[derive(Default)]
pub struct Trail {
    /// From the root, without a gap.
    marks: Vec<Mark>,
    /// Those of the current walk since its last frame that was not plain, innermost first.
    fresh: Vec<Mark>,
    /// How many of `marks` the current walk may still come to.
    candidates: usize,
    top: Option<StackTop>,
}

impl Mark {
    /// The frame at `address`, which has `rule`, or is the root if it has none. `None` if it is not plain.
    pub(super) fn of(cursor: &FrameCursor<'_>, address: u64, rule: Option<&FrameRule>) -> Option<Self> {
        let (arch, stack_pointer, frame_pointer) =
            (cursor.arch, cursor.stack_pointer(), cursor.frame_pointer());
        let mut mark = Self {
            address,
            stack_pointer,
            frame_pointer,
            needs_frame_pointer: false,
            return_slot: 0,
            frame_pointer_slot: 0,
        };
        let Some(rule) = rule else { return Some(mark) };
        let FrameAddress::Register(base, _) = rule.frame else { return None };
        mark.needs_frame_pointer = base == arch.frame_pointer;
        let frame = cursor
            .frame_address(rule)
            .ok()
            .filter(|_| base == arch.stack_pointer || base == arch.frame_pointer)?;
        for (register, recovery) in &rule.saved {
            let slot = match *register {
                register if register == rule.return_address => &mut mark.return_slot,
                register if register == arch.frame_pointer => &mut mark.frame_pointer_slot,
                register if register == arch.stack_pointer => return None,
                _ => continue,
            };
            let Recovery::At(offset) = recovery else { return None };
            *slot = frame.wrapping_add_signed(*offset);
        }
        (mark.return_slot != 0 && !rule.is_signal).then_some(mark)
    }
}

impl Trail {
    /// Forgets the last walk.
    pub fn clear(&mut self) {
        self.marks.clear();
        self.top = None;
    }

    /// Where the last stack ended, if its root was one that nothing else could be put above.
    pub fn top(&self) -> Option<StackTop> {
        self.top
    }

    pub(super) fn begin(&mut self) {
        self.fresh.clear();
        self.candidates = self.marks.len();
    }

    /// Takes note of the walk's current frame, which has no mark if it is not plain.
    pub(super) fn pass(&mut self, mark: Option<Mark>) {
        match mark {
            Some(mark) => self.fresh.push(mark),
            None => self.fresh.clear(),
        }
    }

    /// If the walk has come to a frame of the last one and the rest is the same, ends it. Returns how many frames that
    /// is, which is at most `room`.
    pub(super) fn rejoin(&mut self, cursor: &FrameCursor<'_>, address: u64, room: usize) -> Option<usize> {
        self.candidates = self.candidates.min(room);
        let stack_pointer = cursor.stack_pointer();
        while self.marks[..self.candidates].last()?.stack_pointer < stack_pointer {
            self.candidates -= 1;
        }
        let marks = &self.marks[..self.candidates];
        let here =
            marks.last().filter(|mark| mark.stack_pointer == stack_pointer && mark.address == address)?;
        if here.needs_frame_pointer && here.frame_pointer != cursor.frame_pointer() {
            return None;
        }
        let differs = |[caller, callee]: &[Mark; 2]| {
            let has_frame_pointer = caller.needs_frame_pointer && callee.frame_pointer_slot != 0;
            cursor.stack.read(callee.return_slot).map(|word| word & cursor.arch.address_mask)
                != Some(caller.address)
                || has_frame_pointer && cursor.stack.read(callee.frame_pointer_slot) != caller.frame_pointer
        };
        // From the root, so that after a difference no word is compared twice.
        if let Some(last_same) = marks.array_windows().position(differs) {
            self.candidates = last_same + 1;
            return None;
        }
        let kept = self.candidates;
        self.extend(kept);
        Some(kept)
    }

    /// Ends a walk at its root, which has been passed. With `is_top`, the stack ends there.
    pub(super) fn end_at_root(&mut self, cursor: &FrameCursor<'_>, is_top: bool) {
        self.extend(0);
        self.top = self.marks.first_chunk().filter(|_| is_top).and_then(|[root, callee]| {
            let anchor = (Address(callee.return_slot), cursor.stack.read(callee.return_slot)?);
            Some(StackTop { top: Address(root.stack_pointer), anchor })
        });
    }

    fn extend(&mut self, kept: usize) {
        self.marks.truncate(kept);
        for mut mark in self.fresh.drain(..).rev() {
            let is_passed_on = self.marks.last().is_some_and(|caller| caller.needs_frame_pointer);
            mark.needs_frame_pointer |= is_passed_on && mark.frame_pointer_slot == 0;
            self.marks.push(mark);
        }
    }
}
