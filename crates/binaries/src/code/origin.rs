//! Where the pointer behind an access came from, so that debug information can give its type.

use stallscope_types::ElfAddress;

use super::body::Body;
use super::instruction::{Flow, Register, Sum, Term, Value};

const REACH: usize = 40;

/// A place that holds a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Register(Register),
    /// Memory at this distance from the stack or frame pointer.
    Slot(Register, i64),
    Static(ElfAddress),
}

/// Just before the instruction `at`, `holder` points `offset` bytes short of what is accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) at: ElfAddress,
    pub(crate) holder: Holder,
    pub(crate) offset: u64,
    /// Whether an index that varies is added as well.
    pub(crate) is_indexed: bool,
}

impl Body {
    /// Each place that the pointer of instruction `index` passed through, latest first. For a call
    /// that is the first argument.
    pub(crate) fn origins(&self, index: usize) -> Vec<Origin> {
        let instruction = &self.instructions[index];
        let address = match instruction.flow {
            Flow::Call => Some(Sum::of(Term::whole(self.first_argument()), 0)),
            _ => instruction.operands.first().and_then(|operand| operand.address),
        };
        let mut sought = address
            .map(|address| {
                pointers(
                    &address,
                    Origin {
                        at: instruction.address,
                        holder: Holder::Register(0),
                        offset: 0,
                        is_indexed: false,
                    },
                )
            })
            .unwrap_or_default();
        let (mut origins, mut index) = (sought.clone(), index);
        for _ in 0..REACH {
            // A pointer has the same type on every way here, so the way from the function's start will do.
            let Some(before) =
                self.ways_to(index).min().filter(|_| !sought.is_empty() && sought.len() < REACH)
            else {
                break;
            };
            origins.extend(sought.iter().filter_map(|origin| self.copy_made(before, origin)));
            sought = sought.iter().flat_map(|origin| self.before(before, origin)).collect();
            origins.extend(&sought);
            index = before;
        }
        origins
    }

    /// The slot that instruction `index` stores a whole register to, and that register.
    fn spill(&self, index: usize) -> Option<(Holder, Register)> {
        let instruction = &self.instructions[index];
        Some((self.holder(index, &instruction.operands.first()?.address?)?, instruction.stores?))
    }

    /// Unoptimised code often keeps one copy for itself, and another for the debugger.
    fn copy_made(&self, index: usize, after: &Origin) -> Option<Origin> {
        let (holder, register) = self.spill(index)?;
        let is_twin =
            index.checked_sub(1).and_then(|earlier| self.spill(earlier)) == Some((after.holder, register));
        (is_twin || after.holder == Holder::Register(register)).then_some(Origin { holder, ..*after })
    }

    /// Where the pointer was before instruction `index`.
    fn before(&self, index: usize, after: &Origin) -> Vec<Origin> {
        let instruction = &self.instructions[index];
        let origin = Origin { at: instruction.address, ..*after };
        let held_by = |holder: Holder| Origin { holder, ..origin };
        let Holder::Register(register) = after.holder else {
            let source = self.spill(index).filter(|(slot, _)| *slot == after.holder);
            return vec![source.map_or(origin, |(_, register)| held_by(Holder::Register(register)))];
        };
        match instruction.assignment(register).map(|assignment| (assignment.bits, assignment.value)) {
            None if instruction.flow != Flow::Call || self.survives_calls(register) => vec![origin],
            Some((64, Value::Sum(sum))) => pointers(&sum, origin),
            Some((64, Value::Load { address, bytes: 8, .. })) => {
                self.holder(index, &address).map(held_by).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn holder(&self, index: usize, address: &Sum) -> Option<Holder> {
        let Some(base) = address.base() else {
            return (address.terms().count() == 0).then_some(Holder::Static(ElfAddress(address.constant)));
        };
        if [self.stack_pointer(), self.frame_pointer()].contains(&base) {
            return Some(Holder::Slot(base, address.constant.cast_signed()));
        }
        // AArch64 builds the address of a variable in one or two steps before it loads from there.
        match self.instructions[index.checked_sub(1)?].assignment(base)?.value {
            Value::Sum(sum) if sum.terms().all(|term| term.register == base) => {
                self.holder(index - 1, &Sum { constant: sum.constant.wrapping_add(address.constant), ..sum })
            }
            _ => None,
        }
    }
}

/// Either whole register of a sum may be the pointer, and the other an index.
fn pointers(sum: &Sum, origin: Origin) -> Vec<Origin> {
    let (offset, is_indexed) =
        (origin.offset.wrapping_add(sum.constant), origin.is_indexed || sum.terms().count() > 1);
    sum.terms()
        .filter(|term| term.is_whole())
        .map(|term| Origin { holder: Holder::Register(term.register), offset, is_indexed, ..origin })
        .collect()
}
