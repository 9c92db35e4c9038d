//! One function for each kind of untrusted input, which gives it to everything that would read it.
//!
//! None may panic, hang or take memory out of proportion, whatever the bytes. Each returns how much it
//! understood, so that a test can tell a seed which reaches the code from one that is turned away at the door.
//! `scripts/fuzz` runs them under libFuzzer, and `tests/seeds.rs` on the seeds and on mutations of those.

#![forbid(unsafe_code)]
#![allow(clippy::unwrap_used, reason = "a harness that cannot set itself up should stop the fuzzer")]

mod image;
mod names;
mod program;
mod recordings;
mod runtimes;
mod symbols;
mod text;
mod views;

use std::path::PathBuf;
use std::sync::Arc;

use stallscope_binaries::find::{Finder, Places};
use stallscope_host::Host;
use tempfile::TempDir;

pub use image::{Image, Pieces, StoppedThread};
pub use names::demangle;
pub use program::{module, unwind};
pub use recordings::{perf_data, rawdata, spe, unframe};
pub use runtimes::{hotspot, python, read_frames};
pub use symbols::{jitdump, kallsyms, perf_map};
pub use text::{events, fdinfo, tracepoint};

/// An input as the only file of a directory.
struct Saved {
    directory: TempDir,
    path: PathBuf,
}

impl Saved {
    fn new(name: &str, input: &[u8]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(name);
        std::fs::write(&path, input).unwrap();
        Self { directory, path }
    }

    /// A finder that was given this directory with `--symbols`, on a machine that has nothing else.
    fn finder(&self) -> Arc<Finder> {
        let places = Places { symbols: vec![self.directory.path().to_owned()], ..Places::default() };
        Finder::new(Host::at(self.directory.path()), places)
    }
}
