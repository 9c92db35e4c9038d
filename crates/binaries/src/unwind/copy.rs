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
    /// The bytes from `address` to the end of their run. One run lies within another if an alternate signal stack is a
    /// local variable.
    fn from(self, address: u64) -> Option<&'a [u8]> {
        let before = &self.runs[..self.runs.partition_point(|run| run.address.0 <= address)];
        let run = before.iter().rfind(|run| address - run.address.0 < run.length.into())?;
        let bytes = self.bytes.get(run.start as usize..)?.get(..run.length as usize)?;
        bytes.get((address - run.address.0) as usize..)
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
        let end = self.copy.runs.iter().map(|run| run.address.0.saturating_add(run.length.into())).max();
        let within = (self.copy.runs.first().zip(end))
            .map(|(first, end)| (first.address.0.min(self.base)..end).contains(&address.saturating_add(7)));
        match (within, self.copy.filled) {
            (Some(true), _) | (None, false) => Some(CutReason::StackUnreadable),
            (_, true) => Some(CutReason::StackTooDeep),
            (Some(false), false) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_types::Address;

    use super::*;

    #[test]
    fn a_stack_goes_on_above_an_alternate_one_that_lies_within_it() {
        let bytes: Vec<u8> = (0..8u64).flat_map(u64::to_le_bytes).collect();
        let run = |address, start, length| StackRun { address: Address(address), start, length };
        let runs = [run(1000, 8, 56), run(1016, 0, 8)];
        let memory = Memory::new(StackCopy { bytes: &bytes, runs: &runs, filled: false }, 1016);
        assert_eq!(
            [1016, 1000, 1024, 1048, 1056].map(|at| memory.read(at)),
            [Some(0), Some(1), Some(4), Some(7), None]
        );
        assert_eq!([1032, 1056].map(|at| memory.why_missing(at)), [Some(CutReason::StackUnreadable), None]);
    }
}
