//! Deciding what to sample, from what was asked for and what the machine can do.

use rustc_hash::FxHashMap;
use stallscope_host::Host;
use stallscope_perf::Rate;
use stallscope_perf::event::{Catalog, Encoding, Event, Group};
use stallscope_perf::live::Sampling;
use stallscope_recording::{CoreCounters, MemorySetup, MemorySource};

use super::detune::detuned;
use super::{Events, Options, SamplingError};
use crate::events::Support;
use crate::memory::USUAL_LINE_SIZE;

/// A ring should hold this much time, because that is how long a busy machine may keep us waiting.
const RING_MILLISECONDS: u64 = 100;
const SMALLEST_RING: usize = 512 << 10;
const LARGEST_RING: usize = 16 << 20;
const ALL_RINGS: usize = 512 << 20;

/// The name of a counter that we add to a group that counts for a whole CPU. If it has grown
/// between two samples, the other counters have mixed several threads.
pub(super) const SWITCH_GUARD: &str = "[context switches]";

/// The name of the event that samples each thread as it leaves its CPU.
pub(super) const SWITCH_SAMPLER: &str = "[switches out]";
/// Rings are sized for so many switches in each second on a CPU.
const EXPECTED_SWITCHES: u64 = 4000;

/// What a recording will sample.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What the machine allows.
    pub support: Support,
    /// Samples for each second on a CPU, within the kernel's limit.
    pub frequency: u64,
    /// The events in words.
    pub description: String,
    pub(crate) groups: Vec<Group>,
    /// For each event of those that samples by frequency, the one that was asked for.
    pub(crate) frequencies: Vec<Option<u64>>,
    has_one_rate: bool,
    pub(crate) cores: Vec<CoreCounters>,
    pub(crate) memory: Option<MemorySetup>,
    /// The event of Arm's statistical profiler, which is in no group.
    pub(crate) spe: Option<Event>,
    pub(crate) sampling: Sampling,
    pub(crate) ring_bytes: usize,
}

impl Plan {
    /// Whether the machine has hardware counters.
    pub fn has_pmu(&self) -> bool {
        !self.support.pmus.is_empty()
    }

    /// Whether each event that leads a group exists on every kind of core.
    pub(super) fn covers_every_cpu(&self) -> bool {
        let leaders = || self.groups.iter().filter_map(|group| group.first());
        leaders().all(|leader| {
            let encodings =
                || leaders().filter(|other| other.name == leader.name).flat_map(|other| &other.encodings);
            let is_covered = |cpu| {
                encodings().any(|encoding| encoding.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)))
            };
            self.support.cpus.iter().all(is_covered)
        })
    }

    /// The samples in each second on a CPU, unless an event has a rate of its own.
    pub fn rate(&self) -> Option<u64> {
        self.has_one_rate.then_some(self.frequency)
    }

    /// The index of the event that samples switches, if there is one.
    pub(super) fn switch_sampler(&self) -> Option<usize> {
        self.groups.iter().flatten().position(|event| event.name == SWITCH_SAMPLER)
    }

    pub(crate) fn new(host: &Host, mut support: Support, options: &Options) -> Result<Self, SamplingError> {
        // Nothing inherits the events of a CPU, so every kernel can read those with each sample.
        support.capabilities.inherited_reads |= options.target.is_wide();
        let frequency = options.frequency.min(support.permissions.max_sample_rate.unwrap_or(u64::MAX));
        let source = if let Events::Memory(choice, _) = &options.events { Some(choice.source) } else { None };
        let sampling = Sampling {
            frequency,
            stack_bytes: options.stack_bytes.next_multiple_of(8),
            memory: source.is_some(),
        };
        let memory = source.map(|source| MemorySetup {
            source,
            line_size: host.cache_line_size().unwrap_or(USUAL_LINE_SIZE),
            period: (source == MemorySource::Timer).then(|| 1_000_000_000 / frequency.max(1)),
        });
        let catalog = Catalog::new(host);
        let (mut groups, cores, description) = match &options.events {
            Events::Listed(list) => {
                let mut groups = checked(&support, catalog.parse(list)?, sampling)?;
                if !support.capabilities.inherited_reads {
                    read_if_multiplexed(&support, &mut groups);
                }
                (groups, Vec::new(), list.clone())
            }
            Events::Memory(choice, _) => {
                (choice.groups.clone(), Vec::new(), choice.source.title().to_owned())
            }
            _ if support.pmus.is_empty() => {
                (catalog.parse("cpu-clock")?, Vec::new(), "cpu-clock (there is no PMU)".to_owned())
            }
            Events::Plain => (catalog.parse("cycles")?, Vec::new(), "cycles".to_owned()),
            Events::Topdown => {
                let topdown = support.topdown(host, &catalog);
                let description =
                    if topdown.cores.is_empty() { "cycles" } else { "cycles, with top-down counters" };
                (topdown.groups, topdown.cores, description.to_owned())
            }
        };
        let spe = groups.pop_if(|_| source == Some(MemorySource::Spe)).and_then(|mut group| group.pop());
        if options.target.is_wide() {
            let guard = Event {
                name: SWITCH_GUARD.to_owned(),
                ..catalog.parse("context-switches")?.concat().remove(0)
            };
            let is_read = |group: &&mut Group| group.iter().any(|event| event.modifiers.read);
            groups.iter_mut().filter(is_read).for_each(|group| group.push(guard.clone()));
        }
        // Top-down groups take turns, but events that the user lists sample side by side.
        let at_once = if matches!(options.events, Events::Listed(_) | Events::Memory(..)) {
            groups.len() as u64
        } else {
            1
        };
        let has_own_rate =
            |event: &Event| event.rate.is_some() || event.encodings.iter().any(Encoding::is_discrete);
        let has_one_rate = spe.is_none() && !groups.iter().flatten().any(has_own_rate);
        let mut rate = frequency.saturating_mul(at_once);
        if options.off_cpu && support.capabilities.kernel {
            let mut event = Event {
                name: SWITCH_SAMPLER.to_owned(),
                rate: Some(Rate::Period(1)),
                ..catalog.parse("context-switches")?.concat().remove(0)
            };
            event.modifiers.switches = true;
            groups.push(vec![event]);
            rate = rate.saturating_add(EXPECTED_SWITCHES);
        }
        // SPE puts nothing in these rings, and needs the locked memory for its own.
        let needed =
            if spe.is_some() { 0 } else { ring_bytes(rate, sampling.stack_bytes, support.cpus.len()) };
        let ring_bytes = options.ring_bytes.unwrap_or(needed).next_power_of_two();
        let frequencies =
            detune(&mut groups, frequency, support.permissions.max_sample_rate.unwrap_or(u64::MAX));
        Ok(Self {
            support,
            frequency,
            description,
            groups,
            frequencies,
            has_one_rate,
            cores,
            memory,
            spe,
            sampling,
            ring_bytes,
        })
    }
}

