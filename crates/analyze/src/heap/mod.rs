//! Where memory was allocated: in all, live at the end, and live at the peak.

mod gaps;
mod resident_growth;

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_recording::{GapKind, Pass, PassKind, Recording, StackId};

pub(crate) use gaps::{WITHOUT_PYTHON, warnings};
pub(crate) use resident_growth::EXPLAINING_SHARE;
use resident_growth::ResidentGrowth;

use crate::allocations::{Block, Fate, Holding, Ledger};
use crate::authors::CPYTHON;
use crate::name_list::is_among;
use crate::site::{Site, allocation_site, folded_stack};
use crate::trend::{Growth, INTERVALS, Trend};
use crate::{FunctionId, Profile, SaturatingSum};

/// So many standard errors cover the truth 19 times in 20.
const CONFIDENCE: f64 = 1.96;
/// Live bytes are ranked as a part of at least this much of the peak.
const NOTABLE_REMAINS: f64 = 0.25;
/// Less growth than this is not worth a word.
const LEAST_GROWTH: u64 = 256 << 10;

/// A sum that sampling has estimated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    value: f64,
    variance: f64,
}

impl Estimate {
    /// The bytes.
    pub fn bytes(self) -> u64 {
        self.value.round() as u64
    }

    /// How far from those the truth lies at most, 19 times in 20.
    pub fn error(self) -> u64 {
        (CONFIDENCE * self.variance.sqrt()).round() as u64
    }

    fn of(holding: &Holding) -> Self {
        Self { value: holding.bytes, variance: holding.variance() }
    }

    fn add(&mut self, other: Self) {
        (self.value, self.variance) = (self.value + other.value, self.variance + other.variance);
    }
}

/// What some allocations add up to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// How many were sampled.
    pub samples: u64,
    /// How many there were.
    pub allocations: f64,
    /// Their bytes.
    pub allocated: Estimate,
    /// Those that were not freed.
    pub live: Estimate,
    /// Those that were live when the most was.
    pub peak: Estimate,
}

impl Figures {
    fn add(&mut self, other: &Self) {
        (self.samples, self.allocations) =
            (self.samples + other.samples, self.allocations + other.allocations);
        self.allocated.add(other.allocated);
        self.live.add(other.live);
        self.peak.add(other.peak);
    }

    /// The mean of so many `runs`, but with the samples of all.
    fn mean_over(self, runs: f64) -> Self {
        let [allocated, live, peak] = [self.allocated, self.live, self.peak]
            .map(|sum| Estimate { value: sum.value / runs, variance: sum.variance / (runs * runs) });
        Self { allocations: self.allocations / runs, allocated, live, peak, ..self }
    }

    /// The part that they have of the allocated, the peak and the live bytes of `whole`. Where little is left at the end,
    /// a large part of that is still little.
    pub fn shares_of(&self, whole: &Self) -> [f64; 3] {
        let live = whole.live.value.max(whole.peak.value * NOTABLE_REMAINS);
        [(self.allocated, whole.allocated.value), (self.peak, whole.peak.value), (self.live, live)]
            .map(|(part, whole)| part.value / whole.max(1.0))
    }

    /// The largest of those.
    pub fn share_of(&self, whole: &Self) -> f64 {
        self.shares_of(whole).into_iter().fold(0.0, f64::max)
    }
}

/// A place in the user's code that allocates.
#[derive(Clone, Debug)]
pub struct HeapSite<'a> {
    /// The place.
    pub site: Site<'a>,
    /// Whether it maps anonymous memory, which need not have been touched.
    pub is_mapping: bool,
    /// Its allocations.
    pub figures: Figures,
    /// The same for each [folded](folded_stack) stack that leads there, largest first.
    pub stacks: Vec<(Vec<FunctionId>, Figures)>,
    /// That of its live bytes in the longest pass, if they keep growing by more than the error of the sampling.
    pub growth: Option<Growth>,
    /// Whether it is under Python's interpreter, whose frames the layer cannot read.
    pub(crate) lacks_python: bool,
}

