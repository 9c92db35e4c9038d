//! Why each function is slow: what became of the core's slots while it ran.

pub use stallscope_models::Shares;
use stallscope_models::{BRANCH_MISSES, CACHE_MISSES, CYCLES, Core, Counter, INSTRUCTIONS, by_id};
use stallscope_recording::{CoreCounters, Origin};

use crate::counters::{self, Charges, charges, event_named};
use crate::hot::hot;
use crate::{Amount, FunctionId, Profile};

/// A counter is charged to whatever runs when it is read, which evens out only over many samples.
const FEW_SAMPLES: u64 = 50;

/// What the counters say about some code. Whatever was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Analysis {
    /// Instructions in each cycle.
    pub ipc: Option<f64>,
    /// Cache misses in a thousand instructions.
    pub cache_mpki: Option<f64>,
    /// Mispredicted branches in a thousand instructions.
    pub branch_mpki: Option<f64>,
    /// What became of the slots.
    pub shares: Shares,
}

/// One function.
#[derive(Clone, Debug)]
pub struct Row {
    /// The function.
    pub function: FunctionId,
    /// The samples taken in it.
    pub own: Amount,
    /// What its counters say.
    pub analysis: Analysis,
    /// Whether some counter was read too seldom in it to be trusted.
    pub few_samples: bool,
}

/// The top-down view.
#[derive(Clone, Debug)]
pub struct Topdown {
    /// The kinds of core.
    pub model: String,
    /// The whole profile.
    pub total: Analysis,
    /// The functions, hottest first.
    pub functions: Vec<Row>,
    /// Why shares are missing, if counters stayed at zero.
    pub dead_counters: Option<String>,
}

/// The names of the kinds of core.
pub(crate) fn model_name(cores: &[CoreCounters]) -> String {
    let mut names: Vec<&str> =
        cores.iter().map(|core| by_id(&core.model).map_or(core.model.as_str(), |model| model.name)).collect();
    names.dedup();
    names.join(" and ")
}

/// Gives the growth of the event of a name, and the cycles in which that was counted.
pub(crate) type Measure<'a> = &'a dyn Fn(&str) -> Option<(f64, f64)>;

fn event_of(core: &CoreCounters, counter: Counter) -> Option<&str> {
    core.events.iter().find(|(name, _)| name == counter.name).map(|(_, event)| event.as_str())
}

/// Which counters stayed at zero though they cannot, as a warning, if any did.
pub(crate) fn dead_counters(cores: &[CoreCounters], overall: Measure<'_>) -> Option<String> {
    let dead_on = |core: &CoreCounters| -> Vec<&str> {
        let counters =
            by_id(&core.model).map(|model| Core { model, width: core.width }.counters()).unwrap_or_default();
        let is_dead = |counter: &Counter| {
            event_of(core, *counter)
                .and_then(overall)
                .is_some_and(|(growth, cycles)| cycles > 0.0 && counter.is_dead(growth))
        };
        counters.into_iter().filter(is_dead).map(|counter| counter.name).collect()
    };
    let dead: Vec<&str> = cores.iter().flat_map(dead_on).collect();
    (!dead.is_empty()).then(|| format!(
        "These counters stayed at zero, as they do when a hypervisor filters them, so whatever needs them is missing: {}.",
        dead.join(", ")
    ))
}

