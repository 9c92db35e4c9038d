//! The selected samples of a recording, summed by thread and stack.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_recording::{
    Caller, Event, EventId, FrameId, GapKind, Note, Pass, Recording, Sample, StackId, Table, ThreadId, Unit,
};
use stallscope_types::CutReason;

use crate::cpu_time::{Accounts, Sampled, Unsampled};
use crate::filter::Selection;
use crate::stack_sums::{StackSum, StackSums};
use crate::tree::Label;
use crate::{Amount, Filter, FilterError, Functions, Level, off_cpu};

/// Beyond these there is only the runtime's start-up code, so a stack that reaches one is whole.
const ROOT_FUNCTIONS: [&str; 16] = [
    "main",
    "_start",
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "__libc_init",
    "__start_thread",
    "runtime.goexit",
    "runtime.goexit.abi0",
    "runtime.mstart",
    "runtime.mstart.abi0",
    "runtime.rt0_go",
    "runtime.rt0_go.abi0",
    "runtime.mcall",
    "ret_from_fork",
    "cpu_startup_entry",
];

type Cuts = Table<StackId, Option<CutReason>>;

/// How much of what happened the profile covers. Every view shows this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// Sample records of all events.
    pub samples: u64,
    /// Each event with its samples. A counter that was read with another's samples counts those.
    pub events: Vec<(EventId, u64)>,
    /// Samples that did not reach the recorder. Nobody knows whose they were, so no filter by thread applies.
    pub lost: u64,
    /// Records of mappings and tasks that did not reach the recorder.
    pub lost_task_records: u64,
    /// How often the kernel paused sampling.
    pub throttled: u64,
    /// Time on a CPU that has no samples.
    pub unsampled: Vec<Unsampled>,
    /// Whether a recorder ended without finishing its file.
    pub cut_short: bool,
    /// The time that is covered.
    pub duration: Duration,
}

/// The samples of one event that a filter selects.
pub struct Profile<'a> {
    /// The recording.
    pub recording: &'a Recording,
    /// Its functions.
    pub functions: Arc<Functions>,
    /// The event.
    pub event: Event,
    /// The sum of the samples.
    pub total: Amount,
    /// What the profile covers and lacks.
    pub coverage: Coverage,
    pub(crate) by_thread: Vec<StackSum>,
    pub(crate) stacks: Vec<(StackId, Amount)>,
    /// The sum of the squared weights, from which their unevenness follows.
    pub(crate) squared_weights: f64,
    /// The events that it is made of, each with the factor for its weights.
    pub(crate) parts: Vec<(EventId, f64)>,
    cuts: Arc<Cuts>,
    /// The time on a CPU that `total` stands for.
    cpu_time: Option<Duration>,
    pub(crate) filter: Filter,
    pub(crate) selection: Selection,
}

#[derive(Default)]
struct EventSums {
    stacks: Vec<StackSum>,
    samples: u64,
    squared_weights: f64,
}

impl<'a> Profile<'a> {
    /// Sums what `filter` selects, in one pass over the samples.
    pub fn new(recording: &'a Recording, filter: &Filter) -> Result<Self, FilterError> {
        let functions = Arc::new(Functions::of(recording));
        Self::sum(recording, filter, Arc::new(cuts(recording, &functions)), functions)
    }

