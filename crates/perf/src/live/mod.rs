//! Sampling and counting on the running kernel.
//!
//! While recording, each CPU has a large ring for samples and a small one for task records: mappings, forks, exits
//! and names. The events of all threads are redirected into these. The sample ring wakes its
//! reader when it is a quarter full. The task ring wakes it at once, so that the files of a
//! process that lives for milliseconds can be opened while it exists, and a flood of samples cannot
//! push out the records that are needed to interpret them.

mod attr;
mod bpf_output;
pub mod breakpoint;
mod clock;
mod counters;
mod cpu_events;
mod drain;
mod event_set;
mod hit;
mod launch;
mod ring;
mod ring_set;
mod sampler;
mod scope;
mod spe;
mod syscall;
mod tap;
mod trial;
mod uprobe;
mod watch;

pub use attr::{Capabilities, Sampling, sampling_member_of};
pub use bpf_output::BpfOutput;
pub use clock::now;
pub use counters::{Counters, Reading};
pub use cpu_events::{CpuEvent, CpuEvents, CpuRing};
pub use drain::{Batch, Drain};
pub use hit::{ForkTimes, Hit, hit_ring_bytes};
pub use launch::{PausedChild, spawn_paused};
pub use ring_set::RingError;
pub use sampler::{Loss, Sampler};
pub use scope::Scope;
pub use tap::{Tap, TapOptions, Tapped};
pub use uprobe::Uprobe;
pub use watch::{Burst, Trap};
