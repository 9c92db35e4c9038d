//! Making up for the time in which an event was off the counters.
//!
//! When more groups want the PMU than fit, the kernel rotates them, and a group's samples stand only for the time
//! in which it ran. Each descriptor says for how long it has been enabled and for how long it has run. A thread has
//! one for each CPU and each group that samples the event. All of those are enabled whenever the thread runs, and
//! if nothing competes, exactly one of them runs. So the factor is that time over the sum of theirs.

use rustc_hash::FxHashMap;
use stallscope_perf::Sample;
use stallscope_recording::EventId;
use stallscope_types::{Cpu, Tid, Timestamp};

/// How much of the past counts at each sample. Groups are rotated every few samples, so this spans several rounds.
const MEMORY: f64 = 63.0 / 64.0;
/// Each descriptor has run on for part of a period since its last sample, which alone gives a factor near one.
const NOTABLE_FACTOR: f64 = 1.05;

/// Whose time the descriptors of an event share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sharer {
    Thread(Tid),
    Cpu(Option<Cpu>),
}

#[derive(Default)]
struct Times {
    enabled: u64,
    last_sample: Option<Timestamp>,
    running: FxHashMap<Option<u64>, u64>,
    /// The recent growth of each.
    recent: (f64, f64),
}

impl Times {
    fn factor(&mut self, descriptor: Option<u64>, (enabled, running): (u64, u64), time: Timestamp) -> f64 {
        let ran = running.saturating_sub(self.running.insert(descriptor, running).unwrap_or(0));
        let passed = self.last_sample.replace(time).map_or(u64::MAX, |last| time.0.saturating_sub(last.0));
        // The time starts from zero again when a new thread takes over an old one's number.
        let waited =
            enabled.checked_sub(std::mem::replace(&mut self.enabled, enabled)).unwrap_or(ran).min(passed);
        self.recent = (MEMORY * self.recent.0 + waited as f64, MEMORY * self.recent.1 + ran as f64);
        Some(self.recent.0 / self.recent.1)
            .filter(|factor| factor.is_finite() && *factor > NOTABLE_FACTOR)
            .unwrap_or(1.0)
    }
}

#[derive(Default)]
pub(super) struct Multiplexing(FxHashMap<Sharer, FxHashMap<EventId, Times>>);

impl Multiplexing {
    /// What the counts of `sample` must be multiplied by.
    pub(super) fn factor(&mut self, sample: &Sample<'_>, event: EventId, follows_threads: bool) -> f64 {
        let Some(times) = sample.times else { return 1.0 };
        let sharer = if follows_threads { Sharer::Thread(sample.task.tid) } else { Sharer::Cpu(sample.cpu) };
        self.0.entry(sharer).or_default().entry(event).or_default().factor(sample.id, times, sample.time)
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        self.0.remove(&Sharer::Thread(tid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The scaled time of a thread that runs for 1,000 periods, in turns of four, for these descriptors or for none.
    fn scaled_time(turns: &[Option<u64>]) -> f64 {
        let (mut times, mut running) = (Times::default(), [0; 2]);
        let sampled =
            (0..1000).filter_map(|period| Some((period as u64 + 1, turns[period / 4 % turns.len()]?)));
        let factor = |(enabled, id): (u64, u64)| {
            running[id as usize] += 1;
            times.factor(Some(id), (enabled, running[id as usize]), Timestamp(enabled))
        };
        sampled.map(factor).sum()
    }

    #[test]
    fn the_factor_holds_across_descriptors_that_start_from_zero() {
        let mut times = Times::default();
        let factors = (1..=200u64).map(|sample| {
            let ran = (sample - 1) % 100 + 1;
            times.factor(Some((sample - 1) / 100), (2 * ran, ran), Timestamp(2 * sample))
        });
        assert!(factors.into_iter().all(|factor| (factor - 2.0).abs() < 0.05));
    }

    #[test]
    fn groups_that_take_turns_with_each_other_are_whole_and_turns_of_others_are_made_up_for() {
        assert_eq!(scaled_time(&[Some(0), Some(1)]), 1000.0);
        for turns in [&[Some(0), None][..], &[None, Some(0), None, Some(1), None]] {
            assert!((scaled_time(turns) - 1000.0).abs() < 30.0, "{}", scaled_time(turns));
        }
    }
}
