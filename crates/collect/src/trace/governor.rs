//! Keeping what the probes cost the target within a tenth of the window.
//!
//! The cost is the hits times the cost of the most expensive kind of hit, summed over all threads. Of that
//! budget the census may use a quarter. Functions are chosen so that, at their rates in the census,
//! they use 40% more. A function that takes the trace far ahead of that plan is given up. The
//! trace stops at 70%, which leaves room for the probes to go. Time for which a forked child has traps
//! counts in full.

use std::time::Duration;

use stallscope_bpf::probe::Forks;
use stallscope_types::ProbeMethod;

const CENSUS_PART: f64 = 0.25;
const PLANNED_PART: f64 = 0.4;
const STOPPING_PART: f64 = 0.7;
/// How far each function that is given up may have taken the trace ahead of its plan.
const SLACK_PART: f64 = 0.08;
/// The entry and one way out.
const HITS_IN_A_CALL: f64 = 2.0;
/// Fewer calls than this may be one burst, and say nothing about a rate.
const MIN_CALLS: u64 = 32;

/// How much one method can take on.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The functions in a census.
    pub(super) candidates: usize,
    /// The functions that a user may name.
    pub(super) named: usize,
    functions: usize,
    probes: usize,
    /// The seconds for which a probe still fires after the trace, on average, while others are removed.
    removal_delay: f64,
}

impl Limits {
    pub(super) fn of(method: ProbeMethod) -> Self {
        match method {
            ProbeMethod::Multi | ProbeMethod::Breakpoint => {
                Self { candidates: 32, named: 1000, functions: 20, probes: usize::MAX, removal_delay: 0.0 }
            }
            ProbeMethod::Perf => {
                Self { candidates: 12, named: 100, functions: 12, probes: 24, removal_delay: 0.6 }
            }
        }
    }
}

/// What the census has seen of a function.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) watched: Duration,
    pub(super) probes: usize,
}

impl Tally {
    pub(super) fn rate(&self) -> f64 {
        self.calls as f64 / self.watched.as_secs_f64().max(1e-6)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Trace,
    /// It alone would cost too much.
    TooOften,
    /// It would, together with those that are wanted more.
    NoTimeLeft,
    NoProbesLeft,
}

pub(super) struct Governor {
    window: Duration,
    hit_cost: Duration,
    /// The hits that the target can afford in all.
    budget: f64,
    limits: Limits,
}

impl Governor {
    pub(super) fn new(window: Duration, hit_cost: Duration, method: ProbeMethod) -> Self {
        Self {
            window,
            hit_cost,
            budget: super::budget::BUDGET_SHARE * window.div_duration_f64(hit_cost),
            limits: Limits::of(method),
        }
    }

    /// How long the census goes on once all of its probes are in place.
    pub(super) fn census_length(&self) -> Duration {
        (self.window / 10).clamp(Duration::from_millis(20), Duration::from_millis(200))
    }

    fn spent(&self, hits: u64, forks: Forks) -> f64 {
        (hits as f64 + forks.exposure.div_duration_f64(self.hit_cost)) / self.budget
    }

    pub(super) fn is_census_spent(&self, hits: u64, forks: Forks) -> bool {
        self.spent(hits, forks) > CENSUS_PART
    }

    pub(super) fn is_spent(&self, hits: u64, forks: Forks) -> bool {
        self.spent(hits, forks) > STOPPING_PART
    }

    /// Whether the functions that are still traced have had too many `hits` for the time that has passed.
    pub(super) fn is_ahead(&self, hits: u64, elapsed: Duration) -> bool {
        hits as f64 / self.budget > SLACK_PART + PLANNED_PART * elapsed.div_duration_f64(self.window)
    }

    /// Whether `tally` says enough for its function to be dropped before the census is over.
    pub(super) fn is_urgent(&self, tally: &Tally) -> bool {
        tally.calls >= self.significant_calls()
    }

    /// How long a function that is called without pause takes to become urgent.
    pub(super) fn time_to_judge(&self) -> Duration {
        self.hit_cost.mul_f64(2.0 * self.significant_calls() as f64)
    }

    fn significant_calls(&self) -> u64 {
        ((CENSUS_PART * self.budget) as u64 / self.limits.candidates as u64).clamp(MIN_CALLS, 2 * MIN_CALLS)
    }

    /// Goes through `tallies`, which come most wanted first, and takes each that still fits.
    pub(super) fn judge(&self, tallies: &[Tally]) -> Vec<Verdict> {
        let affordable = PLANNED_PART * self.budget
            / HITS_IN_A_CALL
            / (self.window.as_secs_f64() + self.limits.removal_delay);
        let (mut rate, mut functions, mut probes) = (0.0, 0, 0);
        let verdict = |tally: &Tally| {
            if tally.rate() > affordable {
                Verdict::TooOften
            } else if rate + tally.rate() > affordable {
                Verdict::NoTimeLeft
            } else if functions == self.limits.functions || probes + tally.probes > self.limits.probes {
                Verdict::NoProbesLeft
            } else {
                (rate, functions, probes) = (rate + tally.rate(), functions + 1, probes + tally.probes);
                Verdict::Trace
            }
        };
        tallies.iter().map(verdict).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{NoProbesLeft, NoTimeLeft, TooOften, Trace};
    use super::*;

    #[test]
    fn functions_are_taken_in_order_while_they_fit() {
        let (second, hit) = (Duration::from_secs(1), Duration::from_micros(10));
        let tallies = [(500_000, 2), (1200, 2), (1200, 2), (10, 30), (10, 2)].map(|(calls, probes)| Tally {
            calls,
            watched: second,
            probes,
        });
        // 100 ms are 10,000 hits, and 40% of those are 2,000 calls.
        let governor = Governor::new(second, hit, ProbeMethod::Multi);
        assert_eq!(governor.judge(&tallies), [TooOften, Trace, NoTimeLeft, Trace, Trace]);
        let forks = Forks { count: 1, exposure: Duration::from_millis(10) };
        assert!(!governor.is_spent(5999, forks) && governor.is_spent(6001, forks));
        assert!(!governor.is_ahead(2799, second / 2) && governor.is_ahead(2801, second / 2));
        assert_eq!(
            Governor::new(second, hit, ProbeMethod::Perf).judge(&tallies),
            [TooOften, Trace, NoTimeLeft, NoProbesLeft, Trace]
        );
    }
}