impl Analysis {
    /// `measure` is of the code in question, and `overall` of the whole measurement.
    pub(crate) fn new(cores: &[CoreCounters], measure: Measure<'_>, overall: Measure<'_>) -> Self {
        let on = |core: &CoreCounters, counter: Counter| measure(event_of(core, counter)?);
        let rate_of = |counter: Counter| {
            let mut names: Vec<&str> = cores
                .iter()
                .flat_map(|core| &core.events)
                .filter(|(name, _)| name == counter.name)
                .map(|(_, event)| event.as_str())
                .collect();
            names.dedup();
            names.retain(|name| !overall(name).is_some_and(|(growth, _)| counter.is_dead(growth)));
            let (growth, cycles) =
                names.into_iter().filter_map(measure).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
            Some(growth / cycles).filter(|rate| rate.is_finite())
        };
        let ipc = rate_of(INSTRUCTIONS).filter(|ipc| *ipc > 0.0);
        let per_thousand = |counter| Some(1000.0 * rate_of(counter)? / ipc?);
        // On a hybrid machine each kind of core counts for the cycles that were spent on it.
        let weighted = cores.iter().filter_map(|core| {
            let model = by_id(&core.model)?;
            let cycles = model.counters.iter().find_map(|counter| on(core, *counter))?.1;
            let rate = |counter| {
                on(core, counter).map(|(growth, cycles)| growth / cycles).filter(|rate| rate.is_finite())
            };
            Some((
                cycles,
                Core { model, width: core.width }
                    .shares(&rate, &|counter| Some(overall(event_of(core, counter)?)?.0)),
            ))
        });
        Self {
            ipc,
            cache_mpki: per_thousand(CACHE_MISSES),
            branch_mpki: per_thousand(BRANCH_MISSES),
            shares: blend(&weighted.collect::<Vec<_>>()),
        }
    }

    /// What to try, from the largest loss and the larger part of that.
    pub fn advice(&self) -> Option<&'static str> {
        /// Any code loses this much somewhere.
        const NOTABLE: f64 = 0.2;
        let part = |name: &str| {
            self.shares.level_2.iter().find(|(known, _)| *known == name).map(|(_, share)| *share)
        };
        let is_larger = |a: &str, b: &str| Some(part(a)? >= part(b)?);
        let losses = [self.shares.frontend_bound, self.shares.bad_speculation, self.shares.backend_bound];
        let (worst, share) = losses
            .into_iter()
            .enumerate()
            .filter_map(|(index, share)| Some((index, share?)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(match worst {
            _ if share < NOTABLE => {
                "It seldom stalls, so only doing less work helps: a better algorithm, or vectors."
            }
            0 if is_larger("fetch_latency", "fetch_bandwidth") == Some(false) => {
                "Decoding limits it: unroll and inline less, and align the hot loops."
            }
            0 => {
                "It waits for instructions: shrink the hot code, use profile-guided layout, or put the code on huge pages."
            }
            1 if is_larger("branch_mispredicts", "machine_clears") == Some(false) => {
                "The pipeline is flushed often: look for data that threads write at once, or code that is rewritten."
            }
            1 => {
                "Its branches are hard to predict: sort the data, or replace them with conditional moves or tables."
            }
            _ => match is_larger("memory_bound", "core_bound") {
                Some(true) => "It waits for memory: make the data smaller and contiguous, or prefetch it.",
                Some(false) => {
                    "It waits for execution units: shorten chains of dependent operations, and avoid divisions."
                }
                None => {
                    "It waits for memory or for execution units: check its cache misses first, then chains of dependent operations."
                }
            },
        })
    }
}

/// The mean of each share, by weight, among those that have it.
fn blend(cores: &[(f64, Shares)]) -> Shares {
    let mean = |pick: &dyn Fn(&Shares) -> Option<f64>| {
        let known = cores.iter().filter_map(|(weight, shares)| Some((*weight, weight * pick(shares)?)));
        let (weight, sum) = known.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        Some(sum / weight).filter(|mean| mean.is_finite())
    };
    let fullest = cores.iter().map(|(_, shares)| &shares.level_2).max_by_key(|parts| parts.len());
    let part = |name: &'static str| {
        Some((name, mean(&|shares| Some(shares.level_2.iter().find(|(known, _)| *known == name)?.1))?))
    };
    let [frontend_bound, bad_speculation, retiring, backend_bound] =
        [0, 1, 2, 3].map(|index| mean(&|shares| shares.level_1()[index]));
    let level_2 = fullest.into_iter().flatten().filter_map(|(name, _)| part(name)).collect();
    Shares { frontend_bound, bad_speculation, retiring, backend_bound, level_2 }
}

/// Whether top-down counters were read with the selected samples.
pub fn has_data(profile: &Profile<'_>) -> bool {
    let recording = profile.recording;
    let counters =
        recording.cores.iter().flat_map(|core| &core.events).filter(|(counter, _)| counter != CYCLES.name);
    let mut events = counters.filter_map(|(_, name)| event_named(recording, name));
    events.any(|event| profile.coverage.events.iter().any(|(id, samples)| *id == event && *samples > 0))
}

