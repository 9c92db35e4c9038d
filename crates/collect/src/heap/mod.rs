//! The pass that samples allocations.
//!
//! ```text
//! a command with the heap layer ----\
//!                                    sampling -> client -> Heap
//! allocators -> probes, in a process/
//! ```
//!
//! The recorder keeps nothing for a block. It writes what it hears of, and the analysis pairs each start with its end.

mod allocators;
mod client;
mod pass;
mod probes;
mod unseen;

pub use pass::{DEFAULT_BUDGET, HeapPass, Options};
