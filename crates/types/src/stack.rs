//! Copies of a stack that are not one run of bytes from the stack pointer upwards.

use crate::Address;

/// A part of a copy that was contiguous in the target's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackRun {
    /// Where it was.
    pub address: Address,
    /// Where it starts among the copy's bytes.
    pub start: u32,
    /// Its length in bytes. One of zero only marks how far the copy was meant to go.
    pub length: u32,
}

/// How the top of a stack was found, where the copy was made to end there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopSource {
    /// It was guessed, and the stack may go on.
    Guessed,
    /// The kernel or a runtime keeps a bound, at or above it.
    Bounded,
    /// The unwinder had seen it in an earlier copy.
    Learnt,
    /// The thread was on its alternate signal stack, so there are two.
    Alternate,
}
