//! The instructions of one function, and the control flow between them.

use std::ops::{Range, RangeInclusive};

use stallscope_types::{Arch, ElfAddress};

use super::instruction::{Flow, Instruction, Operand, Register};
use super::{aarch64, x86_64};

/// Larger functions are generated tables or interpreters, and would take too much memory.
const LARGEST_FUNCTION: u64 = 1 << 20;

/// Why a function's instructions are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodeError {
    /// Nothing says where it starts and ends.
    #[error("neither a symbol nor an unwind table gives its bounds")]
    NoBounds,
    /// Its file is missing, or is for another instruction set.
    #[error("its code is not available, or is neither x86-64 nor aarch64")]
    NoCode,
    /// It is past the limit.
    #[error("it is larger than 1 MiB")]
    TooLarge,
    /// It holds data, or an instruction that is newer than the decoder.
    #[error("the bytes at {:#x} are no known instruction", .0.0)]
    Undecodable(ElfAddress),
}

/// A function, decoded from its first byte to its last.
#[derive(Clone, Debug)]
pub struct Body {
    /// Its instruction set.
    pub arch: Arch,
    /// Its addresses.
    pub bounds: Range<ElfAddress>,
    /// Its instructions, in order of address.
    pub instructions: Vec<Instruction>,
    /// Each jump within it, as the index that it goes to and the one that it comes from, sorted.
    jumps: Vec<(usize, usize)>,
}

impl Body {
    /// Decodes the function at `bounds`. `code` begins with it.
    pub fn decode(arch: Arch, bounds: Range<ElfAddress>, code: &[u8]) -> Result<Self, CodeError> {
        let size = Some(bounds.end.0.saturating_sub(bounds.start.0))
            .filter(|size| *size <= LARGEST_FUNCTION)
            .ok_or(CodeError::TooLarge)?;
        let code = code.get(..size as usize).ok_or(CodeError::NoCode)?;
        let instructions = match arch {
            Arch::X86_64 => x86_64::decode(code, bounds.start).map_err(CodeError::Undecodable)?,
            Arch::Aarch64 => aarch64::decode(code, bounds.start),
            Arch::Other => return Err(CodeError::NoCode),
        };
        let mut body = Self { arch, bounds, instructions, jumps: Vec::new() };
        let jumps = body
            .instructions
            .iter()
            .enumerate()
            .filter_map(|(from, jump)| Some((body.index_of(jump.flow.target()?)?, from)));
        body.jumps = jumps.collect();
        body.jumps.sort_unstable();
        Ok(body)
    }

    /// The position of the instruction that starts at `address`.
    pub fn index_of(&self, address: ElfAddress) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    /// The position of the instruction that has a byte at `address`.
    pub(crate) fn index_around(&self, address: ElfAddress) -> Option<usize> {
        self.instructions.partition_point(|instruction| instruction.address <= address).checked_sub(1)
    }

    pub(super) fn stack_pointer(&self) -> Register {
        if self.arch == Arch::X86_64 { x86_64::STACK_POINTER } else { aarch64::STACK_POINTER }
    }

    pub(super) fn frame_pointer(&self) -> Register {
        if self.arch == Arch::X86_64 { x86_64::FRAME_POINTER } else { aarch64::FRAME_POINTER }
    }

    pub(super) fn first_argument(&self) -> Register {
        if self.arch == Arch::X86_64 { x86_64::FIRST_ARGUMENT } else { aarch64::FIRST_ARGUMENT }
    }

    /// Whether a function that is called must leave `register` as it was.
    pub(super) fn is_callee_saved(&self, register: Register) -> bool {
        if self.arch == Arch::X86_64 {
            matches!(register, 3 | 6 | 7 | 12..=15)
        } else {
            matches!(register, 19..=29 | 31)
        }
    }

    /// The innermost loop that holds instruction `index`: from a backward jump's target to that jump.
    fn loop_around(&self, index: usize) -> Option<RangeInclusive<usize>> {
        self.jumps
            .iter()
            .map(|(to, from)| *to..=*from)
            .filter(|span| span.contains(&index))
            .min_by_key(|span| span.end() - span.start())
    }

    /// The instructions that lead to instruction `index`.
    pub(super) fn direct_predecessors(&self, index: usize) -> impl Iterator<Item = usize> {
        let first = self.jumps.partition_point(|(to, _)| *to < index);
        let jumps = self.jumps[first..].iter().take_while(move |(to, _)| *to == index).map(|(_, from)| *from);
        index
            .checked_sub(1)
            .filter(|before| self.instructions[*before].flow.falls_through())
            .into_iter()
            .chain(jumps)
    }

    /// Which instructions control can reach from `start` without passing `barrier`.
    fn reach(&self, start: usize, barrier: Option<usize>) -> Vec<bool> {
        let (mut is_reached, mut pending) = (vec![false; self.instructions.len()], vec![start]);
        while let Some(index) = pending.pop() {
            if Some(index) != barrier && is_reached.get(index) == Some(&false) {
                is_reached[index] = true;
                let flow = self.instructions[index].flow;
                pending.extend(flow.falls_through().then_some(index + 1));
                pending.extend(flow.target().and_then(|target| self.index_of(target)));
            }
        }
        is_reached
    }

    /// The instructions that may have run just before instruction `index`. If that is the one way into
    /// a loop, only those in the loop count, since all iterations but the first come from there.
    pub(super) fn predecessors(&self, index: usize) -> Vec<usize> {
        let mut all: Vec<usize> = self.direct_predecessors(index).collect();
        if all.len() > 1 {
            let (from_outside, from_here) = (self.reach(0, Some(index)), self.reach(index, None));
            let is_padding = |from: usize| {
                let Instruction { flow, operands, assignments, .. } = &self.instructions[from];
                !from_outside[from]
                    && !from_here[from]
                    && *flow == Flow::Next
                    && operands.is_empty()
                    && assignments.is_empty()
            };
            let starts_loop = all.iter().any(|from| from_here[*from] && !from_outside[*from]);
            all.retain(|from| !(is_padding(*from) || (starts_loop && from_outside[*from])));
        }
        all
    }

    /// Whether its loop moves `operand` of instruction `index` through memory without leaving gaps.
    pub(super) fn sweeps(&self, index: usize, operand: &Operand) -> bool {
        let Some((span, address)) = self.loop_around(index).zip(operand.address) else {
            return self.instructions[index].repeats;
        };
        let iteration = &self.instructions[span];
        let step = |register: Register| {
            let changes =
                iteration.iter().filter_map(|instruction| instruction.assignment(register)?.shift());
            changes
                .filter(|(source, _)| *source == register)
                .fold(0, |sum: u64, (_, step)| sum.wrapping_add(step))
        };
        let stride = address
            .terms()
            .fold(0, |sum: u64, term| sum.wrapping_add(step(term.register).wrapping_mul(term.factor)));
        // An unrolled loop covers its stride with several instructions.
        let is_alike = |other: &&Operand| {
            other.direction == operand.direction
                && other.address.is_some_and(|other| other.terms == address.terms)
        };
        let covered = iteration
            .iter()
            .flat_map(|instruction| &instruction.operands)
            .filter(is_alike)
            .map(|other| u64::from(other.size))
            .sum();
        self.instructions[index].repeats || (1..=covered).contains(&stride.cast_signed().unsigned_abs())
    }
}
