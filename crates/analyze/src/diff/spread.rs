//! Whether the runs of one side differ from those of the other by more than runs differ among themselves.
//!
//! This is Student's t test with a pooled variance.

use std::f64::consts::FRAC_2_PI;

/// With fewer runs beyond one for each side, their spread says too little.
const MIN_DEGREES: usize = 2;

pub(super) fn is_known(runs: [usize; 2]) -> bool {
    runs[0] + runs[1] >= 2 + MIN_DEGREES
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The chance of means this far apart if nothing had changed. No spread counts as less than `least`.
pub(super) fn chance([before, after]: [&[f64]; 2], least: f64) -> f64 {
    let squares = |values: &[f64]| {
        let mean = mean(values);
        values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
    };
    let degrees = (before.len() + after.len()).saturating_sub(2).max(1);
    let deviation = ((squares(before) + squares(after)) / degrees as f64).sqrt().max(least);
    let error = deviation * (1.0 / before.len() as f64 + 1.0 / after.len() as f64).sqrt();
    both_tails((mean(after) - mean(before)).abs() / error, degrees)
}

/// The t distribution has a finite series for whole degrees of freedom (Abramowitz and Stegun, 26.7.3 and 26.7.4).
fn both_tails(t: f64, degrees: usize) -> f64 {
    let angle = (t / (degrees as f64).sqrt()).atan();
    let ((sine, cosine), parity) = (angle.sin_cos(), degrees % 2);
    let first = if parity == 0 { 1.0 } else { cosine };
    let terms = (parity..degrees.saturating_sub(1)).step_by(2).scan(first, |term, power| {
        Some(std::mem::replace(term, *term * cosine.powi(2) * (power + 1) as f64 / (power + 2) as f64))
    });
    let series = sine * terms.sum::<f64>();
    1.0 - if parity == 0 { series } else { FRAC_2_PI * (angle + series) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tails_agree_with_the_table() {
        for (t, degrees, tails) in
            [(12.706, 1, 0.05), (4.303, 2, 0.05), (4.032, 5, 0.01), (3.355, 8, 0.01), (2.042, 30, 0.05)]
        {
            assert!((both_tails(t, degrees) - tails).abs() < 1e-4, "{t} with {degrees} degrees");
        }
    }

    #[test]
    fn the_same_difference_counts_among_steady_runs_and_not_among_noisy_ones() {
        assert!(chance([&[99.0, 100.0, 101.0], &[109.0, 110.0, 111.0]], 0.0) < 0.001);
        assert!(chance([&[85.0, 100.0, 115.0], &[95.0, 110.0, 125.0]], 0.0) > 0.4);
        assert!(chance([&[1.0, 1.0], &[2.0, 2.0]], 1.0) > 0.4);
    }
}
