//! What the tests share.

#[macro_use]
pub(crate) mod needs;
mod container;
pub(crate) mod graphics;
mod lab;
pub(crate) mod perf_file;
mod report;
mod schedule;
pub(crate) mod server;
pub(crate) mod spe_file;
mod steal;
mod workloads;

pub(crate) use container::Container;
pub(crate) use lab::{AS_NOBODY, FOREVER, Lab, Running, free_port, state_of, wait_until};
pub(crate) use needs::tell;
pub(crate) use report::{Report, assert_near};
pub(crate) use steal::repeat_after_steal;

/// The top of the repository.
pub(crate) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
