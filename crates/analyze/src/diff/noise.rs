//! Whether a change in a share or in a cost is more than sampling noise.
//!
//! Each function's two sides get a likelihood-ratio test. With hundreds of functions some would
//! pass by luck, so the allowed chance of any false alarm is divided among them (Bonferroni),
//! leaving out those with too few samples ever to pass (Tarone).

/// The chance that two runs of one program show any change at all.
const FALSE_ALARM_CHANCE: f64 = 0.01;
/// With fewer samples on both sides together, no split between them is unlikely enough.
const MIN_SAMPLES: f64 = BURST + 4.0;

/// Samples are not quite independent: a storm of interrupts or a neighbour puts a few in a row into
/// one function. So many samples of each difference are put down to that.
const BURST: f64 = 8.0;

/// Marks the significant among `shares`, which are pairs of before and after. `sizes` are the
/// numbers of independent samples behind them.
pub(super) fn significant(shares: &[(f64, f64)], sizes: (f64, f64)) -> Vec<bool> {
    let has_samples = |(before, after): (f64, f64)| is_testable(before * sizes.0 + after * sizes.1);
    let allowed = allowed_chance(shares.iter().filter(|pair| has_samples(**pair)).count());
    shares
        .iter()
        .map(|pair| has_samples(*pair) && chance(without_burst(*pair, sizes), sizes) < allowed)
        .collect()
}

/// Whether a function with so many samples on both sides together can ever pass.
pub(super) fn is_testable(samples: f64) -> bool {
    samples >= MIN_SAMPLES
}

/// The chance below which one of so many `tests` passes.
pub(super) fn allowed_chance(tests: usize) -> f64 {
    FALSE_ALARM_CHANCE / tests as f64
}

/// The chance of `costs` this far apart if nothing had changed. Each side's are the sum of samples that
/// cost `sample_costs`, and that come by chance.
pub(super) fn rate_chance(costs: [f64; 2], sample_costs: [f64; 2]) -> f64 {
    let sizes = (1.0 / sample_costs[0], 1.0 / sample_costs[1]);
    let (before, after) = without_burst((costs[0], costs[1]), sizes);
    let pooled = (before * sizes.0 + after * sizes.1) / (sizes.0 + sizes.1);
    tail(sizes.0 * term(before, pooled) + sizes.1 * term(after, pooled))
}

fn term(seen: f64, expected: f64) -> f64 {
    if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 }
}

/// Twice the logarithm of a likelihood ratio follows the chi-squared distribution with one degree of freedom.
fn tail(log_ratio: f64) -> f64 {
    libm::erfc(log_ratio.max(0.0).sqrt())
}

fn without_burst((before, after): (f64, f64), sizes: (f64, f64)) -> (f64, f64) {
    if after > before {
        (before, before.max(after - BURST / sizes.1))
    } else {
        (after.max(before - BURST / sizes.0), after)
    }
}

/// The chance of shares this far apart if nothing had changed.
fn chance((before, after): (f64, f64), sizes: (f64, f64)) -> f64 {
    let pooled = (before * sizes.0 + after * sizes.1) / (sizes.0 + sizes.1);
    let divergence = |share: f64| term(share, pooled) + term(1.0 - share, 1.0 - pooled);
    tail(sizes.0 * divergence(before) + sizes.1 * divergence(after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_agrees_with_the_normal_approximation_for_large_counts() {
        // These differ by 1.96 standard errors.
        assert!((chance((0.5 - 0.00693, 0.5 + 0.00693), (10_000.0, 10_000.0)) - 0.05).abs() < 0.001);
    }

    #[test]
    fn costs_are_compared_by_the_samples_behind_them() {
        // 10,000 samples against 10,287 differ by 1.96 standard errors beyond the burst.
        assert!((rate_chance([10_000.0, 10_287.0], [1.0, 1.0]) - 0.05).abs() < 0.002);
        assert!(rate_chance([10_000.0, 10_000.0], [1.0, 0.25]) > 0.99);
    }

    #[test]
    fn a_short_burst_is_no_change() {
        let marks = |samples: f64| significant(&[(0.0, samples / 2000.0)], (2000.0, 2000.0))[0];
        assert_eq!([marks(12.0), marks(20.0)], [false, true]);
    }

    #[test]
    fn more_functions_need_more_evidence() {
        let (change, sizes) = ((0.30, 0.32), (10_000.0, 10_000.0));
        assert_eq!(significant(&[change], sizes), [true]);
        assert!(!significant(&[vec![change], vec![(0.005, 0.005); 100]].concat(), sizes)[0]);
        assert!(significant(&[vec![change], vec![(0.0001, 0.0); 100]].concat(), sizes)[0]);
    }
}
