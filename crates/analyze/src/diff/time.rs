//! Comparing what functions and whole runs cost.

use rustc_hash::FxHashMap;
use stallscope_recording::{Pass, Run, Table, ThreadId, Times};

use super::cost::{Measure, Span};
use super::{Change, Total, effective_size, noise, spread};
use crate::{Amount, FunctionId, Profile};

/// The chance that runs of one program differ in a total. A gate also has its threshold, and looks one way.
const TOTAL_FALSE_ALARM_CHANCE: f64 = 0.02;
/// The time of a run is measured exactly, but even a quiet machine varies by this part, or these nanoseconds.
const MIN_RUN_CHANGE: (f64, f64) = (0.02, 10e6);
/// Accounts that have less than this part of the sampled time have missed processes.
const MIN_ACCOUNTED: f64 = 0.8;

/// The CPU time that `profile` selects of `pass` by the kernel's accounts, which unlike samples always have the
/// time in the kernel. Each of them may lack some: that of threads those which have ended, and that of a command
/// the descendants which it did not wait for.
fn accounted(profile: &Profile<'_>, pass: &Pass, span: Span) -> f64 {
    let selection = &profile.selection;
    let of_interval = |interval: Times<ThreadId>| {
        let chosen = interval.threads.iter().filter(|(id, _)| selection.has_thread(*id));
        selection.part_of(pass, interval.from, interval.to)
            * chosen.map(|(_, spent)| spent.on_cpu as f64).sum::<f64>()
    };
    let of_threads: f64 = pass.times().map(of_interval).sum();
    if selection.chooses_threads || has_range(profile) {
        return of_threads;
    }
    let of_family = pass.usage.as_ref().map(|usage| usage.total.user.saturating_add(usage.total.kernel));
    let of_command = pass.run.and_then(|run| run.cpu).filter(|_| span == Span::Run);
    of_threads.max(of_family.max(of_command).unwrap_or(0) as f64)
}

fn has_range(profile: &Profile<'_>) -> bool {
    profile.filter.from.is_some() || profile.filter.to.is_some()
}

/// One pass of a side, with each cost over the common span.
struct Observation {
    functions: FxHashMap<(String, bool), f64>,
    total: f64,
    wall: Option<f64>,
}

pub(super) struct Costs {
    measure: Measure,
    sides: [Vec<Observation>; 2],
    /// For each side, the cost that one independent sample stands for.
    sample_costs: [f64; 2],
    /// Whether the totals are the kernel's for whole runs, and so have none of the noise of a sample.
    are_exact: bool,
}

impl Costs {
    /// `names` are those by which each side's functions are known on both.
    pub(super) fn new(
        profiles: [&Profile<'_>; 2],
        names: &[Table<FunctionId, String>; 2],
        measure: Measure,
        span: Span,
    ) -> Self {
        let is_narrowed = profiles.iter().any(|profile| has_range(profile));
        let all_have = |part: fn(Run) -> Option<u64>| {
            let mut passes = profiles.iter().flat_map(|profile| profile.passes());
            span == Span::Run && !is_narrowed && passes.all(|pass| pass.run.and_then(part).is_some())
        };
        let is_accounted = measure == Measure::CpuTime
            && profiles.iter().all(|profile| profile.passes().all(|pass| pass.usage.is_some()));
        let are_exact = is_accounted && all_have(|run| run.cpu) && !profiles[0].selection.chooses_threads;
        let is_timed = all_have(|run| run.wall);
        let observe = |profile: &Profile<'_>, pass: &Pass, names: &Table<FunctionId, String>| {
            let cost = |amount| measure.of(profile, amount) / span.count(profile);
            let mut functions = FxHashMap::default();
            let mut own = FxHashMap::<FunctionId, Amount>::default();
            for &(stack, amount) in &profile.stacks {
                let innermost = profile.levels(stack).find(|level| !level.inlined);
                innermost.inspect(|level| *own.entry(level.function).or_default() += amount);
            }
            for (function, amount) in own {
                let key = (names[function].clone(), profile.functions[function].is_kernel);
                *functions.entry(key).or_default() += cost(amount);
            }
            let wall = pass.run.and_then(|run| run.wall).filter(|_| is_timed);
            let wall = wall.map_or(profile.coverage.duration.as_nanos() as f64, |wall| wall as f64);
            let (sampled, accounted) =
                (cost(profile.total), accounted(profile, pass, span) / span.count(profile));
            let total =
                if is_accounted && accounted >= MIN_ACCOUNTED * sampled { accounted } else { sampled };
            Observation { functions, total, wall: (span == Span::Run && measure.is_time()).then_some(wall) }
        };
        let sides = [0, 1].map(|side| match &profiles[side].recording.cpu_passes().collect::<Vec<_>>()[..] {
            [only] => vec![observe(profiles[side], only, &names[side])],
            passes => (passes.iter().enumerate())
                .filter_map(|(index, pass)| {
                    Some(observe(&profiles[side].of_pass(index)?, pass, &names[side]))
                })
                .collect(),
        });
        let sample_costs = profiles.map(|profile| {
            measure.of(profile, profile.total) / span.count(profile) / effective_size(profile, profile.total)
        });
        Self { measure, sides, sample_costs, are_exact }
    }

