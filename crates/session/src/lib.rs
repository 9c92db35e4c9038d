//! Runs passes on a target, into one sink.
//!
//! This crate is internal to stallscope and has no stable API. It knows when a [`Pass`] runs, and never what that
//! measures. `record`, `top` and `serve` each run a [`Session`], and differ in the sink that they give it.

#![forbid(unsafe_code)]

mod console;
mod context;
mod interrupts;
mod launched;
mod limits;
mod pass;
mod session;
mod target;
#[cfg(test)]
mod tests;
mod wait;

pub use console::{Console, Level, Progress, length_in_words};
pub use context::Context;
pub use interrupts::{DeferredSuspension, Interrupts, survive_size_limit};
pub use launched::{Finished, Launched};
pub use limits::{keep_oom_score, raise_descriptor_limit};
pub use pass::{Earlier, Needs, Pass, SampleCounts, Schedule, Spawn, Status};
pub use session::{Options, Outcome, Session};
pub use target::{Target, TargetError, on_path};
pub use wait::{Ending, clocks, now, wait_for};
