//! Machine code, decoded one whole function at a time.
//!
//! Both instruction sets are reduced to one small form: where control goes, which memory is
//! touched, and what becomes of the general registers. Whatever does not fit that form is unknown,
//! and never approximated.

mod aarch64;
mod body;
mod instruction;
mod origin;
mod probes;
mod replay;
#[cfg(test)]
mod tests;
mod x86_64;

pub use body::{Body, CodeError};
pub use instruction::{Flow, Instruction, Operand};
pub(crate) use origin::{Displacement, Origin, PointerLocation};
pub(crate) use probes::{FunctionLookup, plan};
pub use probes::{Probe, Unprobeable};
pub use replay::{Found, Moment, Window};
