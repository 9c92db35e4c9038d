//! Sampling and counting on the running kernel.
//!
//! Each CPU has a large ring for samples and a small one for task records: mappings, forks, exits
//! and names. The events of all threads are redirected into these. The sample ring wakes its
//! reader when it is a quarter full. The task ring wakes it at once, so that the files of a
//! process that lives for milliseconds can be opened while it exists, and a flood of samples cannot
//! push out the records that give them their meaning.

mod attr;
mod births;
pub mod breakpoint;
mod counters;
mod drain;
mod gate;
mod holder;
pub mod probe;
mod ring;
mod sampler;
mod scope;
mod spe;
mod syscall;
mod tap;
mod trial;
mod watch;

pub use attr::{Capabilities, Sampling};
pub use counters::{Counters, Reading};
pub use drain::{Batch, Drain, now};
pub use gate::{Held, spawn_held};
pub use sampler::{Loss, RingError, Sampler};
pub use scope::Scope;
pub use syscall::with_unlimited_locked_memory;
pub use tap::{Tap, TapOptions, Tapped};
pub use watch::{Burst, Trap};