/// Moves each event that samples by frequency slightly off it, and returns the frequencies that were asked for.
fn detune(groups: &mut [Group], frequency: u64, limit: u64) -> Vec<Option<u64>> {
    let mut drawn: FxHashMap<u64, f64> = FxHashMap::default();
    let mut detune = |event: &mut Event| {
        let asked = match event.rate {
            Some(Rate::Frequency(hertz)) => hertz,
            None if !event.encodings.iter().any(Encoding::is_discrete) => frequency,
            _ => return None,
        };
        let rate = *drawn.entry(asked).or_insert_with(|| detuned(asked, limit));
        // A timer's period can be exact. Other events take whole frequencies, which below 100 Hz stay as they are.
        let whole = asked.saturating_add_signed((rate - asked as f64) as i64);
        event.rate =
            Some(if event.is_clock() { Rate::Period((1e9 / rate) as u64) } else { Rate::Frequency(whole) });
        Some(asked)
    };
    groups.iter_mut().flatten().map(&mut detune).collect()
}

/// Refuses what the kernel would, with the name of the event at fault, and settles each `P`.
fn checked(
    support: &Support,
    mut groups: Vec<Group>,
    sampling: Sampling,
) -> Result<Vec<Group>, SamplingError> {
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
                return Err(SamplingError::Event { name: event.name.clone(), cause });
            }
        }
        support.check_group(group)?;
    }
    number_namesakes(&mut groups);
    Ok(groups)
}

/// Only an event that is read with each sample tells how long it was off the counters. Where new threads cannot
/// inherit such an event, that is worth its cost only if the events do not all fit at once.
fn read_if_multiplexed(support: &Support, groups: &mut [Group]) {
    let takes_turns = |event: &Event| event.encodings.iter().any(Encoding::takes_turns);
    if support.check_group(&groups.concat().into_iter().filter(takes_turns).collect()).is_err() {
        let single = groups.iter_mut().filter(|group| group.len() == 1).flatten();
        single.filter(|event| takes_turns(event)).for_each(|event| event.modifiers.read = true);
    }
}

fn too_frequent(support: &Support, event: &Event) -> Option<String> {
    let limit = support.permissions.max_sample_rate?;
    matches!(event.rate, Some(Rate::Frequency(hertz)) if hertz > limit)
        .then(|| format!("this kernel allows at most freq={limit} (kernel.perf_event_max_sample_rate)"))
}

/// A recording adds up the events of one name, so an event that is listed twice would count double.
fn number_namesakes(groups: &mut [Group]) {
    let mut seen: FxHashMap<String, u32> = FxHashMap::default();
    for event in groups.iter_mut().flatten() {
        let count = seen.entry(event.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            event.name += &format!("#{count}");
        }
    }
}

fn ring_bytes(samples_per_second: u64, stack_bytes: u32, cpus: usize) -> usize {
    // The kernel takes room for a whole copy, however little of the stack there is.
    let wanted =
        samples_per_second.saturating_mul(u64::from(stack_bytes) + 512).saturating_mul(RING_MILLISECONDS)
            / 1000;
    let share = (ALL_RINGS / cpus.max(1).next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
    wanted.clamp(SMALLEST_RING as u64, share as u64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_follow_the_frequency_and_stay_bounded_on_a_large_machine() {
        assert_eq!(ring_bytes(1000, 32768, 1).next_power_of_two(), 4 << 20);
        assert_eq!(ring_bytes(5000, 32768, 256), 2 << 20);
    }
}
