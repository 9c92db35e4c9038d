//! Rings of words in memory that a preloaded library shares with the recorder.
//!
//! This crate is internal to stallscope and has no stable API. A ring has one writer at a time and one reader, so a
//! program that is stopped or killed at any moment holds up nobody else. A writer never waits, and never allocates. The
//! reader trusts nothing that it reads, since the program can overwrite any of it.
#![cfg_attr(not(test), no_std)]

mod mapping;
mod rings;

pub use mapping::Mapping;
pub use rings::{RingWriter, Rings, Unread};
