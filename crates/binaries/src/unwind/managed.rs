//! Frames that only their runtime can step over.

use std::ops::RangeInclusive;

use stallscope_types::Address;

use super::{Conventions, Registers};

/// The frame that a walk has come to.
pub struct CurrentFrame<'a> {
    pub(super) address: Address,
    pub(super) is_interrupted: bool,
    pub(super) arch: &'static Conventions,
    pub(super) registers: &'a Registers,
    pub(super) stack: &'a dyn Fn(u64) -> Option<u64>,
}

/// Where a walk goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallerFrame {
    /// Where the caller will resume.
    pub address: Address,
    /// Its stack pointer.
    pub stack_pointer: u64,
    /// Its frame pointer.
    pub frame_pointer: Option<u64>,
    /// Whether it was stopped at that instruction, and made no call.
    pub is_interrupted: bool,
}

/// What became of a frame that was offered to a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManagedStep {
    /// Its code is not the runtime's.
    Native,
    /// It has been left.
    Left(CallerFrame),
    /// Its caller was not found.
    Lost,
}

impl CurrentFrame<'_> {
    /// Where it will resume.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Whether it was stopped at that instruction, and made no call.
    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    /// Its stack pointer.
    pub fn stack_pointer(&self) -> u64 {
        self.registers.get(self.arch.stack_pointer).unwrap_or(0)
    }

    /// Its frame pointer, which may hold anything.
    pub fn frame_pointer(&self) -> Option<u64> {
        self.registers.get(self.arch.frame_pointer)
    }

    /// The register with this DWARF number, if the frame was interrupted.
    pub fn register(&self, number: u8) -> Option<u64> {
        self.registers.get(number).filter(|_| self.is_interrupted)
    }

    /// The word at `address` in the stack.
    pub fn word(&self, address: u64) -> Option<u64> {
        (self.stack)(address)
    }

    /// The address in a `word` that may have been signed.
    pub fn code_address(&self, word: u64) -> Address {
        Address(word & self.arch.address_mask)
    }

    /// The addresses from its stack pointer up to so many `bytes` above.
    pub fn within(&self, bytes: u64) -> RangeInclusive<u64> {
        self.stack_pointer()..=self.stack_pointer().saturating_add(bytes)
    }
}
