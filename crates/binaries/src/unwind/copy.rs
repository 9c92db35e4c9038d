//! The bytes of a stack that a sample has, by their addresses.

use stallscope_types::{CutReason, StackRun};

/// A frame takes at least this much of a stack, apart from a few that have none.
const SMALLEST_FRAME: usize = 8;
/// Beyond those that a copy can hold, a walk may have so many frames. Only a loop in the rules has more.
const SPARE_FRAMES: usize = 1100;

/// A copy of a stack.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    /// What was copied.
    pub bytes: &'a [u8],
    /// Where each part of that was, in order of address. If there are none, all of it follows the stack pointer, and
    /// nothing says where the stack ends.
    pub runs: &'a [StackRun],
    /// Whether it ends because it is full, and not because the stack or the memory does.
    pub filled: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Memory<'a> {
    /// The run at the sampled stack pointer, from there on. Most copies have no other.
    base: u64,
    first: &'a [u8],
    copy: StackCopy<'a>,
}

fn word_at(bytes: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(usize::try_from(offset).ok()?..)?.first_chunk()?))
}

impl<'a> StackCopy<'a> {
    /// The bytes from `address` to the end of their run.
    fn from(self, address: u64) -> Option<&'a [u8]> {
        let run = self.runs[..self.runs.partition_point(|run| run.address.0 <= address)].last()?;
        let bytes = self.bytes.get(run.start as usize..)?.get(..run.length as usize)?;
        bytes.get(usize::try_from(address - run.address.0).ok()?..)
    }
}

impl<'a> Memory<'a> {
    pub(super) fn new(copy: StackCopy<'a>, stack_pointer: u64) -> Self {
        let first =
            if copy.runs.is_empty() { copy.bytes } else { copy.from(stack_pointer).unwrap_or_default() };
        Self { base: stack_pointer, first, copy }
    }

    #[inline]
    pub(super) fn read(&self, address: u64) -> Option<u64> {
        word_at(self.first, address.wrapping_sub(self.base)).or_else(|| word_at(self.copy.from(address)?, 0))
    }

    /// How many frames a walk can have.
    pub(super) fn most_frames(&self) -> usize {
        self.copy.bytes.len() / SMALLEST_FRAME + SPARE_FRAMES
    }

    /// Why there is nothing at `address`. `None` says that the copy has the whole stack, and that is not in it.
    pub(super) fn why_missing(&self, address: u64) -> Option<CutReason> {
        let within = self.copy.runs.first().zip(self.copy.runs.last()).map(|(first, last)| {
            let range = first.address.0.min(self.base)..last.address.0.saturating_add(last.length.into());
            range.contains(&address.saturating_add(7))
        });
        match (within, self.copy.filled) {
            (Some(true), _) | (None, false) => Some(CutReason::StackUnreadable),
            (_, true) => Some(CutReason::StackTooDeep),
            (Some(false), false) => None,
        }
    }
}
