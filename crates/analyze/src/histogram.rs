//! How a set of durations is spread.

use std::time::Duration;

/// The durations from one power of two of nanoseconds up to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// The shortest that it holds.
    pub from: Duration,
    /// The shortest that the next holds.
    pub to: Duration,
    /// How many it holds.
    pub count: u64,
}

/// The spread of one or more durations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Distribution {
    /// The median.
    pub p50: Duration,
    /// What 90% of them do not exceed.
    pub p90: Duration,
    /// What 99% of them do not exceed.
    pub p99: Duration,
    /// The longest.
    pub max: Duration,
    /// Every bucket from the shortest's to the longest's.
    pub buckets: Vec<Bucket>,
}

impl Distribution {
    /// Each percentile is one of `nanoseconds`, and not an estimate.
    pub(crate) fn of(mut nanoseconds: Vec<u64>) -> Option<Self> {
        nanoseconds.sort_unstable();
        let (least, most) = (*nanoseconds.first()?, *nanoseconds.last()?);
        let percentile = |percent: usize| {
            Duration::from_nanos(nanoseconds[(nanoseconds.len() * percent).div_ceil(100) - 1])
        };
        let bits = |value: u64| u64::BITS - value.leading_zeros();
        let below = |limit: u32| nanoseconds.partition_point(|value| bits(*value) < limit) as u64;
        let bound = |bits: u32| Duration::from_nanos(u64::try_from((1u128 << bits) / 2).unwrap_or(u64::MAX));
        let buckets = (bits(least)..=bits(most)).map(|bits| Bucket {
            from: bound(bits),
            to: bound(bits + 1),
            count: below(bits + 1) - below(bits),
        });
        Some(Self {
            p50: percentile(50),
            p90: percentile(90),
            p99: percentile(99),
            max: Duration::from_nanos(most),
            buckets: buckets.collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_rank_and_buckets_by_powers_of_two() {
        let spread = Distribution::of((1..=200).rev().collect()).unwrap();
        assert_eq!([spread.p50, spread.p99, spread.max].map(|time| time.as_nanos()), [100, 198, 200]);
        let buckets = |values: &[u64]| -> Vec<_> {
            Distribution::of(values.to_vec())
                .unwrap()
                .buckets
                .iter()
                .map(|bucket| (bucket.from.as_nanos(), bucket.to.as_nanos(), bucket.count))
                .collect()
        };
        assert_eq!(buckets(&[0, 4, 7]), [(0, 1, 1), (1, 2, 0), (2, 4, 0), (4, 8, 2)]);
        assert_eq!(buckets(&[u64::MAX]), [(1 << 63, u64::MAX.into(), 1)]);
        assert_eq!(Distribution::of(Vec::new()), None);
    }
}
