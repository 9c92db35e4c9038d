//! Adding up times that come from a file, and so can be anything.

use std::time::Duration;

/// A sum of durations that cannot panic.
pub trait SaturatingSum: Iterator<Item = Duration> + Sized {
    /// The sum, or else the longest duration that there is.
    fn saturating_sum(self) -> Duration {
        self.fold(Duration::ZERO, Duration::saturating_add)
    }
}

impl<Durations: Iterator<Item = Duration>> SaturatingSum for Durations {}
