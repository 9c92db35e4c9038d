//! The kernel's perf_event interface and the perf.data format.
//!
//! This crate is internal to stallscope and has no stable API. Records come from the kernel's
//! rings ([`live`]) or from a file ([`mod@file`]), and one [`Decoder`] reads both, so that files
//! from other machines test the code that would run on those machines.

#![cfg_attr(not(feature = "file"), allow(dead_code, unused_imports))]

mod cursor;
mod decoder;
pub mod event;
#[cfg(feature = "file")]
pub mod file;
mod format;
mod generic_events;
pub mod live;
mod memory;
mod record;
mod record_header;
mod sample;
pub mod spe;
pub mod tracepoint;

pub use cursor::{ByteOrder, Malformed, Words};
pub use decoder::Decoder;
pub use format::{EventFormat, Rate};
pub use memory::MemoryAccess;
pub use record::{FileIdentity, Mmap, Record, Switch};
pub use record_header::{Mode, Task};
pub use sample::{CallChain, Counter, Sample, UserRegisters, UserStack};
