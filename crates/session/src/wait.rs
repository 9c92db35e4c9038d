//! The loop in which every measurement waits for its end.

use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use stallscope_recording::ClockOffset;
use stallscope_types::Timestamp;

/// Why a measurement ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It lasted as long as it should, which may be as long as a command that is not the target.
    TimeUp,
    /// The target is gone.
    TargetExited,
    /// The user would not wait.
    Interrupted,
    /// A pass can measure no more, or the sink takes nothing more.
    Failed,
}

/// Calls `check` at once and then every `tick`, until it gives something or `timeout` has passed since `started`.
pub fn wait_for<T>(
    started: Instant,
    timeout: Option<Duration>,
    tick: Duration,
    mut check: impl FnMut() -> Option<T>,
) -> Option<T> {
    loop {
        let left = timeout.map_or(tick, |timeout| timeout.saturating_sub(started.elapsed()));
        match check() {
            None if !left.is_zero() => std::thread::sleep(left.min(tick)),
            found => return found,
        }
    }
}

/// The present moment on the clock of all passes.
pub fn now() -> Timestamp {
    Timestamp(Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64)
}

/// The same, and the offset from that clock to the time of day.
pub fn clocks() -> (Timestamp, ClockOffset) {
    let read = |_| {
        let (before, day) =
            (now(), SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        (
            now().since(before),
            before,
            ClockOffset((day.as_nanos() as u64).wrapping_sub(before.0).cast_signed()),
        )
    };
    // Being preempted between the two readings would look like a step of the clock.
    let [first, second] = [0, 1].map(read);
    let (_, time, offset) = if first.0 <= second.0 { first } else { second };
    (time, offset)
}