/// The view, or why the recording cannot give it.
pub fn topdown(profile: &Profile<'_>, inlines: bool) -> Result<Topdown, &'static str> {
    let recording = profile.recording;
    let charges = charges(profile, inlines);
    let mut total = Charges::default();
    charges.values().iter().flatten().for_each(|(event, charge)| counters::add(&mut total, *event, *charge));
    if recording.cores.is_empty() || total.is_empty() {
        return Err(why_not(profile));
    }
    let measure = |charges: &Charges, name: &str| {
        charges.get(&event_named(recording, name)?).map(|charge| (charge.growth as f64, charge.cycles as f64))
    };
    let overall = |name: &str| measure(&total, name);
    let analyse =
        |charges: &Charges| Analysis::new(&recording.cores, &|name| measure(charges, name), &overall);
    let row = |function: FunctionId, own: Amount| {
        let readings = |name: &String| {
            event_named(recording, name)
                .and_then(|event| charges[function].get(&event))
                .map_or(0, |charge| charge.samples)
        };
        let least_read = |core: &CoreCounters| {
            core.events
                .iter()
                .filter(|(counter, _)| counter != CYCLES.name)
                .map(|(_, name)| readings(name))
                .min()
        };
        let few_samples = recording.cores.iter().filter_map(least_read).max() < Some(FEW_SAMPLES);
        Row { function, own, analysis: analyse(&charges[function]), few_samples }
    };
    let functions = hot(profile, inlines)
        .into_iter()
        .filter(|hot| hot.own.samples > 0)
        .map(|hot| row(hot.function, hot.own))
        .collect();
    Ok(Topdown {
        model: model_name(&recording.cores),
        total: analyse(&total),
        functions,
        dead_counters: dead_counters(&recording.cores, &overall),
    })
}

fn why_not(profile: &Profile<'_>) -> &'static str {
    let recording = profile.recording;
    if !recording.cores.is_empty() {
        "No selected sample has counters that were its own thread's alone. Record the process with -p."
    } else if recording.cpu_passes().any(|pass| pass.setup.origin == Origin::Perf) {
        "The file has no sampled group of cycles and top-down events. Record with `stallscope record`, or with \
         `perf record -e '{cycles,instructions,...}:S'`."
    } else if profile.event.name == "cpu-clock" {
        "The recording has no hardware counters, because its machine has no PMU or -e chose other events. In a virtual machine, \
         turn on the virtual PMU (KVM: -cpu host,pmu=on) or pick an instance type that has one; `stallscope doctor` shows whether it does."
    } else {
        "The recording has no top-down counters. Record without -e and --no-topdown; `stallscope doctor` shows what this CPU offers."
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn core(model: &str, width: u32, counters: &[(&str, &str)]) -> CoreCounters {
        let events =
            counters.iter().map(|(counter, event)| ((*counter).to_owned(), (*event).to_owned())).collect();
        CoreCounters { model: model.to_owned(), width, events }
    }

    #[test]
    fn groups_that_took_turns_and_two_kinds_of_core_are_weighed_by_their_cycles() {
        let small = core(
            "skymont",
            8,
            &[
                ("instructions", "i"),
                ("topdown_fe_bound.all_p", "small fe"),
                ("topdown_be_bound.all_p", "small be"),
            ],
        );
        let large = core(
            "neoverse-n1",
            0,
            &[("instructions", "i"), ("stall_frontend", "large fe"), ("stall_backend", "large be")],
        );
        let measure = |name: &str| {
            let counts = [
                ("i", 6000.0, 4000.0),
                ("small fe", 800.0, 1000.0),
                ("small be", 400.0, 100.0),
                ("large fe", 1500.0, 3000.0),
                ("large be", 30.0, 300.0),
            ];
            counts.into_iter().find(|(known, ..)| *known == name).map(|(_, growth, cycles)| (growth, cycles))
        };
        let analysis = Analysis::new(&[small, large], &measure, &measure);
        assert_eq!((analysis.ipc, analysis.cache_mpki), (Some(1.5), None));
        assert_eq!(analysis.shares.level_1(), [Some(0.4), None, None, Some(0.2)]);
        assert!(analysis.advice().unwrap().contains("waits for instructions"));
    }
}
