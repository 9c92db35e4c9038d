//! Sharing the debug registers, the window and the hits that the target can afford among the hot functions.
//!
//! The budget is the hits that take a tenth of the window, over all threads. The recorder spends a planned part
//! of it. On top of that comes the credit of the breakpoints that are live, which is all that the target can be
//! charged once the recorder stops running. The two together stay within the budget.

use std::time::Duration;

use stallscope_recording::TracedId;

pub(super) const BUDGET_SHARE: f64 = 0.1;
const PLANNED_PART: f64 = 0.6;
const CREDIT_PART: f64 = 0.3;
/// How much of the plan the census may use.
const CENSUS_PART: f64 = 0.3;
/// More would only make the rings larger.
const MAX_CREDIT: u64 = 256;
/// With less, a breakpoint would run out at its first hit.
const MIN_CREDIT: u64 = 2;
/// Functions share a turn only if their rates differ by no more than this factor.
const LIKE_RATES: f64 = 8.0;

#[derive(Clone, Copy)]
pub(super) struct Budget {
    planned: u64,
    credit: u64,
}

impl Budget {
    pub(super) fn new(window: Duration, hit_cost: Duration) -> Self {
        let hits = BUDGET_SHARE * window.div_duration_f64(hit_cost);
        Self { planned: (PLANNED_PART * hits) as u64, credit: (CREDIT_PART * hits) as u64 }
    }

    pub(super) fn is_census_spent(self, spent: u64) -> bool {
        spent as f64 >= CENSUS_PART * self.planned as f64
    }

    /// The total of hits at which the first of `turns` is over.
    pub(super) fn limit(self, spent: u64, turns: usize) -> u64 {
        spent + self.planned.saturating_sub(spent) / turns.max(1) as u64
    }

    /// The credit of each of so many breakpoints, if there is enough for them. A turn that has drawn on its
    /// credit may have passed the plan, and the next has that much less.
    pub(super) fn credit(self, spent: u64, breakpoints: usize) -> Option<u16> {
        let all = self.credit.saturating_sub(spent.saturating_sub(self.planned));
        Some((all / breakpoints.max(1) as u64).min(MAX_CREDIT))
            .filter(|each| *each >= MIN_CREDIT)
            .map(|each| each as u16)
    }
}

/// A function that is to have a turn.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) id: TracedId,
    /// The breakpoints that it needs.
    pub(super) registers: usize,
    /// Its calls in each second.
    pub(super) rate: f64,
}

/// Groups functions into turns that fit the `registers`. A turn is over when its hits are spent, so functions
/// of like rates go together, and the frequent ones go first and leave their time to the others.
pub(super) fn turns(mut candidates: Vec<Candidate>, registers: usize) -> Vec<Vec<TracedId>> {
    candidates.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    let mut turns: Vec<(usize, f64, Vec<TracedId>)> = Vec::new();
    for candidate in candidates {
        let fits = |used: usize, rate: f64| {
            used + candidate.registers <= registers && rate <= LIKE_RATES * candidate.rate
        };
        match turns.last_mut().filter(|(used, rate, _)| fits(*used, *rate)) {
            Some((used, _, functions)) => {
                *used += candidate.registers;
                functions.push(candidate.id);
            }
            None => turns.push((candidate.registers, candidate.rate, vec![candidate.id])),
        }
    }
    turns.into_iter().map(|(_, _, functions)| functions).collect()
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Id;

    use super::*;

    #[test]
    fn turns_that_each_use_all_of_their_credit_stay_within_a_tenth_of_the_window() {
        // 100 ms are 10,000 hits.
        let budget = Budget::new(Duration::from_secs(1), Duration::from_micros(10));
        for breakpoints in [2, 32, 500] {
            let mut spent = 0;
            for left in (1..=8).rev() {
                let Some(credit) = budget.credit(spent, breakpoints) else { break };
                spent = budget.limit(spent, left) + u64::from(credit) * breakpoints as u64;
            }
            assert!((6000..=10_000).contains(&spent), "{spent} hits of {breakpoints} breakpoints");
        }
        assert_eq!(budget.credit(0, 2000), None);
    }

    #[test]
    fn functions_of_like_rates_share_the_registers() {
        let needs =
            [(2, 5.0), (3, 900.0), (2, 7000.0), (2, 1.0), (2, 5000.0), (2, 400.0)].into_iter().enumerate();
        let candidates =
            needs.map(|(index, (registers, rate))| Candidate { id: TracedId::at(index), registers, rate });
        let turns: Vec<Vec<usize>> = turns(candidates.collect(), 4)
            .into_iter()
            .map(|turn| turn.into_iter().map(Id::index).collect())
            .collect();
        assert_eq!(turns, [vec![2, 4], vec![1], vec![5], vec![0, 3]]);
    }
}
