//! Limits on the size of an output.
//!
//! A recording keeps a caller's stack once for all of its callees, but most outputs spell out every stack. So a file of
//! less than a megabyte can stand for a billion frames. Such an output is refused before any of it is written.

use std::io;

use stallscope_analyze::size::Size;

use crate::text::number;

/// An output that is written as it is made may have this many frames, and [`FRAMES_PER_STACK`] for each of its stacks.
/// So a long recording alone never reaches the limit.
const FREE_FRAMES: u64 = 250_000_000;
pub(crate) const FRAMES_PER_STACK: u32 = 1000;
/// The most frames of an output that must be built in memory first.
pub(crate) const MAX_HELD_FRAMES: u64 = 50_000_000;

/// The refusal of an output with `count` of `what`. `fix` is a way out besides the filters, as an imperative clause.
pub(crate) fn check(count: u64, what: &str, limit: u64, fix: &str) -> io::Result<()> {
    if count <= limit {
        return Ok(());
    }
    let message = format!(
        "the output would have {} {what}, and the limit is {}; {fix}, or choose fewer samples with --thread, --from and --to",
        number(count),
        number(limit)
    );
    Err(io::Error::new(io::ErrorKind::FileTooLarge, message))
}

fn check_frames(size: Size, limit: u64, fix: &str) -> io::Result<()> {
    check(size.frames, &format!("frames in {} stacks", number(size.stacks)), limit, fix)
}

/// Checks an output that is written as it is made.
pub(crate) fn check_streamed(size: Size, fix: &str) -> io::Result<()> {
    check_frames(size, FREE_FRAMES.saturating_add(size.stacks.saturating_mul(FRAMES_PER_STACK.into())), fix)
}

/// Checks an output that is built in memory.
pub(crate) fn check_held(size: Size, fix: &str) -> io::Result<()> {
    check_frames(size, MAX_HELD_FRAMES, fix)
}

/// The fix for an output that spells out every stack.
pub(crate) const USE_A_TREE: &str = "use `report -t tree` or `report --html`, which keep each caller once";
