//! When to look at the target's threads from outside again.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// The mean number of polls in a second.
pub(super) const FREQUENCY: u64 = 200;
/// The mean pause between polls. It is varied, so as not to fall into step with the target's own timers.
const PAUSE: Duration = Duration::from_micros(1_000_000 / FREQUENCY);
/// With very many threads, a pause lasts at least so many times as long as a poll.
const PAUSE_PER_COST: u32 = 10;

/// When the next poll is due, after one that has just taken `cost` on a CPU.
pub(super) fn next_poll(cost: Duration) -> Instant {
    let jitter = 0.5 + (RandomState::new().hash_one(()) % 1000) as f64 / 1000.0;
    Instant::now() + PAUSE.max(cost.min(20 * PAUSE) * PAUSE_PER_COST).mul_f64(jitter)
}
