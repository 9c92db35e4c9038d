//! The numbers and reasons that every layer of stallscope speaks of.
//!
//! This crate is internal to stallscope and has no stable API. Its enums are written to
//! recordings by position, so new variants go at the end.

#![forbid(unsafe_code)]

mod address;
mod build_id;
mod cgroup;
mod check;
mod duration;
mod memory;
mod reason;
mod runtime;
mod stack;
mod task;
mod trace;

pub use address::{Address, Arch, ElfAddress, FileOffset, KernelText, Segment};
pub use build_id::BuildId;
pub use cgroup::{CgroupPath, KubernetesNames};
pub use check::Check;
pub use duration::brief;
pub use memory::{Direction, Supplier, UnresolvedReason};
pub use reason::{Attempt, CutReason, LONGEST_WALK, Miss, MissReason, USUAL_CHAIN_LIMIT};
pub use runtime::{Language, PRELOADED_PREFIX, Runtime, SUBINTERPRETER, WITHOUT_GIL};
pub use stack::{StackRun, TopSource};
pub use task::{Cpu, Owner, Pid, Tid, Timestamp};
pub use trace::{ProbeMethod, Role};
