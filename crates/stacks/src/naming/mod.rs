//! Giving frames their names.
//!
//! A symbol is cheap, and every frame gets one, or the reason why not. Lines and inlined functions
//! can cost seconds, so they are a separate step that its callers pace.

mod batch;
mod code;
mod lines;
mod namer;
mod refine;

pub use code::{HotFunctions, add_code};
pub use lines::{CodeRequest, LineReader, LineRequest, all_lines};
pub use namer::Namer;
pub use refine::{Depth, refine};
