//! A folder of recordings that follow each other without end, and are bounded in time and in size.
//!
//! Each file is an ordinary recording with one segment of the pass that samples. Files are ordered by their numbers, and
//! never by their times, since the clock can be set. Within a file the offset between the monotonic clock and the time of
//! day is constant.
//!
//! ```text
//! Writer -> History -> files -> Catalog -> a Recording of one stretch, with one pass of each kind
//! ```

mod catalog;
mod file;
mod sink;

pub use catalog::Catalog;
pub use sink::{Clock, History, LONGEST_FILE, OpenError, Retention, Status};
