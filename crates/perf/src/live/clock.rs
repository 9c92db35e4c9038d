//! The clock of live records.

use rustix::time::{ClockId, clock_gettime};
use stallscope_types::Timestamp;

/// The current time on `CLOCK_MONOTONIC`, which every event that we open uses for its records.
pub fn now() -> Timestamp {
    let time = clock_gettime(ClockId::Monotonic);
    Timestamp(time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned())
}
