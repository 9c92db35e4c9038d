//! Where the pointer behind an access came from, so that debug information can give its type.

use stallscope_types::ElfAddress;

use super::body::Body;
use super::instruction::{Flow, Register, Sum, Term, Value};

const REACH: usize = 24;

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
        let mut origins = Vec::new();
        address.inspect(|address| self.trace(index, address, (0, false), REACH, &mut origins));
        origins
    }

    /// Either whole register of a sum may be the pointer, and the other the index.
    fn trace(
        &self,
        mut index: usize,
        sum: &Sum,
        (offset, is_indexed): (u64, bool),
        mut reach: usize,
        out: &mut Vec<Origin>,
    ) {
        let (offset, is_indexed) = (offset.wrapping_add(sum.constant), is_indexed || sum.terms().count() > 1);
        let mut sought: Vec<Register> =
            sum.terms().filter(|term| term.is_whole()).map(|term| term.register).collect();
        let origin = |index: usize, holder| Origin {
            at: self.instructions[index].address,
            holder,
            offset,
            is_indexed,
        };
        while !sought.is_empty() && reach > 0 && out.len() < 4 * REACH {
            out.extend(sought.iter().map(|register| origin(index, Holder::Register(*register))));
            let [before] = self.predecessors(index)[..] else { return };
            (index, reach) = (before, reach - 1);
            if self.instructions[index].flow == Flow::Call {
                return;
            }
            sought.retain(|register| {
                let Some(assignment) = self.instructions[index].assignment(*register) else { return true };
                match assignment.value {
                    Value::Sum(sum) if assignment.bits == 64 => {
                        self.trace(index, &sum, (offset, is_indexed), reach, out)
                    }
                    Value::Load { address, bytes: 8, .. } => {
                        out.extend(self.holder(index, &address).map(|holder| origin(index, holder)))
                    }
                    _ => {}
                }
                false
            });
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
