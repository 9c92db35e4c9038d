//! Sampling a running target with stacks, for any pass that is its client.
//!
//! Four threads share the work, so that nothing slow stands between the kernel and its rings:
//!
//! ```text
//! rings -> drain -> unwind -> write -> lines
//! ```
//!
//! `drain` only copies. `unwind` follows the processes, and gives each record to the client. `write` looks up symbols and
//! writes at every interval. `lines` reads DWARF at a low priority, within a budget.

mod client;
mod detune;
mod drain;
mod family;
mod lines;
mod new_threads;
mod plan;
mod shared;
mod stream;
mod unwind;
mod write;

pub(crate) use client::{Chunks, Client, Flush, Live};
pub(crate) use family::Family;
pub use plan::Options;
pub(crate) use plan::Plan;
pub(crate) use shared::Shared;
pub(crate) use stream::SampleStream;
