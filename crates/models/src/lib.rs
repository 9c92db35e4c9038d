//! The top-down events and formulas of each kind of core.
//!
//! This crate is internal to stallscope and has no stable API. In each cycle a core can start a
//! fixed number of operations, its *slots*. Top-down analysis says what became of them: the front
//! end had nothing to put in them, they were spent on work that was thrown away, the back end could
//! not take them, or they retired. Level 2 splits each of the four in two.
//!
//! Formulas see every counter as a rate per cycle, so counters that were never in one group can
//! meet in one formula. A missing counter is NaN in a formula, and `None` in the results.

#![forbid(unsafe_code)]

mod amd;
mod arm;
mod intel_atom;
mod intel_core;
mod select;
#[cfg(test)]
mod worked_cases;

pub use intel_core::METRICS_REGISTER;
pub use select::{Core, by_id, select};

/// How to ask for a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// One of the kernel's generic hardware events, by its number.
    Generic(u64),
    /// The core's own event.
    Raw(u64),
}

/// A hardware event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The vendor's name for it.
    pub name: &'static str,
    /// How to ask for it.
    pub encoding: Encoding,
    /// Whether a whole program can run without one such event.
    may_stay_zero: bool,
}

impl Counter {
    /// Whether a `total` over a whole measurement shows that it does not count. A hypervisor that filters events
    /// lets the filtered ones be opened, and leaves them at zero.
    pub fn is_dead(self, total: f64) -> bool {
        total == 0.0 && !self.may_stay_zero
    }
}

const fn generic(name: &'static str, number: u64) -> Counter {
    Counter { name, encoding: Encoding::Generic(number), may_stay_zero: false }
}

const fn raw(name: &'static str, config: u64) -> Counter {
    Counter { name, encoding: Encoding::Raw(config), may_stay_zero: false }
}

const fn rare(name: &'static str, config: u64) -> Counter {
    Counter { may_stay_zero: true, ..raw(name, config) }
}

/// The event that every group has, and that the others are measured against.
pub const CYCLES: Counter = generic("cycles", 0);
/// Retired instructions.
pub const INSTRUCTIONS: Counter = generic("instructions", 1);
/// Misses in the last level of cache, or on some cores in the first.
pub const CACHE_MISSES: Counter = generic("cache-misses", 3);
/// Mispredicted branches.
pub const BRANCH_MISSES: Counter = generic("branch-misses", 5);

/// One kind of core.
#[derive(Debug)]
pub struct Model {
    /// The name by which recordings refer to it.
    pub id: &'static str,
    /// Its name for people.
    pub name: &'static str,
    /// Its slots in each cycle; zero if a counter or the kernel says.
    pub width: u32,
    /// How many events it can count beside cycles.
    pub room: usize,
    /// Whether instructions have a counter of their own, and so take none of that room.
    pub has_instruction_counter: bool,
    /// What its formulas need, level 1 first.
    pub counters: &'static [Counter],
    formulas: fn(&Rates<'_>) -> Formulas,
}

/// For a core that has no top-down events, or that we do not know.
pub static GENERIC: Model = Model {
    id: "generic",
    name: "a core without known top-down events",
    width: 0,
    room: 3,
    has_instruction_counter: false,
    counters: &[CACHE_MISSES, BRANCH_MISSES],
    formulas: |_| Formulas { level_1: [f64::NAN; 4], level_2: Vec::new() },
};

struct Rates<'a> {
    rate: &'a dyn Fn(Counter) -> Option<f64>,
    width: f64,
}

impl Rates<'_> {
    /// Occurrences in each cycle.
    fn of(&self, counter: Counter) -> f64 {
        (self.rate)(counter).unwrap_or(f64::NAN)
    }

    /// Occurrences in each slot.
    fn per_slot(&self, counter: Counter) -> f64 {
        self.of(counter) / self.width
    }
}

/// `part / whole` for the split of a share. If nothing happened, there is nothing to split.
fn fraction(part: f64, whole: f64) -> f64 {
    if whole == 0.0 && part == 0.0 { 0.0 } else { part / whole }
}

