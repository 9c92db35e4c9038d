//! What changed between two profiles.

mod closures;
mod cost;
mod gate;
mod names;
mod noise;
mod spread;
mod stalls;
mod time;

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_recording::Table;
use stallscope_types::{Language, MissReason};

pub use cost::{Measure, Span};
pub use gate::obstacle;
pub use names::common_names;
pub use stalls::grown_stall;

use crate::filter::plain_event_name;
use crate::hot::hot;
use crate::quality::quality;
use crate::{Amount, Finding, FunctionId, Profile, summary};
use time::Costs;

/// What the user wants compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    /// What each function costs.
    Time,
    /// Each function's share of its side.
    Share,
}

/// What both sides spent in all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Total {
    /// `cpu`, `wall`, or `event` for the weights of an event that has no CPU time.
    pub name: &'static str,
    /// The earlier cost, over the common span.
    pub before: f64,
    /// The later one.
    pub after: f64,
    /// Whether the change is more than noise.
    pub significant: bool,
}

impl Total {
    /// How much it grew, as a part of what it was.
    pub fn growth(&self) -> f64 {
        (self.after - self.before) / self.before
    }
}

/// A function's part of one of the two profiles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Part {
    /// The samples taken in it.
    pub own: Amount,
    /// Their share, from 0 to 1.
    pub share: f64,
    /// Their time on a CPU, if the event tells that.
    pub cpu_time: Option<Duration>,
    /// What it cost over the common span, unless shares are compared.
    pub cost: f64,
}

/// One function in both profiles.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Its name, without what differs between builds.
    pub name: String,
    /// Its module; the later one, if they differ.
    pub module: String,
    /// Whether it runs in kernel mode.
    pub is_kernel: bool,
    /// What it is written in.
    pub language: Language,
    /// Why it has no real name.
    pub miss: Option<MissReason>,
    /// Its part before.
    pub before: Part,
    /// Its part after.
    pub after: Part,
    /// How much it grew, as a part of the earlier side's total. For shares that is the change in its share.
    pub growth: f64,
    /// Whether that is more than noise.
    pub significant: bool,
}

/// The comparison of two profiles.
#[derive(Clone, Debug)]
pub struct Diff {
    /// Reasons for caution, most important first.
    pub cautions: Vec<Finding>,
    /// What is compared.
    pub measure: Measure,
    /// What costs are taken over.
    pub span: Span,
    /// Whether significance comes from the spread between runs.
    pub has_spread: bool,
    /// What the sides spent in all, unless shares are compared. The functions are parts of the first.
    pub totals: Vec<Total>,
    /// Every function: the significant first, and of those the one that grew most.
    pub functions: Vec<Change>,
    /// If the change is mostly in unnamed samples, which pushes all other shares one way: the named
    /// functions of the kernel, as shares of those alone.
    pub named_kernel: Vec<Change>,
    /// Likewise for user mode.
    pub named_user: Vec<Change>,
}

impl Diff {
    /// The function that grew most, if it did by more than `percent` of the earlier total and by more than noise.
    pub fn regression(&self, percent: f64) -> Option<&Change> {
        self.functions.iter().find(|change| change.significant && 100.0 * change.growth > percent)
    }

    /// A total that grew by more than `percent`, but not by more than noise.
    pub fn doubtful_regression(&self, percent: f64) -> Option<&Total> {
        self.totals.iter().find(|total| !total.significant && 100.0 * total.growth() > percent)
    }

    /// The total that grew most, if it did by more than `percent` and by more than noise.
    pub fn total_regression(&self, percent: f64) -> Option<&Total> {
        let grown = self.totals.iter().filter(|total| total.significant && 100.0 * total.growth() > percent);
        grown.max_by(|a, b| a.growth().total_cmp(&b.growth()))
    }
}

/// Compares two profiles.
pub fn diff(before: &Profile<'_>, after: &Profile<'_>, by: By) -> Diff {
    let (profiles, names) = ([before, after], common_names([before, after]));
    let matched = match_functions(profiles, &names);
    let mut functions = compare(matched.clone(), before, after);
    let mut cautions = Vec::from_iter(unnamed_change(&functions));
    let (measure, span) =
        (if by == By::Time { Measure::common(profiles) } else { Measure::Share }, Span::common(profiles));
    let costs = (measure != Measure::Share).then(|| Costs::new(profiles, &names, measure, span));
    let totals = costs.as_ref().map(Costs::totals).unwrap_or_default();
    if let Some((costs, total)) = costs.as_ref().zip(totals.first()) {
        costs.weigh(&mut functions, total.before);
        order(&mut functions);
    }
    let is_masked = !cautions.is_empty();
    let named = |is_kernel: bool| {
        let chosen = matched
            .iter()
            .filter(|change| is_masked && change.miss.is_none() && change.is_kernel == is_kernel);
        compare(chosen.cloned().collect(), before, after)
    };
    for (side, profile) in [("AFTER", after), ("BEFORE", before)] {
        for finding in summary::unnamed(profile, &quality(profile)) {
            cautions.push(Finding { title: format!("{side}: {}", finding.title), ..finding });
        }
    }
    cautions.extend(unlike_events(before, after));
    let faults = [("BEFORE", before), ("AFTER", after)].into_iter().filter_map(|(side, profile)| {
        let (what, advice) = gate::fault(profile).filter(|_| !profile.coverage.cut_short)?;
        let (title, evidence) = (format!("{side} {what}."), "The recording says so.".to_owned());
        Some(Finding {
            kind: "failed-run",
            title,
            evidence,
            advice: format!("Its times mean little; {advice}."),
        })
    });
    cautions.splice(..0, faults.chain(grown_stall(before, after).filter(|_| measure == Measure::CpuTime)));
    let (named_kernel, named_user, has_spread) =
        (named(true), named(false), costs.is_some_and(|costs| costs.has_spread()));
    Diff { cautions, measure, span, has_spread, totals, named_kernel, named_user, functions }
}

