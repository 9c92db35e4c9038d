//! The pass that samples what runs on a CPU, and with it where threads wait and where their time goes.

mod blocked;
mod client;
mod counters;
mod event_info;
mod machine_times;
mod multiplexing;
mod off_cpu;
mod own_counts;
mod pacing;
mod pass;
mod plan;
mod processes;
mod python;
mod samples;
mod segment_usage;
#[cfg(test)]
mod tests;
mod thread_times;
mod waits;

pub(crate) use event_info::{CounterRole, EventInfo};
pub(crate) use off_cpu::OffCpu;
pub use pass::CpuPass;
pub(crate) use plan::ChosenEvents;
pub use plan::{DEFAULT_FREQUENCY, Events, Options, Waits};
pub(crate) use processes::ProcessLives;
pub(crate) use samples::CpuSamples;
