//! Turns each source of data into a recording.
//!
//! This crate is internal to stallscope and has no stable API. Live [`sampling`] and perf.data
//! both feed one pipeline, which tracks processes, unwinds stacks and interns them. Naming follows
//! as a stage of its own. [`Loader`] opens whatever a user gives as a recording.

#![forbid(unsafe_code)]

pub mod cgroup_counts;
pub mod counting;
pub mod doctor;
pub mod events;
pub mod gpu;
pub mod live;
mod load;
pub mod memory;
mod naming;
mod perf_data;
mod pipeline;
pub mod sampling;
pub mod sched;
mod setup;
mod side_pass;
mod time;
pub mod trace;
mod usage;

pub use load::{LoadError, Loader, is_recording};
pub use naming::Depth;
pub use side_pass::SidePass;
