#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod counters;
mod error;
mod sampler;
pub mod sched;
mod target;
mod tracepoint;

pub use counters::{Count, Counters};
pub use error::{Error, ErrorKind, Result};
pub use sampler::{Record, Sample, Sampler, SamplerBuilder};
pub use target::Target;
pub use tracepoint::{Bytes, Number, Tracepoint};
