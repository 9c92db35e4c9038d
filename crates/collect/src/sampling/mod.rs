//! Sampling a running target with stacks, for any pass that is its client.
//!
//! Four threads share the work, so that nothing slow stands between the kernel and its rings:
//!
//! ```text
//! rings -> drain -> unwind -> write -> lines
//! ```
//!
//! `drain` only copies. `unwind` follows the processes, and gives each record to the client; when it has fallen behind, it
//! first has the samples unwound on several threads. `write` looks up symbols and writes at every interval. `lines` reads
//! DWARF at a low priority, within a budget.
//!
//! Samples come from perf's rings, from the BPF program of `per_cpu`, or from the `heap_layer`.
//! Records of mappings and tasks always come from perf.

mod client;
mod cost;
mod detune;
mod drain;
mod family;
mod heap_layer;
mod lines;
mod membership;
mod new_threads;
mod open;
mod per_cpu;
mod plan;
mod shared;
mod stream;
mod unwind;
mod write;

pub(crate) use client::{Chunks, Client, Flush, Live};
pub(crate) use cost::{InheritedEvents, count_threads};
pub(crate) use family::Family;
pub(crate) use heap_layer::LayerReader;
pub(crate) use open::try_bpf;
pub(crate) use per_cpu::unfit;
pub use plan::Options;
pub(crate) use plan::Plan;
pub(crate) use shared::Shared;
pub use stallscope_bpf::sampler::MAX_STACK_BYTES;
pub(crate) use stream::SampleStream;
