//! The pass that collects accesses to memory: its sources, and what it looks at most closely.

mod bursts;
mod earlier;
mod placing;
mod source;
mod suspects;

pub(crate) use bursts::Bursts;
pub(crate) use earlier::on_path;
pub use earlier::{Foreign, HotCode, check_same_target};
pub(crate) use placing::Placing;
pub use source::Choice;
pub(crate) use suspects::Suspects;

/// Samples for each second on a CPU, unless the user chooses.
pub const DEFAULT_FREQUENCY: u64 = 2000;
/// Only the nearest callers of an access matter.
pub const STACK_BYTES: u32 = 4 << 10;
/// For a machine that does not say.
pub(crate) const USUAL_LINE_SIZE: u32 = 64;
