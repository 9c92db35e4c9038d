//! One instruction, in a form that is the same for every instruction set.

use stallscope_types::{Direction, ElfAddress};

/// A general register, by its DWARF number.
pub(super) type Register = u8;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next.
    Next,
    /// Into a function or the kernel, and then to the next.
    Call,
    /// Back to the caller.
    Return,
    /// There.
    Jump(ElfAddress),
    /// There, or to the next.
    Branch(ElfAddress),
    /// To an address in a register or in memory.
    Indirect,
    /// Nowhere: it traps.
    Stop,
}

impl Flow {
    /// Where it jumps or branches to.
    pub fn target(self) -> Option<ElfAddress> {
        match self {
            Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }

    pub(super) fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Call | Self::Branch(_))
    }
}

/// The low `bits` of a number, widened again.
pub(super) fn extend(value: u64, bits: u8, signed: bool) -> u64 {
    let unused = 64 - u32::from(bits);
    if signed {
        ((value << unused).cast_signed() >> unused).cast_unsigned()
    } else {
        value << unused >> unused
    }
}

/// The low bits of a register, times a factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Term {
    pub(super) register: Register,
    pub(super) bits: u8,
    pub(super) signed: bool,
    pub(super) factor: u64,
}

impl Term {
    pub(super) fn whole(register: Register) -> Self {
        Self { register, bits: 64, signed: false, factor: 1 }
    }

    pub(super) fn times(self, factor: u64) -> Self {
        Self { factor: self.factor.wrapping_mul(factor), ..self }
    }

    pub(super) fn is_whole(self) -> bool {
        self.bits == 64 && self.factor == 1
    }
}

/// Up to two terms and a constant. Every address has this form, and so do most steps towards one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Sum {
    pub(super) terms: [Option<Term>; 2],
    pub(super) constant: u64,
    /// Whether the constant is an address in the file, which moves with it.
    pub(super) is_relative: bool,
}

impl Sum {
    pub(super) fn constant(constant: u64) -> Self {
        Self { constant, ..Self::default() }
    }

    pub(super) fn relative(address: u64) -> Self {
        Self { constant: address, is_relative: true, ..Self::default() }
    }

    pub(super) fn of(term: Term, constant: u64) -> Self {
        Self { terms: [Some(term), None], constant, is_relative: false }
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = Term> + use<> {
        self.terms.into_iter().flatten()
    }

    /// The register that it merely adds its constant to.
    pub(super) fn base(&self) -> Option<Register> {
        match self.terms {
            [Some(term), None] | [None, Some(term)] if term.is_whole() => Some(term.register),
            _ => None,
        }
    }

    /// `bias` is what the loader added to the file's addresses.
    pub(super) fn evaluate(&self, bias: u64, value: impl Fn(Register) -> Option<u64>) -> Option<u64> {
        let start = self.constant.wrapping_add(if self.is_relative { bias } else { 0 });
        self.terms().try_fold(start, |sum, term| {
            Some(sum.wrapping_add(
                extend(value(term.register)?, term.bits, term.signed).wrapping_mul(term.factor),
            ))
        })
    }
}

/// What a register is set to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Sum(Sum),
    Load {
        address: Sum,
        bytes: u8,
        signed: bool,
    },
    /// What the register held, plus the word at an address.
    PlusLoad(Sum),
    Unknown,
}

/// A change of a register. The bits above `bits` become zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Assignment {
    pub(super) register: Register,
    pub(super) bits: u8,
    pub(super) value: Value,
}

impl Assignment {
    pub(super) fn unknown(register: Register) -> Self {
        Self { register, bits: 64, value: Value::Unknown }
    }

    /// The register that it copies, and what it adds, if that can be undone.
    pub(super) fn shift(&self) -> Option<(Register, u64)> {
        match self.value {
            Value::Sum(sum) if self.bits == 64 => Some((sum.base()?, sum.constant)),
            _ => None,
        }
    }
}

/// Memory that an instruction touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// `None` if it takes more than the general registers.
    pub(super) address: Option<Sum>,
    /// How many bytes.
    pub size: u16,
    /// What is done to them.
    pub direction: Direction,
}

/// One instruction. Its operands and assignments all read the registers as they were before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Where it starts.
    pub address: ElfAddress,
    /// Where control goes.
    pub flow: Flow,
    /// The data that it touches. Pushes, pops and prefetches do not count.
    pub operands: Vec<Operand>,
    pub(super) assignments: Vec<Assignment>,
    /// The whole register that it copies to its one operand.
    pub(super) stores: Option<Register>,
    /// Whether it is a loop by itself, as `rep movsb` is.
    pub(super) repeats: bool,
    /// Whether every kernel can execute it out of line, as it must for a uprobe.
    pub(super) is_probeable: bool,
}

impl Instruction {
    pub(super) fn assignment(&self, register: Register) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.register == register)
    }
}
