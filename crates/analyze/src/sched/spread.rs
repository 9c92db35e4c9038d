//! Percentiles and a histogram from the buckets of waits.

use std::collections::BTreeMap;
use std::time::Duration;

use stallscope_recording::{Waits, bucket_start};

use crate::{Bucket, Distribution};

const BUCKETS_IN_A_DOUBLING: u16 = 8;

#[derive(Default)]
pub(super) struct Spread {
    counts: BTreeMap<u16, u64>,
    longest: u64,
}

impl Spread {
    pub(super) fn add(&mut self, waits: &Waits) {
        self.longest = self.longest.max(waits.longest);
        waits.buckets.iter().filter(|(_, count)| *count > 0).for_each(|(bucket, count)| {
            super::grow(self.counts.entry((*bucket).into()).or_default(), *count)
        });
    }

    /// The middle of the bucket that holds the wait of that rank.
    fn percentile(&self, percent: u128) -> Option<Duration> {
        let rank =
            (self.counts.values().map(|count| u128::from(*count)).sum::<u128>() * percent).div_ceil(100);
        let mut below = 0;
        let (bucket, _) = self.counts.iter().find(|(_, count)| {
            below += u128::from(**count);
            below >= rank
        })?;
        Some(Duration::from_nanos(bucket_start(*bucket).midpoint(bucket_start(bucket + 1)).min(self.longest)))
    }

    pub(super) fn distribution(&self) -> Option<Distribution> {
        let [first, last] = [self.counts.first_key_value()?, self.counts.last_key_value()?]
            .map(|(bucket, _)| bucket / BUCKETS_IN_A_DOUBLING);
        let doubling = |number: u16| {
            let range = number * BUCKETS_IN_A_DOUBLING..(number + 1) * BUCKETS_IN_A_DOUBLING;
            let [from, to] =
                [range.start, range.end].map(|bucket| Duration::from_nanos(bucket_start(bucket)));
            Bucket {
                from,
                to,
                count: self.counts.range(range).fold(0, |sum, (_, count)| sum.saturating_add(*count)),
            }
        };
        Some(Distribution {
            p50: self.percentile(50)?,
            p90: self.percentile(90)?,
            p99: self.percentile(99)?,
            max: Duration::from_nanos(self.longest),
            buckets: (first..=last).map(doubling).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::bucket_of;

    use super::*;

    #[test]
    fn percentiles_are_within_a_sixteenth() {
        let mut spread = Spread::default();
        (1..=1000).map(|step| step * 10_000).for_each(|longest| {
            spread.add(&Waits { longest, buckets: vec![(bucket_of(longest), 1)], ..Waits::default() })
        });
        let found = spread.distribution().unwrap();
        for (found, exact) in [(found.p50, 5e6), (found.p99, 9.9e6), (found.max, 1e7)] {
            assert!((found.as_nanos() as f64 / exact - 1.0).abs() <= 1.0 / 16.0, "{found:?}");
        }
        assert_eq!(
            (found.buckets[0].from.as_nanos(), found.buckets.iter().map(|bucket| bucket.count).sum()),
            (8192, 1000)
        );
    }
}
