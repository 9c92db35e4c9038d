//! How many bytes lie between two samples.
//!
//! No fixed interval suits both a program that allocates a megabyte and one that allocates ten gigabytes in each second. So
//! each sample adds a cost, in time, to a debt that all processes share and that the clock pays off. While the debt is
//! small every block is sampled, and beyond that the interval doubles with each further step of it. The rate of samples
//! thus settles at one per cost. A sample's chance depends only on what came before it, so estimates stay unbiased.

/// So much debt, in nanoseconds, is free.
const FREE_DEBT: u64 = 400_000_000;
const DEBT_PER_DOUBLING: u64 = 200_000_000;
const SHORTEST_INTERVAL: u64 = 256;
const LONGEST_DOUBLING: u64 = 32;
/// A process follows so many blocks at any interval, and so many more for each doubling.
const FREE_BLOCKS: u64 = 16_384;
const BLOCKS_PER_DOUBLING: u64 = 2048;

/// Samples cost this many nanoseconds up to a fine interval. At coarser ones they say more and cost less, down to an eighth.
const USUAL_COST: u64 = 400_000;
const FINE_INTERVAL: u64 = 32 << 10;
const LARGEST_DISCOUNT: u64 = 8;
/// The cost is paid once more for each so many bytes of stack. It rises with the square of the rings that the reader has left full.
const STACK_BYTES_PER_COST: u64 = 8 << 10;
const SQUARED_RINGS_PER_COST: u64 = 5;
const LOSS_COST: u64 = DEBT_PER_DOUBLING / 4;

/// The mean bytes until the next sample, in a process that follows so many `blocks`. Zero stands for every block.
pub fn interval(debt: u64, blocks: u64) -> u64 {
    let by_debt = debt.checked_sub(FREE_DEBT).map(|excess| excess / DEBT_PER_DOUBLING);
    let by_blocks = blocks.checked_sub(FREE_BLOCKS).map(|excess| excess / BLOCKS_PER_DOUBLING);
    by_debt.max(by_blocks).map_or(0, |doublings| SHORTEST_INTERVAL << doublings.min(LONGEST_DOUBLING))
}

/// The cost of a sample that went into the ring with the index `ring`, or was lost.
pub(crate) fn cost(interval: u64, stack_bytes: usize, ring: Option<usize>) -> u64 {
    let usual = USUAL_COST / (interval / FINE_INTERVAL).clamp(1, LARGEST_DISCOUNT);
    ring.map_or(LOSS_COST, |ring| {
        usual
            * (1 + stack_bytes as u64 / STACK_BYTES_PER_COST)
            * (1 + (ring * ring) as u64 / SQUARED_RINGS_PER_COST)
    })
}

/// The bytes until the next sample, from an exponential distribution. `random` has 64 random bits.
pub fn draw(interval: u64, random: u64) -> u64 {
    let bits = ((random >> 11) as f64 + 1.0).to_bits();
    let (exponent, mantissa) = ((bits >> 52) as f64 - 1023.0, f64::from_bits(bits << 12 >> 12 | 1023 << 52));
    // The layer has no library of mathematics. This is the series of ln(m) = 2 artanh((m - 1) / (m + 1)).
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..12).rev().fold(0.0, |sum, term| sum * ratio * ratio + 1.0 / f64::from(2 * term + 1));
    (((53.0 - exponent) * core::f64::consts::LN_2 - 2.0 * ratio * series) * interval as f64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draw_is_the_logarithm_of_its_random_number() {
        for random in [0, 1 << 20, 0x1234_5678_9abc_def0, u64::MAX / 2, u64::MAX - (1 << 30), u64::MAX] {
            let exact = -(((random >> 11) as f64 + 1.0) / (1u64 << 53) as f64).ln() * 1e9;
            assert!((draw(1_000_000_000, random) as f64 - exact).abs() < 1.5, "{random}");
        }
    }

    #[test]
    fn the_rate_of_samples_settles_whatever_the_rate_of_bytes() {
        for (bytes_per_second, expected) in [(1e7, 2500.0), (1e10, 20_000.0), (1e12, 20_000.0)] {
            let (mut now, mut paid_until, mut late_samples) = (0u64, 0u64, 0.0);
            while now < 30_000_000_000 {
                let interval = interval(paid_until.saturating_sub(now), 0);
                now += (interval.max(100) as f64 / bytes_per_second * 1e9) as u64;
                paid_until = paid_until.max(now) + cost(interval, 1000, Some(0));
                late_samples += f64::from(now >= 20_000_000_000);
            }
            assert!(
                (late_samples / 10.0 / expected - 1.0_f64).abs() < 0.05,
                "{bytes_per_second} {late_samples}"
            );
        }
    }
}
