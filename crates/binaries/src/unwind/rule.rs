//! How to get from one frame to its caller's.

use std::sync::Arc;

use stallscope_types::{Arch, CutReason};

use super::Conventions;

/// Enough for the general registers and the instruction pointer of either instruction set.
pub(super) const REGISTER_COUNT: usize = 33;

/// What to do at one instruction. It is cheap to clone, and equal rules of a file share their memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule(pub(super) Step);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The thread began here.
    Root,
    /// No call returns to just after here, which is a function's start. Someone wrote that address
    /// at the bottom of a new stack, as `makecontext` does.
    Planted,
    Frame(Arc<FrameRule>),
    /// Nothing describes this code, but it may keep a frame pointer.
    TryFramePointer,
    Stop(CutReason),
}

impl Rule {
    /// The rule for code that nothing describes, such as a JIT's.
    pub const TRY_FRAME_POINTER: Self = Self(Step::TryFramePointer);

    /// The rule for code from which there is no way on.
    pub const fn stop(reason: CutReason) -> Self {
        Self(Step::Stop(reason))
    }

    /// The register that the frame's address is counted from, and the distance.
    pub(crate) fn frame_address(&self) -> Option<(u8, i64)> {
        match &self.0 {
            Step::Frame(rule) => match rule.frame {
                FrameAddress::Register(register, offset) => Some((register, offset)),
                FrameAddress::Expression(_) => None,
            },
            _ => None,
        }
    }
}

/// One row of an unwind table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct FrameRule {
    pub(super) frame: FrameAddress,
    /// The registers that differ in the caller. Its stack pointer, unless listed, is the frame's address.
    pub(super) saved: Box<[(u8, Recovery)]>,
    /// The register that holds the return address, once the saved ones are restored.
    pub(super) return_address: u8,
    /// Whether the "caller" was interrupted by a signal, and so made no call.
    pub(super) is_signal: bool,
}

/// The address from which a frame's slots are counted; DWARF calls it the CFA.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum FrameAddress {
    Register(u8, i64),
    Expression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Recovery {
    Unknown,
    /// It is in memory, this far from the frame's address.
    At(i64),
    /// It is the frame's address plus this.
    Value(i64),
    Register(u8),
    AtExpression(Box<[u8]>),
    ValueExpression(Box<[u8]>),
}

/// The registers of one frame, as far as they are known.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
}

impl Registers {
    pub(crate) const NONE: Self = Self { values: [0; REGISTER_COUNT], known: 0 };

    /// Takes the registers of a sample. `value` is given a register's number in `perf_regs.h`.
    pub fn from_perf(arch: Arch, value: impl Fn(u8) -> Option<u64>) -> Self {
        let mut registers = Self::NONE;
        for (register, number) in (0..).zip(Conventions::of(arch).map_or(&[][..], |arch| arch.perf_numbers)) {
            registers.set(register, value(*number));
        }
        registers
    }

    pub(crate) fn get(&self, register: u8) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 != 0)
    }

    /// Takes on what `other` knows. Returns whether the two agreed wherever both knew.
    pub(crate) fn adopt(&mut self, other: &Self) -> bool {
        let agree = (0..REGISTER_COUNT)
            .all(|at| (self.known & other.known) >> at & 1 == 0 || self.values[at] == other.values[at]);
        (0..REGISTER_COUNT as u8)
            .filter(|register| other.get(*register).is_some())
            .for_each(|register| self.set(register, other.get(register)));
        agree
    }

    pub(crate) fn set(&mut self, register: u8, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }
}
