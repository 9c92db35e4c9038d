//! Samples, and the gaps among them.

use serde::{Deserialize, Serialize};
use stallscope_types::{Cpu, Timestamp};

use crate::payload::{ClockOffset, Gap, Payload, Scope, SegmentIds, TimeRange, decode_extended};
use crate::setup::PassKind;
use crate::table::{EventId, StackId, ThreadId};

/// A snapshot of a running thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample<'a> {
    /// When.
    pub time: Timestamp,
    /// Who.
    pub thread: ThreadId,
    /// Where, if that was recorded.
    pub cpu: Option<Cpu>,
    /// The event that caused it.
    pub event: EventId,
    /// How much of that event it stands for.
    pub weight: u64,
    /// How many samples that is the weight of. It is more than one where a stack was too deep to copy each time.
    pub stands_for: u32,
    /// What was running.
    pub stack: StackId,
    /// How much the other counters of the event's group grew since the last sample.
    pub counters: &'a [(EventId, u64)],
    /// The fields of a tracepoint, as `name=value` with spaces between; empty for other events.
    pub fields: &'a str,
}

impl PassKind {
    /// Samples of what runs on a CPU, and with them of where threads wait. A perf.data file is one such pass.
    pub const CPU: Self = Self::named("cpu");
}

/// A batch of samples, stored by column because like values compress well together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Samples {
    /// Each time less the one before it.
    time_steps: Vec<i64>,
    threads: Vec<ThreadId>,
    cpus: Vec<Option<Cpu>>,
    events: Vec<EventId>,
    weights: Vec<u64>,
    stacks: Vec<StackId>,
    counter_counts: Vec<u16>,
    counters: Vec<(EventId, u64)>,
    gaps: Vec<Gap>,
    /// For the rows that have any.
    fields: Vec<(usize, String)>,
    /// For the rows that stand for more than one.
    stands_for: Vec<(usize, u32)>,
    #[serde(skip)]
    last_time: Timestamp,
    #[serde(skip)]
    field_bytes: usize,
}

impl Samples {
    /// Adds a sample.
    pub fn push(&mut self, sample: Sample<'_>) {
        if !sample.fields.is_empty() {
            self.fields.push((self.count(), sample.fields.to_owned()));
            self.field_bytes += sample.fields.len();
        }
        self.stands_for
            .extend((sample.stands_for != 1).then_some((self.time_steps.len(), sample.stands_for)));
        self.time_steps.push(sample.time.0.wrapping_sub(self.last_time.0).cast_signed());
        self.last_time = sample.time;
        self.threads.push(sample.thread);
        self.cpus.push(sample.cpu);
        self.events.push(sample.event);
        self.weights.push(sample.weight);
        self.stacks.push(sample.stack);
        // A perf record is too small to hold more counters than this can count.
        self.counter_counts.push(sample.counters.len() as u16);
        self.counters.extend_from_slice(sample.counters);
    }

    /// The counters of all samples so far, in order.
    pub fn counters_mut(&mut self) -> &mut [(EventId, u64)] {
        &mut self.counters
    }

    /// Adds a gap.
    pub fn push_gap(&mut self, gap: Gap) {
        self.gaps.push(gap);
    }

    /// The number of samples.
    pub fn count(&self) -> usize {
        self.time_steps.len()
    }

    /// The size of the tracepoints' fields that have been added.
    pub fn field_bytes(&self) -> usize {
        self.field_bytes
    }

    /// The samples, as far as every column has a value for them.
    pub fn iter(&self) -> impl Iterator<Item = Sample<'_>> {
        let (mut time, mut counters) = (0u64, self.counters.as_slice());
        let (mut fields, mut stands_for) = (self.fields.iter().peekable(), self.stands_for.iter().peekable());
        self.time_steps.iter().enumerate().map_while(move |(row, step)| {
            time = time.wrapping_add_signed(*step);
            Some(Sample {
                time: Timestamp(time),
                thread: *self.threads.get(row)?,
                cpu: *self.cpus.get(row)?,
                event: *self.events.get(row)?,
                weight: *self.weights.get(row)?,
                stands_for: stands_for.next_if(|(own, _)| *own == row).map_or(1, |(_, count)| *count.max(&1)),
                stack: *self.stacks.get(row)?,
                counters: counters.split_off(..usize::from(*self.counter_counts.get(row)?))?,
                fields: fields.next_if(|(own, _)| *own == row).map_or("", |(_, text)| text),
            })
        })
    }
}

impl Payload for Samples {
    const KIND: u16 = 4;
    const VERSION: u16 = 4;
    const SCOPE: Scope = Scope::Interval;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        decode_extended(bytes, 2)
    }

    fn is_empty(&self) -> bool {
        self.time_steps.is_empty() && self.gaps.is_empty()
    }

    fn time_range(&self) -> Option<TimeRange> {
        TimeRange::of(self.iter().map(|sample| sample.time))
    }

    fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    fn shift(&mut self, by: ClockOffset) {
        self.time_steps.iter_mut().take(1).for_each(|first| *first = first.wrapping_add(by.0));
        self.gaps.iter_mut().for_each(|gap| by.apply(&mut gap.time));
    }

    fn translate(&mut self, ids: &SegmentIds) {
        self.threads.iter_mut().for_each(|thread| *thread = ids.threads.get(*thread));
        self.stacks.iter_mut().for_each(|stack| *stack = ids.stacks.get(*stack));
        let counted = self.counters.iter_mut().map(|(event, _)| event);
        self.events.iter_mut().chain(counted).for_each(|event| *event = ids.events.get(*event));
    }
}
