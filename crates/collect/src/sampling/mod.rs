//! Recording a running target.
//!
//! Four threads share the work, so that nothing slow stands between the kernel and its rings:
//!
//! ```text
//! rings -> drain -> unwind -> write <-> lines
//! ```
//!
//! `drain` only copies. `unwind` runs the pipeline. `write` looks up symbols and appends to the file
//! at every interval. `lines` reads DWARF at a low priority, within a budget. A fifth thread,
//! `time`, follows the kernel's account of each thread, and hands that straight to `write`.

pub(crate) mod attach;
mod births;
mod blocked;
mod detune;
mod drain;
mod error;
mod lines;
mod plan;
mod prepared;
mod session;
mod unwind;
mod world;
mod write;

use std::path::PathBuf;
use std::time::Duration;

use stallscope_types::Pid;

use crate::memory::{Choice, HotCode};
pub use error::SamplingError;
pub(crate) use lines::cpu_time;
pub use plan::Plan;
pub use prepared::Prepared;
pub(crate) use prepared::raise_descriptor_limit;
pub use session::{Progress, Session};

/// Samples for each second on a CPU, unless the user chooses.
pub const DEFAULT_FREQUENCY: u64 = 1000;
/// Holds a stack of 24 KiB, with room for a signal frame.
pub const DEFAULT_STACK_BYTES: u32 = 32 << 10;

/// Whom to record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// These processes, with their descendants.
    Processes(Vec<Pid>),
    /// The members of a cgroup.
    Cgroup(PathBuf),
    /// Every process.
    Everything,
    /// The program that the calling thread will launch.
    Launched,
}

impl Target {
    /// Whether its events are opened for whole CPUs, and not for threads.
    pub fn is_wide(&self) -> bool {
        matches!(self, Self::Everything | Self::Cgroup(_))
    }
}

/// What to sample.
#[derive(Clone, Debug, PartialEq)]
pub enum Events {
    /// Cycles with the core's top-down counters, or a timer where there is no PMU.
    Topdown,
    /// The same without those counters.
    Plain,
    /// A list in perf's syntax.
    Listed(String),
    /// Accesses to memory, with most care in the hot code.
    Memory(Choice, HotCode),
}

/// How to record.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whom.
    pub target: Target,
    /// What.
    pub events: Events,
    /// Whether to record the stacks in which threads are off their CPUs, too.
    pub off_cpu: bool,
    /// Whether to read lines and inlined functions.
    pub lines: bool,
    /// Samples for each second on a CPU.
    pub frequency: u64,
    /// How much of the stack each sample copies.
    pub stack_bytes: u32,
    /// The size of each CPU's ring, if the user chose one.
    pub ring_bytes: Option<usize>,
    /// How much of the memory that this user may lock its rings may take, from 0 to 1.
    pub locked_part: f64,
    /// The longest that a sample may wait to be written.
    pub interval: Duration,
}