    fn sum(
        recording: &'a Recording,
        filter: &Filter,
        cuts: Arc<Cuts>,
        functions: Arc<Functions>,
    ) -> Result<Self, FilterError> {
        let selection = Selection::new(filter, recording)?;
        let (mut sums, is_derived) =
            (recording.events.map(|_| EventSums::default()), off_cpu::derived(recording));
        let (mut growing, mut coverage) =
            (recording.events.map(|_| StackSums::default()), Coverage::default());
        let is_clock =
            |(_, event): &(EventId, &Event)| event.unit != Unit::Count && !off_cpu::is_off_cpu(event);
        let clocks = || recording.events.iter().filter(is_clock);
        let clock = clocks().find(|(id, _)| Some(*id) == selection.event).or(clocks().next());
        let (mut accounts, mut by_clock) =
            (Accounts::default(), recording.threads.map(|_| Sampled::default()));
        for pass in chosen_passes(recording, filter) {
            let mut threads = Vec::new();
            pass.for_each_sample(|sample| {
                let is_admitted = selection.admits(pass, &sample);
                coverage.samples += u64::from(is_admitted && !is_derived[sample.event]);
                let counted = sample.counters.iter().copied().filter(|(_, growth)| *growth > 0);
                for (event, weight) in counted.chain([(sample.event, sample.weight)]) {
                    let amount = Amount { samples: 1, weight };
                    if clock.is_some_and(|(id, _)| id == event) {
                        threads.extend((by_clock[sample.thread].all.samples == 0).then_some(sample.thread));
                        by_clock[sample.thread].add(amount, is_admitted);
                    }
                    if is_admitted {
                        growing[event].add(sample.thread, sample.stack, amount);
                        sums[event].samples += 1;
                        sums[event].squared_weights += (weight as f64).powi(2);
                    }
                }
            });
            coverage.add_gaps(pass, &selection);
            let sampled = threads.into_iter().map(|thread| (thread, std::mem::take(&mut by_clock[thread])));
            let sampled: Vec<_> = sampled.collect();
            clock.inspect(|(_, event)| accounts.add(recording, (pass, &selection), event, &sampled));
        }
        let clock = clock.map(|(id, _)| (id, accounts.selected()));
        coverage.unsampled = accounts.unsampled();
        for (event, _) in recording.events.iter() {
            sums[event].stacks = std::mem::take(&mut growing[event]).into_rows();
        }
        let sampled = sums.iter().filter(|(id, _)| !is_derived[*id]).map(|(id, sums)| (id, sums.samples));
        coverage.events = sampled.filter(|(id, samples)| *id != EventId::default() || *samples > 0).collect();
        let first_sampled =
            coverage.events.iter().find(|(_, samples)| *samples > 0).or(coverage.events.first());
        let event = selection.event.or(first_sampled.map(|(id, _)| *id)).unwrap_or_default();

        let mut parts = vec![(event, 1.0)];
        let accounted = clock.filter(|(id, _)| *id == event).and_then(|(_, time)| time);
        let (event, EventSums { stacks: by_thread, squared_weights, .. }) = match &recording.events[event] {
            _ if filter.wall => {
                let wall = off_cpu::wall(recording)?;
                let (on_cpu, time) =
                    clock.and_then(|(id, time)| Some((id, time?))).ok_or(FilterError::NoClock)?;
                let weight: Amount = sums[on_cpu].stacks.iter().map(|row| row.2).sum();
                let scale = time.as_nanos() as f64 / weight.weight.max(1) as f64;
                let waits = recording
                    .events
                    .iter()
                    .filter(|(_, event)| off_cpu::is_off_cpu(event))
                    .map(|(id, _)| (id, 1.0));
                parts = waits.chain([(on_cpu, scale)]).collect();
                let sums = EventSums::in_time(recording, &functions, &wall, &sums, &parts);
                (wall, sums)
            }
            waits if off_cpu::is_off_cpu(waits) => {
                (waits.clone(), EventSums::in_time(recording, &functions, waits, &sums, &parts))
            }
            other => (other.clone(), std::mem::take(&mut sums[event])),
        };
        let same_stack = by_thread.chunk_by(|a, b| a.1 == b.1);
        let stacks: Vec<(StackId, Amount)> =
            same_stack.map(|same| (same[0].1, same.iter().map(|row| row.2).sum())).collect();
        let total: Amount = stacks.iter().map(|(_, amount)| *amount).sum();
        let cpu_time = match event.unit {
            _ if off_cpu::has_waits(&event) => None,
            Unit::Nanoseconds => Some(Duration::from_nanos(total.weight)),
            Unit::Cycles => accounted,
            Unit::Count => None,
        };
        Ok(Self {
            recording,
            event,
            total,
            cpu_time,
            filter: filter.clone(),
            cuts,
            functions,
            coverage,
            by_thread,
            stacks,
            squared_weights,
            parts,
            selection,
        })
    }

