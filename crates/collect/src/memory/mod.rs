//! The pass that collects accesses to memory: its sources, and what it looks at most closely.

mod accesses;
mod bursts;
mod earlier;
mod instructions;
mod pass;
mod placing;
mod regions;
mod roaming;
mod running_tasks;
mod source;
mod suspects;
#[cfg(test)]
mod tests;
mod variables;
mod watch_plan;

pub(crate) use accesses::AccessCollector;
pub(crate) use earlier::HotCode;
pub use pass::{DEFAULT_FREQUENCY, MemoryPass};
pub use source::DEFAULT_STACK_BYTES;
pub(crate) use source::{Choice, USUAL_LINE_SIZE};
