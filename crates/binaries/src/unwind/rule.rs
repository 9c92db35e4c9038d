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
    /// A goroutine, or a thread of Go's runtime, began here.
    GoRoot,
    /// The next byte is the start of a function, and no call returns there. That address was written
    /// at the bottom of a new stack, as `makecontext` does.
    ContextStart,
    Frame(Arc<FrameRule>),
    /// Nothing describes this code, but it may keep a frame pointer.
    TryFramePointer,
    /// Nothing describes this code, and it makes no frame record. The frame pointer would pass over its caller.
    Frameless,
    /// Go's runtime may have moved to another stack here.
    Switch(StackSwitch),
    /// Both sides of a `clone` run this. The rule is the parent's.
    AfterClone(Arc<Rule>),
    Stop(CutReason),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StackSwitch {
    /// Before Go 1.21 most of these functions have none.
    pub(super) has_frame_record: bool,
    /// Whether the thread is done with the goroutine, so that its own stack is whole without that.
    pub(super) leaves_goroutine: bool,
    /// For a callback from C, the rule that leads to the goroutine's earlier frames.
    pub(super) goroutine: Option<Arc<FrameRule>>,
}

impl Step {
    /// Whether the frame pointer, at an instruction with this step, points at that function's own
    /// record of its caller's frame pointer and return address.
    pub(super) fn has_record(&self, arch: &Conventions) -> bool {
        let rule = match self {
            Self::Frame(rule) => rule,
            Self::Switch(switch) => return switch.has_frame_record,
            _ => return *self == Self::TryFramePointer,
        };
        let (Some(record), Some(caller)) =
            (rule.slot_of(arch.frame_pointer), rule.slot_of(rule.return_address))
        else {
            return false;
        };
        let anchored = matches!(rule.frame, FrameAddress::Register(base, _) if base == arch.frame_pointer);
        caller.wrapping_sub(record) == 8 && (anchored || rule.is_go || !arch.frame_record_on_top)
    }
}

impl Rule {
    /// The rule for code that nothing describes, such as a JIT's.
    pub const TRY_FRAME_POINTER: Self = Self(Step::TryFramePointer);

    pub(crate) const FRAMELESS: Self = Self(Step::Frameless);

    /// The rule for code whose caller cannot be found.
    pub const fn stop(reason: CutReason) -> Self {
        Self(Step::Stop(reason))
    }

    pub(super) fn is_root(&self) -> bool {
        matches!(self.0, Step::Root | Step::GoRoot)
    }

    /// Whether it is that of a Go function.
    pub fn is_go(&self) -> bool {
        matches!(&self.0, Step::Frame(rule) if rule.is_go) || matches!(self.0, Step::Switch(_) | Step::GoRoot)
    }

    /// The register that the frame's address is counted from, and the distance.
    pub(crate) fn frame_address(&self) -> Option<(u8, i64)> {
        match &self.0 {
            Step::Frame(rule) => match rule.frame {
                FrameAddress::Register(register, offset) => Some((register, offset)),
                FrameAddress::Expression(_) => None,
            },
            Step::AfterClone(parent) => parent.frame_address(),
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
    /// Whether it is from Go's table. Every Go function with a frame has a frame record.
    pub(super) is_go: bool,
}

impl FrameRule {
    pub(super) fn slot_of(&self, register: u8) -> Option<i64> {
        self.saved.iter().find_map(|saved| match saved {
            (saved, Recovery::At(offset)) if *saved == register => Some(*offset),
            _ => None,
        })
    }

    pub(super) fn saves_return_address(&self) -> bool {
        self.saved.iter().any(|(register, _)| *register == self.return_address)
    }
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

    /// Copies the registers that `other` knows. Returns whether the two agreed wherever both knew.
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