fn match_functions(profiles: [&Profile<'_>; 2], names: &[Table<FunctionId, String>; 2]) -> Vec<Change> {
    let mut changes = FxHashMap::<(String, bool), Change>::default();
    for (side, profile) in profiles.into_iter().enumerate() {
        for row in hot(profile, false).into_iter().filter(|row| row.own.samples > 0) {
            let (function, name) = (&profile.functions[row.function], names[side][row.function].clone());
            let change = changes.entry((name.clone(), function.is_kernel)).or_insert_with(|| Change {
                name,
                module: String::new(),
                is_kernel: function.is_kernel,
                language: function.language,
                miss: function.miss,
                before: Part::default(),
                after: Part::default(),
                growth: 0.0,
                significant: false,
            });
            let part = if side == 0 { &mut change.before } else { &mut change.after };
            if part.own.samples == 0 {
                change.module.clone_from(&function.module);
            }
            part.own += row.own;
        }
    }
    changes.into_values().collect()
}

/// Works out shares among `changes` alone, and marks and orders them. Empty if a side has none.
fn compare(mut changes: Vec<Change>, before: &Profile<'_>, after: &Profile<'_>) -> Vec<Change> {
    let totals: (Amount, Amount) =
        (changes.iter().map(|c| c.before.own).sum(), changes.iter().map(|c| c.after.own).sum());
    if totals.0.samples == 0 || totals.1.samples == 0 {
        return Vec::new();
    }
    for change in &mut changes {
        for (part, profile, total) in
            [(&mut change.before, before, totals.0), (&mut change.after, after, totals.1)]
        {
            (part.share, part.cpu_time) = (part.own.share_of(total), profile.cpu_time(part.own));
        }
        change.growth = change.after.share - change.before.share;
    }
    let shares: Vec<(f64, f64)> =
        changes.iter().map(|change| (change.before.share, change.after.share)).collect();
    let sizes = (effective_size(before, totals.0), effective_size(after, totals.1));
    changes
        .iter_mut()
        .zip(noise::significant(&shares, sizes))
        .for_each(|(change, marked)| change.significant = marked);
    order(&mut changes);
    changes
}

fn order(changes: &mut [Change]) {
    changes.sort_by(|a, b| {
        let rank = |change: &Change| if change.significant { change.growth } else { change.growth.abs() };
        b.significant.cmp(&a.significant).then(rank(b).total_cmp(&rank(a))).then_with(|| a.name.cmp(&b.name))
    });
}

/// Samples of uneven weight tell as much as a smaller number of equal ones (Kish).
fn effective_size(profile: &Profile<'_>, part: Amount) -> f64 {
    let evenness =
        (profile.total.weight as f64).powi(2) / (profile.squared_weights * profile.total.samples as f64);
    part.samples as f64 * if evenness.is_finite() { evenness.min(1.0) } else { 1.0 }
}

fn unnamed_change(functions: &[Change]) -> Option<Finding> {
    let significant = || functions.iter().filter(|change| change.significant);
    // Shares sum to one, so what some gain others lose. Either half may be the unnamed one.
    let is_mostly_unnamed = |direction: f64| {
        let moved = |change: &Change| (direction * change.growth).max(0.0);
        let unnamed: f64 = significant().filter(|change| change.miss.is_some()).map(moved).sum();
        unnamed > 0.0 && 2.0 * unnamed > significant().map(moved).sum()
    };
    let direction = [1.0, -1.0].into_iter().find(|direction| is_mostly_unnamed(*direction))?;
    let unnamed = significant().filter(|change| change.miss.is_some());
    let largest = unnamed.max_by(|a, b| (direction * a.growth).total_cmp(&(direction * b.growth)))?;
    let unnamed = |part: fn(&Change) -> &Part| -> f64 {
        100.0
            * functions
                .iter()
                .filter(|change| change.miss == largest.miss)
                .fold(0.0, |sum, change| sum + part(change).share)
    };
    Some(Finding {
        kind: "change-in-unnamed-samples",
        title: format!(
            "The change is mostly in unnamed samples ({}), which were {:.1}% before and are {:.1}% after.",
            largest.miss.map_or("", MissReason::code),
            unnamed(|change| &change.before),
            unnamed(|change| &change.after)
        ),
        evidence: format!("{} moved by {:+.1} points.", largest.name, 100.0 * largest.growth),
        advice: "Read the shares of named functions with that in mind.".to_owned(),
    })
}

fn unlike_events(before: &Profile<'_>, after: &Profile<'_>) -> Option<Finding> {
    let (title, advice) = if plain_event_name(&before.event.name) != plain_event_name(&after.event.name) {
        (
            format!(
                "The two sides sampled different events: {} and {}.",
                before.event.name, after.event.name
            ),
            "Choose one that both have with -e.",
        )
    } else if before.event.user_only != after.event.user_only {
        (
            "Only one side sampled the kernel, which shifts every share.".to_owned(),
            "Record both as the same user.",
        )
    } else {
        return None;
    };
    Some(Finding {
        kind: "unlike-events",
        title,
        evidence: "The recordings describe their events so.".to_owned(),
        advice: advice.to_owned(),
    })
}
