//! DWARF expressions in unwind rules, as PLTs, realigned stacks and cryptographic assembly have them.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Value};

use super::rule::Registers;

const MAX_STEPS: u32 = 200;

/// Why an expression has no value.
#[derive(PartialEq, Eq)]
pub(super) enum Failure {
    /// It reads memory that was not copied.
    Memory,
    Other,
}

pub(super) fn evaluate(
    code: &[u8],
    initial: Option<u64>,
    registers: &Registers,
    read: impl Fn(u64) -> Option<u64>,
) -> Result<u64, Failure> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_STEPS);
    if let Some(initial) = initial {
        evaluation.set_initial_value(initial);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Failure::Other)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = u8::try_from(register.0).ok().and_then(|register| registers.get(register));
                evaluation.resume_with_register(Value::Generic(value.ok_or(Failure::Other)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let word = read(address).ok_or(Failure::Memory)?;
                evaluation.resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
            }
            _ => return Err(Failure::Other),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Failure::Other),
    }
}