/// The heap view. Of several runs it has the mean.
#[derive(Clone, Debug)]
pub struct Heap<'a> {
    /// The passes that sampled allocations.
    pub passes: Vec<&'a Pass>,
    /// How long each did so.
    pub duration: Duration,
    /// Whether the target ran before, and so may hold blocks that are not known.
    pub is_attached: bool,
    /// Where older blocks are left out, by how much the resident anonymous memory rose meanwhile.
    pub resident_gain: Option<u64>,
    /// All allocations.
    pub total: Figures,
    /// When the peak of the longest pass was.
    pub peak_at: Duration,
    /// The live bytes that belong to programs which ended before the last one.
    pub ended: u64,
    /// The samples that got lost.
    pub lost: u64,
    /// The sites, largest first.
    pub sites: Vec<HeapSite<'a>>,
    /// Reasons to doubt the figures.
    pub warnings: Vec<String>,
}

/// Whether any pass sampled allocations.
pub fn has_data(profile: &Profile<'_>) -> bool {
    profile.recording.passes_of(PassKind::HEAP).next().is_some()
}

/// The programs whose allocations cannot be seen, as sentences that say what to use.
pub fn unseen(recording: &Recording) -> Vec<String> {
    gaps::unseen(&Vec::from_iter(recording.passes_of(PassKind::HEAP)))
}

/// The chosen time of `pass` in which it sampled, from its start.
fn span(profile: &Profile<'_>, pass: &Pass) -> (Duration, Duration) {
    let end = pass.heap.as_ref().and_then(|setup| setup.stopped).unwrap_or(pass.end).since(pass.start);
    let chosen = profile.filter.time();
    (chosen.start.min(end), chosen.end.min(end))
}

/// The figures of a stack's blocks or mappings, and by how much its live bytes changed in each interval of the longest pass.
type StackSums = FxHashMap<(StackId, bool), (Figures, [f64; INTERVALS])>;

/// Adds `pass` to `sums`. Returns the time of its peak, and the bytes that programs before the last left.
fn add_pass(profile: &Profile<'_>, pass: &Pass, is_longest: bool, sums: &mut StackSums) -> (Duration, f64) {
    let ((from, to), mut abandoned, mut last_end) = (span(profile, pass), 0.0, 0.0);
    let key = |block: Block| (block.allocation.stack, block.allocation.is_mapping);
    let ledger = Ledger::of(profile.recording, pass, &profile.selection, |step| {
        let ((figures, changes), holding) = (sums.entry(key(step.block)).or_default(), Holding::of(step));
        if step.fate == Fate::Allocated {
            (figures.samples, figures.allocations) =
                (figures.samples + 1, figures.allocations + step.block.scale());
        }
        if step.growth() > 0.0 {
            figures.allocated.add(Estimate::of(&holding));
        }
        if step.fate == Fate::Abandoned {
            last_end += holding.bytes;
        } else {
            abandoned += std::mem::take(&mut last_end);
        }
        let interval = Trend::interval_of(step.time.since(pass.start).saturating_sub(from), to - from);
        let change = interval.filter(|_| is_longest).map(|interval| &mut changes[interval]);
        change.into_iter().for_each(|change| *change += step.growth() * step.block.scale());
    });
    let mut add = |holdings: &[Holding], sum: fn(&mut Figures) -> &mut Estimate| {
        for holding in holdings {
            sum(&mut sums.entry(key(holding.block)).or_default().0).add(Estimate::of(holding));
        }
    };
    add(&ledger.live, |figures| &mut figures.live);
    add(&ledger.peak, |figures| &mut figures.peak);
    (ledger.peak_time.since(pass.start), abandoned)
}

