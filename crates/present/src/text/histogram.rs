//! The spread of durations, in full or in one line.

use std::io;

use stallscope_analyze::Bucket;

use super::grid::{Cell, Grid, Kind};
use super::{Page, brief, number};

const BAR_WIDTH: u64 = 40;

/// `count` as a part of `steps`, of which any count at all gets one.
fn scaled(count: u64, buckets: &[Bucket], steps: u64) -> usize {
    let most = buckets.iter().map(|bucket| bucket.count).fold(1, u64::max);
    (u128::from(count) * u128::from(steps)).div_ceil(most.into()) as usize
}

/// One character whose height is `share`, from 0 to 1.
pub(crate) fn spark(share: f64) -> char {
    ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((8.0 * share).ceil() as usize).min(8)]
}

pub(crate) fn sparkline(buckets: &[Bucket]) -> String {
    buckets.iter().map(|bucket| spark(scaled(bucket.count, buckets, 8) as f64 / 8.0)).collect()
}

impl Page<'_> {
    pub(crate) fn histogram(&mut self, what: &str, buckets: &[Bucket]) -> io::Result<()> {
        let mut grid =
            Grid::new([("From", Kind::Number), ("To", Kind::Number), (what, Kind::Number), ("", Kind::Name)]);
        for bucket in buckets {
            grid.row(
                [
                    brief(bucket.from),
                    brief(bucket.to),
                    number(bucket.count),
                    "█".repeat(scaled(bucket.count, buckets, BAR_WIDTH)),
                ]
                .map(Cell::from),
            );
        }
        grid.write(self)
    }
}
