//! Where the pointer behind an access came from, so that debug information can give its type.

use stallscope_types::ElfAddress;

use super::body::Body;
use super::instruction::{Flow, Register, Sum, Term, Value};

/// How many instructions a pointer is followed back through.
const MAX_STEPS_BACK: usize = 40;

/// Where a pointer is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PointerLocation {
    Register(Register),
    /// Memory at this distance from the stack or frame pointer.
    StackSlot(Register, i64),
    Static(ElfAddress),
}

/// Just before the instruction `at`, `location` points `offset` bytes short of what is accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) at: ElfAddress,
    pub(crate) location: PointerLocation,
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
        let mut tracked = address
            .map(|address| {
                pointers(
                    &address,
                    Origin {
                        at: instruction.address,
                        location: PointerLocation::Register(0),
                        offset: 0,
                        is_indexed: false,
                    },
                )
            })
            .unwrap_or_default();
        let (mut origins, mut index) = (tracked.clone(), index);
        for _ in 0..MAX_STEPS_BACK {
            // A pointer has the same type on every way here, so the way from the function's start will do.
            let Some(before) = self
                .direct_predecessors(index)
                .min()
                .filter(|_| !tracked.is_empty() && tracked.len() < MAX_STEPS_BACK)
            else {
                break;
            };
            origins.extend(tracked.iter().filter_map(|origin| self.copy_made(before, origin)));
            tracked = tracked.iter().flat_map(|origin| self.before(before, origin)).collect();
            origins.extend(&tracked);
            index = before;
        }
        origins
    }

    /// The slot that instruction `index` stores a whole register to, and that register.
    fn spill(&self, index: usize) -> Option<(PointerLocation, Register)> {
        let instruction = &self.instructions[index];
        Some((self.location_of(index, &instruction.operands.first()?.address?)?, instruction.stores?))
    }

    /// Unoptimised code often keeps one copy for itself, and another for the debugger.
    fn copy_made(&self, index: usize, after: &Origin) -> Option<Origin> {
        let (location, register) = self.spill(index)?;
        let is_second_copy =
            index.checked_sub(1).and_then(|earlier| self.spill(earlier)) == Some((after.location, register));
        (is_second_copy || after.location == PointerLocation::Register(register))
            .then_some(Origin { location, ..*after })
    }

    /// Where the pointer was before instruction `index`.
    fn before(&self, index: usize, after: &Origin) -> Vec<Origin> {
        let instruction = &self.instructions[index];
        let origin = Origin { at: instruction.address, ..*after };
        let located_at = |location: PointerLocation| Origin { location, ..origin };
        let PointerLocation::Register(register) = after.location else {
            let source = self.spill(index).filter(|(slot, _)| *slot == after.location);
            return vec![
                source.map_or(origin, |(_, register)| located_at(PointerLocation::Register(register))),
            ];
        };
        match instruction.assignment(register).map(|assignment| (assignment.bits, assignment.value)) {
            None if instruction.flow != Flow::Call || self.is_callee_saved(register) => vec![origin],
            Some((64, Value::Sum(sum))) => pointers(&sum, origin),
            Some((64, Value::Load { address, bytes: 8, .. })) => {
                self.location_of(index, &address).map(located_at).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn location_of(&self, index: usize, address: &Sum) -> Option<PointerLocation> {
        let Some(base) = address.base() else {
            return (address.terms().count() == 0)
                .then_some(PointerLocation::Static(ElfAddress(address.constant)));
        };
        if [self.stack_pointer(), self.frame_pointer()].contains(&base) {
            return Some(PointerLocation::StackSlot(base, address.constant.cast_signed()));
        }
        // AArch64 builds the address of a variable in one or two steps before it loads from there.
        match self.instructions[index.checked_sub(1)?].assignment(base)?.value {
            Value::Sum(sum) if sum.terms().all(|term| term.register == base) => self.location_of(
                index - 1,
                &Sum { constant: sum.constant.wrapping_add(address.constant), ..sum },
            ),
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
        .map(|term| Origin {
            location: PointerLocation::Register(term.register),
            offset,
            is_indexed,
            ..origin
        })
        .collect()
}