    /// Whether significance comes from the spread between runs, and not from the number of samples.
    pub(super) fn has_spread(&self) -> bool {
        spread::is_known(self.sides.each_ref().map(Vec::len))
    }

    fn values(&self, pick: impl Fn(&Observation) -> Option<f64>) -> Option<[Vec<f64>; 2]> {
        let [before, after] =
            self.sides.each_ref().map(|side| side.iter().map(&pick).collect::<Option<Vec<_>>>());
        Some([before?, after?])
    }

    fn chance(&self, values: &[Vec<f64>; 2], is_sampled: bool) -> f64 {
        let means = values.each_ref().map(|values| spread::mean(values));
        let of_one_run = self.sample_costs[0] * self.sides[0].len() as f64;
        match (self.has_spread(), is_sampled) {
            (true, _) => spread::chance([&values[0], &values[1]], if is_sampled { of_one_run } else { 1.0 }),
            (false, true) => noise::rate_chance(means, self.sample_costs),
            (false, false) => {
                f64::from((means[1] - means[0]).abs() < MIN_RUN_CHANGE.1.max(MIN_RUN_CHANGE.0 * means[0]))
            }
        }
    }

    /// The totals, of which the first is what functions add up to.
    pub(super) fn totals(&self) -> Vec<Total> {
        let total = |name, values: [Vec<f64>; 2], is_sampled| {
            let [before, after] = values.each_ref().map(|values| spread::mean(values));
            Total {
                name,
                before,
                after,
                significant: self.chance(&values, is_sampled) < TOTAL_FALSE_ALARM_CHANCE,
            }
        };
        let name = if self.measure == Measure::CpuTime { "cpu" } else { "event" };
        let own = self.values(|run| Some(run.total)).map(|values| total(name, values, !self.are_exact));
        let wall = self.values(|run| run.wall);
        own.into_iter().chain(wall.map(|values| total("wall", values, false))).collect()
    }

    /// Gives each of `changes` its costs and its growth as a part of the earlier `total`, and marks the significant.
    pub(super) fn weigh(&self, changes: &mut [Change], total: f64) {
        let is_testable = |change: &Change| {
            noise::is_testable((change.before.own.samples + change.after.own.samples) as f64)
        };
        let allowed = noise::allowed_chance(changes.iter().filter(|change| is_testable(change)).count());
        for change in changes {
            let key = (change.name.clone(), change.is_kernel);
            let Some(values) = self.values(|run| Some(run.functions.get(&key).copied().unwrap_or(0.0)))
            else {
                continue;
            };
            [change.before.cost, change.after.cost] = values.each_ref().map(|values| spread::mean(values));
            change.growth = (change.after.cost - change.before.cost) / total;
            change.significant = is_testable(change) && self.chance(&values, true) < allowed;
        }
    }
}