    /// The part of the profile that `amount` is, from 0 to 1.
    pub fn share(&self, amount: Amount) -> f64 {
        amount.share_of(self.total)
    }

    /// The passes that it is made of.
    pub fn passes(&self) -> impl Iterator<Item = &'a Pass> + use<'a> {
        chosen_passes(self.recording, &self.filter)
    }

    /// The same profile of one pass alone.
    pub(crate) fn of_pass(&self, index: usize) -> Option<Self> {
        let event = (!self.filter.wall).then(|| self.event.name.clone());
        let filter = Filter { pass: Some(index), event, ..self.filter.clone() };
        Self::sum(self.recording, &filter, Arc::clone(&self.cuts), Arc::clone(&self.functions)).ok()
    }

    /// The time on a CPU that `amount` stands for. Cycles have their share of the kernel's own account, if the
    /// recording has that. Other events have none.
    pub fn cpu_time(&self, amount: Amount) -> Option<Duration> {
        let total = self.cpu_time?;
        match self.event.unit {
            Unit::Nanoseconds => Some(Duration::from_nanos(amount.weight)),
            _ => Duration::try_from_secs_f64(self.share(amount) * total.as_secs_f64()).ok(),
        }
    }

    /// Whether [`cpu_time`](Self::cpu_time) is an estimate.
    pub fn cpu_time_is_estimated(&self) -> bool {
        self.event.unit != Unit::Nanoseconds
    }

    /// Why `stack` stops short of its root, if it does.
    pub fn cut(&self, stack: StackId) -> Option<CutReason> {
        self.cuts[stack]
    }

    /// The functions of `stack`, innermost first, inlined ones included.
    pub fn levels(&self, stack: StackId) -> impl Iterator<Item = Level> {
        self.recording.frames_of(stack).flat_map(|frame| self.functions.levels(frame)).copied()
    }

    /// The same as labels, with one more at the end if the stack is cut.
    pub fn labels(&self, stack: StackId) -> impl Iterator<Item = Label> {
        let cut = self.cut(stack).filter(|reason| *reason != CutReason::NotRecorded);
        self.levels(stack).map(Label::Function).chain(cut.map(Label::Incomplete))
    }

    /// Each frame that samples were taken in, with those samples, in no order.
    pub fn own_frames(&self) -> FxHashMap<FrameId, Amount> {
        let mut sums: FxHashMap<FrameId, Amount> = FxHashMap::default();
        self.stacks.iter().for_each(|(stack, amount)| {
            *sums.entry(self.recording.stacks[*stack].frame).or_default() += *amount
        });
        sums
    }

    /// Each thread and stack with its samples.
    pub fn by_thread(&self) -> &[(ThreadId, StackId, Amount)] {
        &self.by_thread
    }

    /// Passes each selected sample to `visit`: those of every event, unless the filter named one.
    pub fn for_each_sample(&self, mut visit: impl FnMut(&Sample<'_>)) {
        let is_derived = off_cpu::derived(self.recording);
        for pass in self.passes() {
            pass.for_each_sample(|sample| {
                let counts = |event: EventId| {
                    sample.event == event || sample.counters.iter().any(|(counted, _)| *counted == event)
                };
                let is_wanted =
                    self.selection.event.map_or(self.filter.wall || !is_derived[sample.event], counts);
                if self.selection.admits(pass, &sample) && is_wanted {
                    visit(&sample);
                }
            });
        }
    }

    /// What is missing from the profile or doubtful in it, as sentences with their fixes.
    pub fn warnings(&self) -> Vec<String> {
        let gaps = crate::advice::gaps(self).into_iter();
        let gaps = gaps.map(|gap| format!("{} {}", gap.title, gap.advice));
        self.deaths().chain(gaps).chain(self.other_warnings()).collect()
    }

    /// Those of them that tell of time which has no samples.
    pub fn unsampled_warnings(&self) -> impl Iterator<Item = String> {
        self.coverage
            .unsampled
            .iter()
            .map(crate::advice::unsampled)
            .map(|gap| format!("{} {}", gap.title, gap.advice))
    }

    /// The warnings that arose while the recording was made or read.
    pub fn noted_warnings(&self) -> impl Iterator<Item = String> {
        self.deaths().chain(self.other_warnings())
    }

    fn deaths(&self) -> impl Iterator<Item = String> {
        self.recording
            .notes
            .iter()
            .filter_map(|note| if let Note::Death(text) = note { Some(text.clone()) } else { None })
    }

    fn other_warnings(&self) -> impl Iterator<Item = String> {
        self.recording.notes.iter().filter_map(|note| match note {
            Note::Warning(text) => Some(text.clone()),
            Note::PartialLines { module, cause } => {
                Some(format!("Some lines and inlined functions of {module} are missing: {cause}."))
            }
            Note::Remark(_) | Note::Death(_) => None,
        })
    }

    /// The circumstances that the recorder noted, and what else a reader of the names should know.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let noted = self.recording.notes.iter().filter_map(|note| match note {
            Note::Remark(text) => Some(text.clone()),
            _ => None,
        });
        noted.chain(crate::advice::folded_code(self)).chain(crate::advice::missing_frames(self))
    }
}

