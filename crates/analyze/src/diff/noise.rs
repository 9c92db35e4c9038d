//! Whether a change in a share is more than chance.
//!
//! Each function's two shares get a likelihood-ratio test. With hundreds of functions some would
//! pass by luck, so the allowed chance of any false alarm is divided among them (Bonferroni),
//! leaving out those with too few samples ever to pass (Tarone).

/// The chance that two runs of one program show any change at all.
const FALSE_ALARM_CHANCE: f64 = 0.01;
/// With fewer samples on both sides together, no split between them is unlikely enough.
const FEWEST_SAMPLES: f64 = BURST + 4.0;

/// Samples are not quite independent: a storm of interrupts or a neighbour puts a few in a row into
/// one function. So many samples of each difference are put down to that.
const BURST: f64 = 8.0;

/// Marks the significant among `shares`, which are pairs of before and after. `sizes` are the
/// numbers of independent samples behind them.
pub(super) fn significant(shares: &[(f64, f64)], sizes: (f64, f64)) -> Vec<bool> {
    let is_testable = |(before, after): (f64, f64)| before * sizes.0 + after * sizes.1 >= FEWEST_SAMPLES;
    let tests = shares.iter().filter(|pair| is_testable(**pair)).count() as f64;
    shares
        .iter()
        .map(|pair| {
            is_testable(*pair) && chance(without_burst(*pair, sizes), sizes) < FALSE_ALARM_CHANCE / tests
        })
        .collect()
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
    let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
    let divergence = |share: f64| term(share, pooled) + term(1.0 - share, 1.0 - pooled);
    // Twice this follows the chi-squared distribution with one degree of freedom.
    let log_ratio = sizes.0 * divergence(before) + sizes.1 * divergence(after);
    libm::erfc(log_ratio.max(0.0).sqrt())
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
