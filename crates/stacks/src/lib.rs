//! A captured stack in, an interned stack out, and the names of its frames.
//!
//! This crate is internal to stallscope and has no stable API. It does not know why a stack was wanted.
//!
//! [`Stacks`] follows every process's mappings through the kernel's records, so that each sample can be unwound at
//! once and its copy of the stack dropped. What comes out refers to code by module and offset. Naming that is a later
//! stage ([`naming`]), except in generated code, where a name depends on the moment. All that either needs from outside
//! comes through a [`Machine`]: the running one, or what a file says about another.

#![forbid(unsafe_code)]

mod ahead;
mod extent;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod files;
mod interner;
mod jit;
mod kernel;
mod live;
mod machine;
mod managed;
mod managed_names;
mod mapping;
mod name_source;
pub mod naming;
mod ranges;
mod stacks;
mod tasks;
#[cfg(test)]
mod tests;
mod walk;

pub use extent::{Extent, ExtentFinding};
pub use interner::{EndedSegment, Interned};
pub use live::LiveMachine;
pub use machine::{KernelSnapshot, Machine, Mapped, ProcessSnapshot};
pub use managed::RuntimeNews;
pub use ranges::Ranges;
pub use stacks::{DataMapping, InFile, Options, Stacks};
pub use stallscope_runtimes::GeneratedCode;
