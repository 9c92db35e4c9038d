//! From the kernel's samples to those of a recording, for live records and for perf.data alike.

use rustc_hash::FxHashMap;
use stallscope_perf::{Record, tracepoint};
use stallscope_recording::{EventId, Sample, Samples};
use stallscope_stacks::{Machine, Stacks};
use stallscope_types::{Tid, Timestamp};

use super::counters::Totals;
use super::event_info::EventInfo;
use super::multiplexing::Multiplexing;
use super::off_cpu::OffCpu;
use super::own_counts::OwnCounts;

const SAMPLES_IN_A_CHUNK: usize = 32_768;
const FIELD_BYTES_IN_A_CHUNK: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct CpuSamples {
    /// Set it before the first record to collect waits too.
    pub(crate) off_cpu: Option<OffCpu>,
    events: FxHashMap<usize, EventId>,
    events_by_name: FxHashMap<String, EventId>,
    totals: Totals,
    own_counts: OwnCounts,
    multiplexing: Multiplexing,
    batch: Samples,
    /// Kept between samples for its memory.
    counts: Vec<(EventId, u64)>,
}

impl CpuSamples {
    /// The recording's entry for an event. Events of one name, such as cycles on two kinds of core, share it.
    pub(crate) fn event(
        &mut self,
        stacks: &mut Stacks,
        events: &impl EventInfo,
        index: usize,
    ) -> Option<EventId> {
        if let Some(id) = self.events.get(&index) {
            return Some(*id);
        }
        let event = events.event(index)?;
        let id = *self.events_by_name.entry(event.name.clone()).or_insert_with(|| stacks.add_event(event));
        Some(*self.events.entry(index).or_insert(id))
    }

    pub(crate) fn handle(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        events: &impl EventInfo,
        (time, record): (Timestamp, &Record<'_>),
    ) {
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.handle(stacks, machine, (time, record), &mut self.batch);
        }
        match record {
            Record::Sample(sample) => self.add(stacks, machine, events, sample),
            Record::Exit(task) => {
                self.totals.forget(task.tid);
                self.multiplexing.forget(task.tid);
            }
            _ => {}
        }
    }

    fn add(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        events: &impl EventInfo,
        sample: &stallscope_perf::Sample<'_>,
    ) {
        let Some(event) = self.event(stacks, events, sample.event) else { return };
        let mut weight = sample.period;
        self.counts.clear();
        let mut totals = std::mem::take(&mut self.totals);
        for &(index, growth) in totals.charge(events, sample) {
            match self.event(stacks, events, index) {
                Some(counted) if counted != event => self.counts.push((counted, growth)),
                _ => weight = growth,
            }
        }
        self.totals = totals;
        let first = events.group_start(sample.event);
        for member in (first..first + sample.own_counts.len()).filter(|member| *member != sample.event) {
            let counted = self.event(stacks, events, member).unwrap_or(event);
            self.counts.push((counted, 0));
        }
        let factor =
            events.follows_threads().map_or(1.0, |follows| self.multiplexing.factor(sample, event, follows));
        if factor > 1.0 {
            let counts = self.counts.iter_mut().map(|(_, growth)| growth);
            counts.chain([&mut weight]).for_each(|count| *count = (*count as f64 * factor) as u64);
        }
        if let Some((stack, innermost)) = stacks.stack(machine, sample) {
            stacks.count_own_sample(innermost);
            let thread = stacks.thread(machine, sample.task, sample.time);
            let (time, cpu, counters) = (sample.time, sample.cpu, &self.counts);
            let fields = &tracepoint::render(events.tracepoint_fields(sample.event), sample.raw);
            self.batch.push(Sample {
                time,
                thread,
                cpu,
                event,
                weight,
                stands_for: sample.stands_for,
                stack,
                counters,
                fields,
            });
            if !sample.own_counts.is_empty() {
                self.own_counts.charge(sample, weight, first, self.batch.counters_mut());
            }
        }
    }

    /// Takes in what each event has counted in a thread between its last sample and its end.
    pub(crate) fn end_thread(&mut self, tid: Tid, counts: &[[u8; 8]]) {
        self.own_counts.follow(tid, 0, counts, self.batch.counters_mut());
    }

    /// The samples since the last chunk.
    pub(super) fn batch(&mut self) -> &mut Samples {
        &mut self.batch
    }

    /// The waits, and the batch that their samples go to.
    pub(crate) fn waits(&mut self) -> Option<(&mut OffCpu, &mut Samples)> {
        Some((self.off_cpu.as_mut()?, &mut self.batch))
    }

    /// Makes samples of the waits so far. Every record up to `until` must have been handled.
    pub(crate) fn cut_waits(&mut self, until: Timestamp) {
        self.waits().into_iter().for_each(|(off_cpu, batch)| off_cpu.cut(until, batch));
    }

    /// Whether enough has gathered to be worth a chunk.
    pub(crate) fn is_full(&self) -> bool {
        self.batch.count() >= SAMPLES_IN_A_CHUNK || self.batch.field_bytes() >= FIELD_BYTES_IN_A_CHUNK
    }

    pub(crate) fn take(&mut self) -> Samples {
        self.own_counts.end_batch();
        std::mem::take(&mut self.batch)
    }
}
