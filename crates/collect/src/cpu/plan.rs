//! Deciding what to sample, from what was asked for and what the machine can do.

use rustc_hash::FxHashMap;
use stallscope_host::Host;
use stallscope_perf::Rate;
use stallscope_perf::event::{Catalog, Encoding, Event, Group};
use stallscope_perf::live::{Sampling, sampling_member_of};
use stallscope_recording::CoreCounters;

use crate::error::MeasureError;
use crate::events::Support;
use crate::sampling::{self, InheritedEvents, Plan, unfit};

/// Samples for each second on a CPU, unless the user chooses.
pub const DEFAULT_FREQUENCY: u64 = 1000;

/// The name of a counter that we add to a group that counts for a whole CPU. If it has grown
/// between two samples, the other counters have mixed several threads.
pub(super) const SWITCH_GUARD: &str = "[context switches]";

/// The name of the event that samples each thread as it leaves its CPU.
pub(super) const SWITCH_SAMPLER: &str = "[switches out]";
/// Rings are sized for so many switches in each second on a CPU.
const EXPECTED_SWITCHES: u64 = 4000;

/// What to sample.
#[derive(Clone, Debug, PartialEq)]
pub enum Events {
    /// Cycles with the core's top-down counters, or a timer where there is no PMU.
    Topdown,
    /// The same without those counters.
    Plain,
    /// A list in perf's syntax.
    Listed(String),
}

/// Whether to record the stacks in which threads are off their CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    /// No.
    Never,
    /// If the BPF program can sample them, which costs little.
    WithBpf,
    /// In whichever way works.
    Always,
}

/// What the user asks of the pass.
#[derive(Clone, Debug)]
pub struct Options {
    /// What to sample.
    pub events: Events,
    /// Whether to record waits too.
    pub waits: Waits,
    /// Whether to store each process's arguments.
    pub keeps_arguments: bool,
    /// How.
    pub sampling: sampling::Options,
}

impl Options {
    /// Cycles or a timer at `frequency`, with the names of functions and no lines.
    pub fn plain(frequency: u64) -> Self {
        let sampling = sampling::Options {
            frequency,
            stack_bytes: None,
            source: None,
            ring_bytes: None,
            lines: false,
            is_continuous: false,
        };
        Self { events: Events::Plain, waits: Waits::Never, keeps_arguments: false, sampling }
    }

    /// For sampling all the time, with waits. A timer leaves the PMU to others, and its weights need no account of the
    /// threads to be time.
    pub fn continuous(frequency: u64) -> Self {
        let sampling = sampling::Options { is_continuous: true, ..Self::plain(frequency).sampling };
        let events = Events::Listed("cpu-clock".to_owned());
        Self { events, waits: Waits::WithBpf, keeps_arguments: false, sampling }
    }
}

/// The events that the pass will sample, whoever copies their stacks.
#[derive(Clone)]
pub(crate) struct ChosenEvents {
    support: Support,
    options: Options,
    groups: Vec<Group>,
    pub(super) cores: Vec<CoreCounters>,
    names: String,
}

impl ChosenEvents {
    pub(crate) fn new(host: &Host, support: Support, options: &Options) -> Result<Self, MeasureError> {
        let (sampling, catalog) = (options.sampling.sampling(&support, false), Catalog::new(host));
        let (groups, cores, names) = match &options.events {
            Events::Listed(list) => {
                (checked(&support, catalog.parse(list)?, sampling)?, Vec::new(), list.clone())
            }
            _ if support.pmus.is_empty() => {
                (catalog.parse("cpu-clock")?, Vec::new(), "cpu-clock (there is no PMU)".to_owned())
            }
            Events::Plain => (catalog.parse("cycles")?, Vec::new(), "cycles".to_owned()),
            Events::Topdown => {
                let topdown = support.topdown(host, &catalog);
                let names =
                    if topdown.cores.is_empty() { "cycles" } else { "cycles, with top-down counters" };
                (topdown.groups, topdown.cores, names.to_owned())
            }
        };
        Ok(Self { support, options: options.clone(), groups, cores, names })
    }

    /// The events and their rate in words.
    pub(super) fn description(&self) -> String {
        self.names.clone()
            + &Plan::rate_in_words(self.options.sampling.sampling(&self.support, false), &self.groups)
    }

    /// The plan for the BPF program, or why there is none, as a clause about that.
    pub(crate) fn for_bpf(&self, host: &Host) -> Result<Plan, String> {
        if let Some(reason) = unfit(host, &self.support, &self.groups) {
            return Err(reason);
        }
        let plan = Plan::for_bpf(self.support.clone(), self.options.sampling, self.groups.clone());
        Ok(Plan {
            samples_waits: self.options.waits != Waits::Never,
            keeps_arguments: self.options.keeps_arguments,
            ..plan
        })
    }

    /// Why events on whole CPUs would do badly for a target that shares them, as a clause. The kernel keeps a software
    /// event at its frequency by lengthening the period, whoever causes the event.
    pub(super) fn unfit_for_shared_cpus(&self) -> Option<String> {
        let samplers = self.groups.iter().flat_map(|group| match sampling_member_of(group) {
            Some(member) => &group[member..=member],
            None => &group[..],
        });
        let mut adaptive = samplers.filter(|event| !matches!(event.rate, Some(Rate::Period(_))));
        let event = adaptive
            .find(|event| !event.is_clock() && !event.encodings.iter().any(Encoding::is_multiplexed))?;
        Some(format!("other processes on a CPU would use up the samples of {}", event.name))
    }

