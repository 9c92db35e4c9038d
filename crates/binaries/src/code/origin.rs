//! Where the pointer behind an access came from, so that debug information can give its type.

use stallscope_types::ElfAddress;

use super::body::Body;
use super::instruction::{Flow, Register, Sum, Term, Value};

/// How many instructions a pointer is followed back through.
const MAX_STEPS_BACK: usize = 40;
/// And through how many loads, as from an object to its vector, and from that to the elements.
const MAX_LOADS: usize = 3;

/// Where a pointer is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PointerLocation {
    Register(Register),
    /// Memory at this distance from the stack or frame pointer.
    StackSlot(Register, i64),
    Static(ElfAddress),
}

/// What is added to a pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Displacement {
    pub(crate) offset: u64,
    /// Whether an index that varies is added as well.
    pub(crate) is_indexed: bool,
}

/// Just before the instruction `at`, `location` has a pointer that leads to what is accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) at: ElfAddress,
    pub(crate) location: PointerLocation,
    pub(crate) way: Way,
}

/// What leads from a pointer to an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Way {
    /// The first is that of the access. Each further one is that of the load which gave the pointer before it.
    displacements: [Displacement; MAX_LOADS + 1],
    loads: usize,
}

impl Way {
    /// Where each further pointer is loaded from, in order, and what is added to the last.
    pub(crate) fn steps(&self) -> (impl Iterator<Item = Displacement>, Displacement) {
        (self.displacements[1..=self.loads].iter().rev().copied(), self.displacements[0])
    }
}

impl Origin {
    fn displaced(mut self, offset: u64, is_indexed: bool) -> Self {
        let own = &mut self.way.displacements[self.way.loads];
        (own.offset, own.is_indexed) = (own.offset.wrapping_add(offset), own.is_indexed || is_indexed);
        self
    }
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
                        way: Way::default(),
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
            Some((64, Value::Load { address, bytes: 8, .. })) => self.loaded(index, &address, origin),
            Some((64, Value::PlusLoad(address))) => {
                let indexed = origin.displaced(0, true);
                [vec![indexed], self.loaded(index, &address, indexed)].concat()
            }
            _ => Vec::new(),
        }
    }

    /// Where the pointer of `origin` was, which instruction `index` loads from `address`.
    fn loaded(&self, index: usize, address: &Sum, origin: Origin) -> Vec<Origin> {
        let in_place = self.location_of(index, address).map(|location| Origin { location, ..origin });
        // Optimised code may use the frame pointer like any other register.
        let is_further = origin.way.loads < MAX_LOADS && address.base() != Some(self.stack_pointer());
        let way = Way { loads: origin.way.loads + 1, ..origin.way };
        let further = is_further.then(|| pointers(address, Origin { way, ..origin }));
        in_place.into_iter().chain(further.into_iter().flatten()).collect()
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
    let origin = origin.displaced(sum.constant, sum.terms().count() > 1);
    let whole = sum.terms().filter(|term| term.is_whole());
    whole.map(|term| Origin { location: PointerLocation::Register(term.register), ..origin }).collect()
}
