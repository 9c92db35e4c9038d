//! Choosing a sampling rate that does not lock onto a periodic program.
//!
//! A timer that fires at the rate of a program's loop, or at a simple fraction of it, finds the same few points of
//! the loop every time. The kernel cannot vary the period of an event that threads inherit, so the rate is moved
//! slightly instead, and the samples sweep through the loop. For a rate `r` and a loop `l`, with `r / l` near
//! `p / q`, a share is off by about `1 / (4 q |q l - p r| t)` after `t` seconds.
//!
//! No one rate suits every loop. It is kept far from those that programs commonly have and from the one that was
//! asked for, and among the rates that are, it is drawn anew for each recording.

use std::hash::{BuildHasher, RandomState};

/// The most by which the rate differs from the one that was asked for.
const LARGEST_SHIFT: f64 = 0.0125;
const STEPS: i32 = 100;
/// Loops run at these rates times a power of ten, or at a power of two.
const ROUND: [f64; 15] = [1.0, 1.2, 1.25, 1.44, 1.5, 2.0, 2.4, 2.5, 3.0, 4.0, 5.0, 6.0, 7.5, 8.0, 9.0];
/// Samples at more points of a loop than this give shares within a few points however they fall.
const MAX_POINTS: u32 = 12;
/// A rate is good enough with this part of the best one's distance.
const GOOD_ENOUGH: f64 = 0.7;

/// How fast samples at `rate` sweep through a loop of `hertz`, where that is slowest.
fn distance(rate: f64, hertz: f64) -> f64 {
    let beat =
        |points: f64| points * (points * hertz - (points * hertz / rate).round().max(1.0) * rate).abs();
    (1..=MAX_POINTS).map(|points| beat(points.into())).fold(f64::INFINITY, f64::min)
}

/// The rates near `asked` and up to `limit` that are furthest from common loops.
fn good_rates(asked: f64, limit: f64) -> Vec<f64> {
    let round = (0..5).flat_map(|power| ROUND.map(|digits| digits * 10f64.powi(power)));
    let loops: Vec<f64> = round.chain((4..14).map(|power| 2f64.powi(power))).chain([asked]).collect();
    let rates =
        (-STEPS..=STEPS).map(|step| asked * (1.0 + LARGEST_SHIFT * f64::from(step) / f64::from(STEPS)));
    let nearest = |rate: f64| loops.iter().map(|hertz| distance(rate, *hertz)).fold(f64::INFINITY, f64::min);
    let judged: Vec<(f64, f64)> =
        rates.filter(|rate| *rate <= limit).map(|rate| (rate, nearest(rate))).collect();
    let best = judged.iter().map(|(_, distance)| *distance).fold(0.0, f64::max);
    judged.into_iter().filter(|(_, distance)| *distance >= GOOD_ENOUGH * best).map(|(rate, _)| rate).collect()
}

/// The rate to sample at when the user asks for `hertz`, and the kernel allows `limit`.
pub(super) fn detuned(hertz: u64, limit: u64) -> f64 {
    let rates = good_rates(hertz as f64, limit as f64);
    rates.get(RandomState::new().hash_one(()) as usize % rates.len().max(1)).copied().unwrap_or(hertz as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest error in the share of a step that takes 30% of a loop, over 2 s from any of 20 phases.
    fn worst_error(rate: f64, hertz: f64) -> f64 {
        let samples = (2.0 * rate) as u32;
        let error = |phase: f64| {
            let hits = (0..samples).filter(|index| (phase + f64::from(*index) * hertz / rate).fract() < 0.3);
            (hits.count() as f64 / f64::from(samples) - 0.3).abs()
        };
        (0..20).map(|phase| error(f64::from(phase) / 20.0)).fold(0.0, f64::max)
    }

    #[test]
    fn every_rate_that_may_be_drawn_gives_common_loops_their_share() {
        assert!(worst_error(1000.0, 1000.0) > 0.5);
        for asked in [997.0, 1000.0, 2000.0, 4000.0] {
            for rate in good_rates(asked, f64::INFINITY) {
                assert!((rate / asked - 1.0).abs() < 0.013);
                for hertz in
                    [60.0, 100.0, 250.0, 500.0, 750.0, 1000.0, 1024.0, 2000.0, 4000.0, 10_000.0, asked]
                {
                    assert!(worst_error(rate, hertz) < 0.025, "a loop of {hertz} Hz at {rate} Hz");
                }
            }
        }
    }

    #[test]
    fn a_rate_beside_a_round_one_is_not_moved_onto_it_and_none_passes_the_limit() {
        assert!(good_rates(99.0, f64::INFINITY).iter().all(|rate| *rate < 98.5));
        assert!(good_rates(5000.0, 5000.0).iter().all(|rate| *rate < 5000.0));
    }
}
