//! Telling memory that keeps growing from memory that filled up once, or comes and goes.

use std::time::Duration;

/// The time is cut into so many intervals, and a last short one that is left out, since a program may tidy up in it.
pub(crate) const INTERVALS: usize = 8;
const TIDYING_PART: f64 = 0.04;
/// Growth that is seen for less than this may be a program's start.
const SHORTEST: Duration = Duration::from_millis(1500);
/// Each quarter must have this part of its fair share of the growth.
const LEAST_PART: f64 = 0.3;
/// A saw-tooth falls by more than this part of it in one interval.
const LARGEST_FALL: f64 = 0.1;
/// A step has this part of it.
const LEAST_STEP: f64 = 0.05;

/// By how much an amount of memory changed in each interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    changes: [f64; INTERVALS],
    length: Duration,
}

/// Steady growth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// In bytes.
    pub per_second: f64,
    /// The bytes over the whole time, at that rate.
    pub bytes: f64,
}

impl Trend {
    /// The interval that the moment `at` of so long a time is in.
    pub(crate) fn interval_of(at: Duration, length: Duration) -> Option<usize> {
        let place = at.div_duration_f64(length) / (1.0 - TIDYING_PART) * INTERVALS as f64;
        (place < INTERVALS as f64).then_some(place as usize)
    }

    pub(crate) fn of_changes(changes: [f64; INTERVALS], length: Duration) -> Self {
        Self { changes, length }
    }

    /// That of `readings`, which are in order of time. Each counts as the lowest from then on, so a spike changes nothing.
    pub(crate) fn of_readings(readings: impl DoubleEndedIterator<Item = (Duration, u64)> + Clone) -> Self {
        let Some(((start, _), (end, _))) = readings.clone().next().zip(readings.clone().next_back()) else {
            return Self::default();
        };
        let (length, mut changes) = (end.saturating_sub(start), [0.0; INTERVALS]);
        let placed = readings
            .filter_map(|(at, bytes)| Some((Self::interval_of(at.saturating_sub(start), length)?, bytes)));
        placed.rev().reduce(|(later, lowest), (interval, bytes)| {
            changes[later] += lowest.saturating_sub(bytes) as f64;
            (interval, lowest.min(bytes))
        });
        Self { changes, length }
    }

    /// The rise after the first quarter, which is left out as warming up.
    fn rise(&self) -> Option<Growth> {
        let bytes = self.changes[INTERVALS / 4..].iter().sum::<f64>() / (0.75 * (1.0 - TIDYING_PART));
        (self.length >= SHORTEST && bytes >= 1.0)
            .then(|| Growth { per_second: bytes / self.length.as_secs_f64(), bytes })
    }

    /// Its growth, if that went on to the end and came to at `least` so many bytes.
    pub fn growth(&self, least: f64) -> Option<Growth> {
        let later = &self.changes[INTERVALS / 4..];
        let grown = later.iter().sum::<f64>();
        let is_steady = later
            .chunks(INTERVALS / 4)
            .all(|quarter| quarter.iter().sum::<f64>() >= LEAST_PART * grown / 3.0)
            && later.iter().all(|change| *change >= -LARGEST_FALL * grown);
        self.rise().filter(|growth| is_steady && growth.bytes >= least)
    }

    /// Its growth, if it had several steps, as that of a vector has.
    pub(crate) fn growth_in_steps(&self) -> Option<Growth> {
        let steps = |growth: &Growth| {
            self.changes[1..].iter().filter(|change| **change > LEAST_STEP * growth.bytes).count()
        };
        self.rise().filter(|growth| steps(growth) > 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(seconds: u64, level: impl Fn(u64) -> u64 + Clone) -> Option<u64> {
        let readings = (0..=1000).map(move |step| (Duration::from_millis(step * seconds), level(step)));
        Trend::of_readings(readings)
            .growth(500.0)
            .map(|growth| (growth.per_second / 10.0).round() as u64 * 10)
    }

    #[test]
    fn only_growth_that_goes_on_counts() {
        assert_eq!(rate(10, |step| 7000 + step), Some(100));
        assert_eq!(rate(10, |step| if step > 990 { 0 } else { 50_000.min(1000 * step) + step }), Some(100));
        assert_eq!(rate(10, |step| step / 120 * 120), Some(100));
        assert_eq!(rate(10, |step| step * (1 + u64::from((590..610).contains(&step)))), Some(100), "a copy");
        assert_eq!(rate(1, |step| step), None, "too short");
        assert_eq!(rate(10, |step| step / 10), None, "too little");
        assert_eq!(rate(10, |step| 10 * step.min(600)), None, "a cache that has filled up");
        assert_eq!(rate(10, |step| 5000 * u64::from(step > 500)), None, "one step");
        assert_eq!(rate(10, |step| 10 * (step % 330)), None, "a collector's saw-tooth");
    }
}