    /// Leaves out the top-down counters if they would burden so many `threads` that inherit them. Returns a note if so.
    pub(super) fn lighten(&mut self, host: &Host, threads: usize) -> Result<Option<String>, MeasureError> {
        let inherited = InheritedEvents::new(&self.groups, &self.support.cpus, threads);
        let Some(burden) = inherited.burden().filter(|_| !self.cores.is_empty()) else { return Ok(None) };
        *self = Self::new(
            host,
            self.support.clone(),
            &Options { events: Events::Plain, ..self.options.clone() },
        )?;
        Ok(Some(format!(
            "Top-down counters are left out. Without BPF they would need {burden}. -a and --cgroup need none of that."
        )))
    }

    /// The plan for perf.
    pub(crate) fn for_perf(&self, host: &Host, is_system_wide: bool) -> Result<Plan, MeasureError> {
        let Self { mut support, options, mut groups, .. } = self.clone();
        // Nothing inherits the events of a CPU, so every kernel can read those with each sample.
        support.capabilities.inherited_reads |= is_system_wide;
        let (sampling, is_listed) =
            (options.sampling.sampling(&support, false), matches!(options.events, Events::Listed(_)));
        if is_listed && !support.capabilities.inherited_reads {
            read_if_multiplexed(&support, &mut groups);
        }
        let switches =
            || Ok::<_, MeasureError>(Catalog::new(host).parse("context-switches")?.concat().remove(0));
        if is_system_wide {
            let guard = Event { name: SWITCH_GUARD.to_owned(), ..switches()? };
            let is_read = |group: &&mut Group| group.iter().any(|event| event.modifiers.read);
            groups.iter_mut().filter(is_read).for_each(|group| group.push(guard.clone()));
        }
        // Top-down groups take turns, but events that the user lists sample side by side.
        let mut rate = sampling.frequency.saturating_mul(if is_listed { groups.len() as u64 } else { 1 });
        if options.waits == Waits::Always && support.capabilities.kernel {
            let mut event =
                Event { name: SWITCH_SAMPLER.to_owned(), rate: Some(Rate::Period(1)), ..switches()? };
            event.modifiers.switches = true;
            groups.push(vec![event]);
            rate = rate.saturating_add(EXPECTED_SWITCHES);
        }
        Ok(Plan::new(support, options.sampling, sampling, groups, rate))
    }
}

/// Whether each event that leads a group of `plan` exists on every kind of core.
pub(super) fn covers_every_cpu(plan: &Plan) -> bool {
    let leaders = || plan.groups.iter().filter_map(|group| group.first());
    leaders().all(|leader| {
        let encodings =
            || leaders().filter(|other| other.name == leader.name).flat_map(|other| &other.encodings);
        let is_covered =
            |cpu| encodings().any(|encoding| encoding.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)));
        plan.support.cpus.iter().all(is_covered)
    })
}

/// Refuses what the kernel would, with the name of the event at fault, and settles each `P`.
fn checked(
    support: &Support,
    mut groups: Vec<Group>,
    sampling: Sampling,
) -> Result<Vec<Group>, MeasureError> {
    for group in &mut groups {
        for index in 0..group.len() {
            // A member may be valid only behind those before it.
            let open = |group: &Group| {
                let places = support.places_of(&group[0]);
                places
                    .iter()
                    .try_for_each(|cpus| support.capabilities.can_sample(&group[..=index], sampling, cpus[0]))
            };
            while open(group).is_err()
                && group[index].modifiers.most_precise
                && group[index].modifiers.precision > 0
            {
                group[index].modifiers.precision -= 1;
            }
            let event = &group[index];
            // Some PMUs refuse the member for which they have no counter left.
            let opens_alone = || {
                support.places_of(event).iter().all(|cpus| {
                    support.capabilities.can_sample(std::slice::from_ref(event), sampling, cpus[0]).is_ok()
                })
            };
            if index > 0 && open(group).is_err() && opens_alone() {
                support.check_group(group)?;
            }
            let refusal =
                |error| support.why_uncountable(event, false).unwrap_or_else(|| support.explain(&error));
            let cause = too_frequent(support, event)
                .or_else(|| support.why_silent(event))
                .or_else(|| open(group).err().map(refusal));
            if let Some(cause) = cause {
                return Err(MeasureError::Event { name: event.name.clone(), cause });
            }
        }
        support.check_group(group)?;
    }
    number_duplicates(&mut groups);
    Ok(groups)
}

/// Only an event that is read with each sample tells how long it was off the counters. Where new threads cannot
/// inherit such an event, that is worth its cost only if the events do not all fit at once.
fn read_if_multiplexed(support: &Support, groups: &mut [Group]) {
    let is_multiplexed = |event: &Event| event.encodings.iter().any(Encoding::is_multiplexed);
    if support.check_group(&groups.concat().into_iter().filter(is_multiplexed).collect()).is_err() {
        let single = groups.iter_mut().filter(|group| group.len() == 1).flatten();
        single.filter(|event| is_multiplexed(event)).for_each(|event| event.modifiers.read = true);
    }
}

fn too_frequent(support: &Support, event: &Event) -> Option<String> {
    let limit = support.permissions.max_sample_rate?;
    matches!(event.rate, Some(Rate::Frequency(hertz)) if hertz > limit)
        .then(|| format!("this kernel allows at most freq={limit} (kernel.perf_event_max_sample_rate)"))
}

/// A recording adds up the events of one name, so an event that is listed twice would count double.
fn number_duplicates(groups: &mut [Group]) {
    let mut seen: FxHashMap<String, u32> = FxHashMap::default();
    for event in groups.iter_mut().flatten() {
        let count = seen.entry(event.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            event.name += &format!("#{count}");
        }
    }
}