struct Formulas {
    /// Front end, bad speculation, retiring, back end.
    level_1: [f64; 4],
    level_2: Vec<(&'static str, f64)>,
}

impl Formulas {
    /// The usual level 2: one part of each share, in the same order, with the rest as its sibling.
    fn split(level_1: [f64; 4], parts: [f64; 4]) -> Self {
        const NAMES: [[&str; 2]; 4] = [
            ["fetch_latency", "fetch_bandwidth"],
            ["branch_mispredicts", "machine_clears"],
            ["heavy_operations", "light_operations"],
            ["memory_bound", "core_bound"],
        ];
        let pair = |index: usize| {
            let (parent, [first, second]) = (level_1[index], NAMES[index]);
            let part = if parts[index] > parent {
                parent
            } else if parts[index] < 0.0 {
                0.0
            } else {
                parts[index]
            };
            [(first, if parent.is_nan() { parent } else { part }), (second, parent - part)]
        };
        Self { level_1, level_2: (0..4).flat_map(pair).collect() }
    }
}

/// What became of the slots, each from 0 to 1, or `None` if it was not measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shares {
    /// The front end delivered nothing.
    pub frontend_bound: Option<f64>,
    /// The work was thrown away.
    pub bad_speculation: Option<f64>,
    /// The work retired.
    pub retiring: Option<f64>,
    /// The back end could take nothing.
    pub backend_bound: Option<f64>,
    /// The parts of those that were measured, by name.
    pub level_2: Vec<(&'static str, f64)>,
}

impl Shares {
    /// The four shares of level 1, in the order of the fields.
    pub fn level_1(&self) -> [Option<f64>; 4] {
        [self.frontend_bound, self.bad_speculation, self.retiring, self.backend_bound]
    }
}

impl Core {
    /// Applies the model's formulas. `rate` gives a counter's occurrences in each cycle of some code, and `total` all
    /// of them in the whole measurement.
    pub fn shares(
        &self,
        rate: &dyn Fn(Counter) -> Option<f64>,
        total: &dyn Fn(Counter) -> Option<f64>,
    ) -> Shares {
        let rate = &|counter: Counter| {
            rate(counter).filter(|_| !total(counter).is_some_and(|total| counter.is_dead(total)))
        };
        let Formulas { level_1, level_2 } = (self.model.formulas)(&Rates { rate, width: self.width.into() });
        // Retiring alone only restates the instructions in each cycle, and code that counted nothing has no shares.
        let has_counted =
            self.model.counters.iter().any(|counter| rate(*counter).is_some_and(|rate| rate > 0.0));
        if !has_counted || [0, 1, 3].iter().all(|index| level_1[*index].is_nan()) {
            return Shares::default();
        }
        // Counters of different groups do not quite agree, so a result can stray outside its range.
        let share = |value: f64| value.is_finite().then(|| value.clamp(0.0, 1.0));
        let [frontend_bound, bad_speculation, retiring, backend_bound] = level_1.map(share);
        let level_2 = level_2.into_iter().filter_map(|(name, value)| Some((name, share(value)?))).collect();
        Shares { frontend_bound, bad_speculation, retiring, backend_bound, level_2 }
    }

    /// Splits `counters` into groups that each start with cycles and have at most `room` more.
    ///
    /// The kernel rotates groups that do not fit together. Two that did fit would both sample, so
    /// the last is filled up with counters of the first.
    pub fn groups(&self, counters: &[Counter], room: usize) -> Vec<Vec<Counter>> {
        let is_free = |counter: &&Counter| self.model.has_instruction_counter && **counter == INSTRUCTIONS;
        let (free, rest): (Vec<&Counter>, Vec<&Counter>) = counters.iter().partition(is_free);
        let size = room.min(rest.len()).max(1);
        let filled: Vec<&Counter> =
            rest.iter().copied().cycle().take(rest.len().next_multiple_of(size)).collect();
        let group =
            |chunk: &[&Counter]| [&[&CYCLES], &free[..], chunk].concat().into_iter().copied().collect();
        if filled.is_empty() { vec![group(&[])] } else { filled.chunks(size).map(group).collect() }
    }

    /// All that is worth counting beside cycles, most important first.
    pub fn counters(&self) -> Vec<Counter> {
        let own = self.model.counters.iter().copied();
        own.chain((!self.model.counters.contains(&INSTRUCTIONS)).then_some(INSTRUCTIONS)).collect()
    }
}