fn chosen_passes<'a>(recording: &'a Recording, filter: &Filter) -> impl Iterator<Item = &'a Pass> + use<'a> {
    recording.cpu_passes().skip(filter.pass.unwrap_or(0)).take(filter.pass.map_or(usize::MAX, |_| 1))
}

impl EventSums {
    /// The sums of `parts`, each an event with the nanoseconds in a unit of its weights, as samples of `shown`.
    fn in_time(
        recording: &Recording,
        functions: &Functions,
        shown: &Event,
        all: &Table<EventId, Self>,
        parts: &[(EventId, f64)],
    ) -> Self {
        let mut times: FxHashMap<(ThreadId, StackId), f64> = FxHashMap::default();
        for &(id, scale) in parts {
            let event = &recording.events[id];
            for &(thread, stack, amount) in &all[id].stacks {
                let stack = if off_cpu::is_off_cpu(event) {
                    off_cpu::trimmed(recording, functions, event, stack)
                } else {
                    stack
                };
                *times.entry((thread, stack)).or_default() += amount.weight as f64 * scale;
            }
        }
        let mut sums = StackSums::default();
        for ((thread, stack), time) in times {
            sums.add(thread, stack, off_cpu::as_samples(shown, time as u64));
        }
        let stacks = sums.into_rows();
        let total: Amount = stacks.iter().map(|row| row.2).sum();
        Self {
            stacks,
            samples: total.samples,
            squared_weights: (total.weight as f64).powi(2) / total.samples.max(1) as f64,
        }
    }
}

impl Coverage {
    fn add_gaps(&mut self, pass: &Pass, selection: &Selection) {
        self.cut_short |= pass.cut_short;
        self.duration = self.duration.saturating_add(selection.duration_in(pass));
        // A loss is reported some time after it began, so no filter by time can rule it out.
        for gap in
            pass.gaps.iter().filter(|gap| gap.kind != GapKind::Throttled || selection.covers(pass, gap.time))
        {
            let count = match gap.kind {
                GapKind::LostSamples => &mut self.lost,
                GapKind::LostTaskRecords => &mut self.lost_task_records,
                GapKind::Throttled => &mut self.throttled,
                GapKind::TraceTruncated | GapKind::TraceCollided => continue,
            };
            *count = count.saturating_add(gap.count);
        }
    }
}

fn cuts(recording: &Recording, functions: &Functions) -> Cuts {
    let is_root = functions.table().map(|function| ROOT_FUNCTIONS.contains(&function.plain_name()));
    let mut cuts = Table::default();
    for stack in recording.stacks.values() {
        let cut = match stack.caller {
            Caller::Root => None,
            Caller::Cut(reason) => Some(reason),
            Caller::Stack(caller) => cuts[caller],
        };
        cuts.push(
            cut.filter(|reason| {
                *reason == CutReason::NotRecorded || !is_root[functions.holding(stack.frame)]
            }),
        );
    }
    cuts
}
