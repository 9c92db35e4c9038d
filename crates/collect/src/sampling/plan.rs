//! The rates of a pass's events and the size of its rings, from what was asked for and what the machine can do.

use rustc_hash::FxHashMap;
use stallscope_bpf::probe;
use stallscope_perf::Rate;
use stallscope_perf::event::{Encoding, Event, Group};
use stallscope_perf::live::Sampling;
use stallscope_recording::StackSource;

use super::detune::detuned;
use crate::events::Support;

/// A ring should hold this much time, because that is how long a busy machine may keep us waiting.
const RING_MILLISECONDS: u64 = 100;
const SMALLEST_RING: usize = 512 << 10;
const LARGEST_RING: usize = 16 << 20;
pub(super) const ALL_RINGS: usize = 512 << 20;
/// The BPF program's rings are shared by all CPUs.
const BPF_RING: usize = 4 << 20;
const SMALLEST_BPF_RING: usize = 64 << 10;
const BPF_STACK_BYTES: u32 = 1 << 20;

/// Unless the user chooses, perf copies a stack of 24 KiB, with room for a signal frame.
const PERF_STACK_BYTES: u32 = 32 << 10;
/// A perf record holds no more.
pub(super) const LARGEST_PERF_COPY: u32 = 65_528;

/// How to sample.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Samples for each second on a CPU.
    pub frequency: u64,
    /// The most of a stack that a sample copies, if that is not to be the source's default.
    pub stack_bytes: Option<u32>,
    /// Who is to copy stacks, if the user chose.
    pub source: Option<StackSource>,
    /// The size of each CPU's ring, if the user chose one.
    pub ring_bytes: Option<usize>,
    /// Whether to read lines and inlined functions.
    pub lines: bool,
    /// Whether it runs all the time, so that its own cost counts for more than detail does.
    pub is_continuous: bool,
}

impl Options {
    /// What perf is asked for, within its limits. With `memory`, samples are about accesses to memory.
    pub(crate) fn sampling(&self, support: &Support, memory: bool) -> Sampling {
        let frequency = self.frequency.min(support.permissions.max_sample_rate.unwrap_or(u64::MAX));
        let stack_bytes =
            self.stack_bytes.unwrap_or(PERF_STACK_BYTES).min(LARGEST_PERF_COPY).next_multiple_of(8);
        Sampling { frequency, stack_bytes, memory }
    }
}

/// The events that a pass will open.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) support: Support,
    pub(crate) options: Options,
    pub(crate) sampling: Sampling,
    pub(crate) groups: Vec<Group>,
    /// For each event of those that samples by frequency, the one that was asked for.
    pub(crate) frequencies: Vec<Option<u64>>,
    /// The event of Arm's statistical profiler, which is in no group.
    pub(crate) spe: Option<Event>,
    pub(crate) ring_bytes: usize,
    pub(crate) source: StackSource,
    /// Whether the BPF program samples waits too.
    pub(crate) samples_waits: bool,
    /// Whether it reports the arguments of each program.
    pub(crate) keeps_arguments: bool,
    /// How it is to be attached to allocators, if at all.
    pub(crate) probes: Option<probe::Support>,
}

impl Plan {
    /// For `groups` that together give about `samples_per_second` on a busy CPU.
    pub(crate) fn new(
        support: Support,
        options: Options,
        sampling: Sampling,
        mut groups: Vec<Group>,
        samples_per_second: u64,
    ) -> Self {
        let needed = || ring_bytes(samples_per_second, sampling.stack_bytes, support.cpus.len());
        let ring_bytes = options.ring_bytes.unwrap_or_else(needed).next_power_of_two();
        let limit = support.permissions.max_sample_rate.unwrap_or(u64::MAX);
        let frequencies = detune(&mut groups, sampling.frequency, limit);
        Self {
            support,
            options,
            sampling,
            groups,
            frequencies,
            spe: None,
            ring_bytes,
            source: StackSource::Perf,
            samples_waits: false,
            keeps_arguments: false,
            probes: None,
        }
    }

    /// For `groups` whose samples the BPF program takes.
    pub(crate) fn for_bpf(support: Support, options: Options, groups: Vec<Group>) -> Self {
        let (stack_bytes, ring_bytes) = copy_limit(&options);
        let sampling = Sampling { stack_bytes, ..options.sampling(&support, false) };
        Self { ring_bytes, source: StackSource::Bpf, ..Self::new(support, options, sampling, groups, 0) }
    }

    /// For the `event` of Arm's statistical profiler. That puts nothing in the rings, and needs the locked memory for its own.
    pub(crate) fn for_spe(
        support: Support,
        options: Options,
        sampling: Sampling,
        event: Option<Event>,
    ) -> Self {
        let ring_bytes = options.ring_bytes.unwrap_or(0).next_power_of_two();
        Self {
            support,
            options,
            sampling,
            groups: Vec::new(),
            frequencies: Vec::new(),
            spe: event,
            ring_bytes,
            source: StackSource::Perf,
            samples_waits: false,
            keeps_arguments: false,
            probes: None,
        }
    }

    /// For the records of mappings and tasks alone.
    pub(crate) fn for_task_records(support: Support, options: Options) -> Self {
        let sampling = options.sampling(&support, true);
        Self::for_spe(support, options, sampling, None)
    }

    /// ` at 1000 Hz` for these `groups`, or nothing if one of their events has a rate of its own.
    pub(crate) fn rate_in_words(sampling: Sampling, groups: &[Group]) -> String {
        let has_own_rate =
            |event: &Event| event.rate.is_some() || event.encodings.iter().any(Encoding::is_discrete);
        match groups.is_empty() || groups.iter().flatten().any(has_own_rate) {
            true => String::new(),
            false => format!(" at {} Hz", sampling.frequency),
        }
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

/// The most that the BPF program copies, and the size of a ring. A ring holds at least two such copies.
fn copy_limit(options: &Options) -> (u32, usize) {
    let wanted = options.stack_bytes.unwrap_or(BPF_STACK_BYTES) as usize;
    let ring = options.ring_bytes.unwrap_or(BPF_RING.max(4 * wanted));
    let ring = ring.max(SMALLEST_BPF_RING).max(rustix::param::page_size()).next_power_of_two();
    (wanted.min(ring / 2).next_multiple_of(8) as u32, ring)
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

    #[test]
    fn a_ring_holds_two_of_the_largest_copies() {
        let limit = |stack_bytes, ring_bytes| {
            copy_limit(&Options {
                frequency: 1000,
                stack_bytes,
                ring_bytes,
                source: None,
                lines: false,
                is_continuous: false,
            })
        };
        assert_eq!(
            [limit(None, None), limit(Some(8 << 20), None)],
            [(1 << 20, 4 << 20), (8 << 20, 32 << 20)]
        );
        assert_eq!(limit(None, Some(100 << 10)), (64 << 10, 128 << 10));
    }
}