/// The view, or why the recording cannot give it.
pub fn heap<'a>(profile: &Profile<'a>) -> Result<Heap<'a>, String> {
    let passes = Vec::from_iter(profile.recording.passes_of(PassKind::HEAP));
    let length = |pass: &Pass| span(profile, pass).1 - span(profile, pass).0;
    let Some(longest) = (0..passes.len()).max_by_key(|index| length(passes[*index])) else {
        return Err("The recording has no allocations. Record them with `stallscope record --heap -- COMMAND`, or with `sudo stallscope record --heap -p PID`.".to_owned());
    };
    let mut by_stack = StackSums::default();
    let ends = Vec::from_iter(
        (0..passes.len()).map(|it| add_pass(profile, passes[it], it == longest, &mut by_stack)),
    );
    let mut by_stack = Vec::from_iter(by_stack);
    by_stack.sort_unstable_by_key(|(stack, _)| *stack);
    let (mut total, runs) = (Figures::default(), passes.len() as f64);
    let mut by_site = FxHashMap::<(Site<'a>, bool), (FxHashMap<_, Figures>, [f64; INTERVALS])>::default();
    for ((stack, is_mapping), (figures, changes)) in by_stack {
        let figures = figures.mean_over(runs);
        let (stacks, sums) = by_site.entry((allocation_site(profile, stack), is_mapping)).or_default();
        stacks.entry(folded_stack(profile, stack)).or_default().add(&figures);
        sums.iter_mut().zip(changes).for_each(|(sum, change)| *sum += change);
        total.add(&figures);
    }
    let (resident, is_attached) = (ResidentGrowth::of(profile), gaps::is_attached(&passes));
    let is_partial = is_attached || !profile.filter.time().start.is_zero();
    let unseen = gaps::unseen(&passes);
    let unexplained = resident.as_ref().filter(|_| unseen.is_empty() && profile.filter.threads.is_empty());
    let unexplained = unexplained.and_then(|resident| resident.unseen(total.peak.bytes(), is_partial));
    if total.samples == 0 {
        return Err(Some(unseen.join(" ")).filter(|reasons| !reasons.is_empty()).or(unexplained).unwrap_or_else(|| {
            "No allocation was sampled in the chosen time and threads. Record while the target is at work.".to_owned()
        }));
    }
    let site = |((site, is_mapping), (stacks, changes)): (_, (FxHashMap<Vec<FunctionId>, Figures>, _))| {
        let (mut stacks, mut figures) = (Vec::from_iter(stacks), Figures::default());
        stacks.sort_by(|a, b| {
            b.1.share_of(&total).total_cmp(&a.1.share_of(&total)).then_with(|| Ord::cmp(&a.0, &b.0))
        });
        stacks.iter().for_each(|(_, part)| figures.add(part));
        let trend = Trend::of_changes(changes, length(passes[longest]));
        let steady = trend.growth(LEAST_GROWTH.max(figures.live.error().max(figures.peak.error())) as f64);
        let growth = resident.as_ref().map_or(steady, |resident| {
            steady
                .filter(|growth| !is_partial || resident.confirms(*growth))
                .or(resident.growth_in_steps(&trend))
        });
        let is_python = |function: &FunctionId| is_among(CPYTHON, &profile.functions[*function].module);
        let lacks_python =
            !is_attached && stacks.first().is_some_and(|(stack, _)| stack.iter().any(is_python));
        HeapSite { site, is_mapping, figures, stacks, growth, lacks_python }
    };
    let mut sites = Vec::from_iter(by_site.into_iter().map(site));
    sites.sort_by(|a, b| {
        b.figures.share_of(&total).total_cmp(&a.figures.share_of(&total)).then(a.site.cmp(&b.site))
    });
    let python = sites.first().filter(|site| site.lacks_python).map(|_| WITHOUT_PYTHON.to_owned());
    Ok(Heap {
        duration: passes.iter().map(|pass| length(pass)).saturating_sum().div_f64(runs),
        is_attached,
        resident_gain: resident.filter(|_| is_partial).map(|resident| resident.gain),
        total,
        peak_at: ends[longest].0,
        ended: ends.iter().map(|(_, abandoned)| abandoned).map(|bytes| bytes / runs).sum::<f64>().round()
            as u64,
        lost: gaps::count(&passes, GapKind::LostSamples),
        sites,
        warnings: warnings(&passes).into_iter().chain(unexplained).chain(python).collect(),
        passes,
    })
}
