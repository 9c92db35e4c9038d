//! Loading BPF programs.
//!
//! This crate is internal to stallscope and has no stable API. It is the only one that calls `bpf(2)`. A program that
//! is written in C is compiled ahead of time, and stays with the pass that it belongs to; that pass gives its bytes
//! to a [`Loader`], and attaches and reads it through the resulting [`Object`]. The headers in `include` are
//! shared by all of them: the set of the target's processes, the copy of a stack, and each thread's counts. [`sampler`]
//! puts those together for any perf event. The program behind uprobes is assembled at run time, in [`probe`].
//!
//! Nothing is pinned, so every program, map and link goes away with our descriptors, also after `kill -9`.

mod error;
mod memlock;
mod object;
pub mod probe;
mod relink;
pub mod sampler;
mod set_id;
mod syscall;
mod target;

pub use error::{BpfError, explain};
pub use object::{Loader, Object, possible_cpus};
pub use set_id::SetIdWatch;
pub use target::TargetSet;
