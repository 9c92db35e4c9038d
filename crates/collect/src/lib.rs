//! The passes that measure a target, and the import of perf.data.
//!
//! This crate is internal to stallscope and has no stable API. Each of [`cpu`], [`memory`], [`heap`], [`trace`], [`sched`] and
//! [`gpu`] has a [pass](stallscope_session::Pass). The first three are clients of [`sampling`], which unwinds their
//! samples. perf.data goes through the same code as their live records. [`Loader`] opens whatever a user gives as a recording.

#![forbid(unsafe_code)]

mod attach;
pub mod cgroup_counts;
pub mod counting;
pub mod cpu;
pub mod doctor;
mod error;
pub mod events;
mod gaps;
pub mod gpu;
pub mod heap;
mod image;
mod import;
mod load;
pub mod memory;
mod preload;
pub mod sampling;
pub mod sched;
mod target_set;
pub mod trace;
mod usage;
mod worker;

pub use error::MeasureError;
pub use load::{LoadError, Loader, is_recording, open_history};
pub use stallscope_stacks::naming::Depth;
