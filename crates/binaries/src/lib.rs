//! What program files can tell us: the names and lines of addresses, and how to unwind from them.
//!
//! This crate is internal to stallscope and has no stable API. Its rule is that a file is used
//! only once it is known to be the one that ran, and that every miss comes with its reason.

mod binary;
mod callable;
pub mod code;
mod dwarf;
mod elf;
mod exports;
pub mod find;
mod function;
mod go;
pub mod jit;
pub mod kernel;
mod lines;
mod open;
mod source_line;
pub mod unwind;
mod variables;

pub use binary::{Binary, Unnamed};
pub use callable::{CallEnd, Callable, whole_of};
pub use elf::contents::Stamp;
pub use function::FunctionSymbol;
pub use lines::Lines;
pub use source_line::{Declaration, SourceLine};
pub use stallscope_demangle::{Demangled, demangle};
pub use variables::{DataName, Variables};
