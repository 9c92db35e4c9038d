//! The pass's work on the thread that unwinds.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use stallscope_bpf::sampler::{Capture, Occasion};
use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_perf::tracepoint::{self, Field};
use stallscope_perf::{Decoder, Record, Switch};
use stallscope_recording::{Event, Note, Rate};
use stallscope_stacks::EndedSegment;
use stallscope_types::{Pid, Timestamp};

use super::blocked::{BlockedThreadPoller, FORBIDDEN};
use super::event_info::{CounterRole, EventInfo};
use super::off_cpu::OffCpu;
use super::plan::{SWITCH_GUARD, SWITCH_SAMPLER, covers_every_cpu};
use super::processes::ProcessLives;
use super::python::PythonPoller;
use super::samples::CpuSamples;
use super::waits::SampledWaits;
use crate::events::describe_event;
use crate::sampling::{Chunks, Client, Flush, Live, Plan};

/// The events that the pass has opened.
pub(super) struct OwnEvents {
    /// `None` for those that only show switches between threads.
    events: Vec<Option<Event>>,
    fields: Vec<Vec<Field>>,
    group_starts: Vec<usize>,
    decoder: Arc<RwLock<Decoder>>,
    is_per_thread: bool,
    covers_every_cpu: bool,
}

impl OwnEvents {
    pub(super) fn new(
        host: &Host,
        plan: &Plan,
        decoder: Arc<RwLock<Decoder>>,
        is_per_thread: bool,
    ) -> io::Result<Self> {
        let formats = plan.support.capabilities.formats(&plan.groups, plan.sampling)?;
        let members = || plan.groups.iter().flatten();
        let events = members().zip(&formats).zip(&plan.frequencies).map(|((event, format), frequency)| {
            let described = describe_event(event.name.clone(), format);
            let rate = frequency.map_or(described.rate, Rate::Frequency);
            (![SWITCH_GUARD, SWITCH_SAMPLER].contains(&event.name.as_str()))
                .then_some(Event { rate, ..described })
        });
        let format_of = |event: &stallscope_perf::event::Event| {
            let mut parts = event.tracepoint().map(|_| event.name.split([':', '/', '#']))?;
            host.tracefs()?.format(parts.next()?, parts.next()?)
        };
        let fields =
            members().map(|event| tracepoint::fields(&format_of(event).unwrap_or_default())).collect();
        let mut group_starts = Vec::new();
        for group in &plan.groups {
            group_starts.extend(std::iter::repeat_n(group_starts.len(), group.len()));
        }
        let covers_every_cpu = covers_every_cpu(plan);
        Ok(Self { events: events.collect(), fields, group_starts, decoder, is_per_thread, covers_every_cpu })
    }
}

impl EventInfo for OwnEvents {
    fn event(&self, index: usize) -> Option<Event> {
        self.events.get(index)?.clone()
    }

    fn tracepoint_fields(&self, index: usize) -> &[Field] {
        self.fields.get(index).map_or(&[], Vec::as_slice)
    }

    fn counter(&self, id: u64) -> Option<CounterRole> {
        // Only this thread ever waits to write, so reading while its caller reads cannot block.
        let index = self.decoder.read().unwrap_or_else(PoisonError::into_inner).event_of(id)?;
        Some(CounterRole {
            event: self.events.get(index)?.as_ref().map(|_| index),
            is_per_thread: self.is_per_thread,
        })
    }

    fn group_start(&self, index: usize) -> usize {
        self.group_starts.get(index).copied().unwrap_or(index)
    }

    fn follows_threads(&self) -> Option<bool> {
        // A thread's event is also enabled on the cores that lack it, and that time is not to be made up for.
        (self.covers_every_cpu || !self.is_per_thread).then_some(self.is_per_thread)
    }
}

pub(super) struct CpuClient {
    events: OwnEvents,
    samples: CpuSamples,
    processes: ProcessLives,
    waits: Option<SampledWaits>,
    poller: Option<BlockedThreadPoller>,
    was_forbidden: bool,
    python: Option<PythonPoller>,
    /// The context switches that were sampled.
    switches: Arc<AtomicU64>,
}

impl CpuClient {
    pub(super) fn new(
        live: &mut Live<'_>,
        events: OwnEvents,
        processes: ProcessLives,
        switches: Arc<AtomicU64>,
    ) -> Self {
        let mut samples = CpuSamples::default();
        (0..events.events.len()).for_each(|index| _ = samples.event(&mut live.stacks, &events, index));
        let mut python = (!live.stacks.options().heap_frames).then(PythonPoller::default);
        python.iter_mut().for_each(|python| python.poll(live, samples.batch()));
        Self { events, samples, processes, waits: None, poller: None, was_forbidden: false, python, switches }
    }

    /// Collects waits too, starting with those of the threads of `processes` that are blocked already.
    pub(super) fn add_waits(&mut self, live: &mut Live<'_>, plan: &Plan, processes: &[Pid]) {
        let (frequency, stack_bytes) = (plan.sampling.frequency, plan.sampling.stack_bytes);
        if plan.samples_waits {
            self.waits = Some(SampledWaits::new(live, frequency, stack_bytes));
            return;
        }
        let switches = plan.groups.iter().flatten().position(|event| event.name == SWITCH_SAMPLER);
        self.samples.off_cpu = Some(OffCpu::new(&mut live.stacks, switches, frequency, stack_bytes));
        let poller = self.poller.insert(BlockedThreadPoller::new(stack_bytes, switches.is_some()));
        if let Some((off_cpu, batch)) = self.samples.waits() {
            poller.poll(&mut live.stacks, &mut live.machine, (off_cpu, batch), processes);
            off_cpu.start_at(now());
        }
    }
}

impl Client for CpuClient {
    const WANTS_EVERY_STACK: bool = true;

    fn handle(&mut self, live: &mut Live<'_>, time: Timestamp, record: &Record<'_>) {
        match (record, &mut self.poller) {
            (Record::Switch { direction: Switch::In, .. }, Some(_)) => {
                _ = self.switches.fetch_add(1, Relaxed)
            }
            (Record::Lost { .. }, Some(poller)) => poller.request(),
            _ => {}
        }
        self.processes.follow(&live.machine, time, record);
        self.samples.handle(&mut live.stacks, &mut live.machine, &self.events, (time, record));
    }

    fn handle_capture(&mut self, live: &mut Live<'_>, capture: &Capture<'_>) {
        if let Occasion::LastCounts = capture.occasion {
            return self.samples.end_thread(capture.sample.task.tid, capture.sample.own_counts);
        }
        self.processes.handle(&live.machine, capture);
        self.waits.iter_mut().for_each(|waits| waits.handle(live, capture, self.samples.batch()));
    }

    fn lose_waits(&mut self, count: u64) {
        self.waits.iter_mut().for_each(|waits| waits.add_losses(count));
    }

    fn timeout(&self) -> Duration {
        let python = self.python.as_ref().map_or(Duration::MAX, PythonPoller::timeout);
        self.poller.as_ref().map_or(python, |poller| poller.timeout().min(python))
    }

    fn poll(&mut self, live: &mut Live<'_>) {
        self.python.iter_mut().for_each(|python| python.poll(live, self.samples.batch()));
        let due =
            self.poller.as_mut().filter(|poller| poller.timeout().is_zero() && !live.shared.has_stopped());
        let Some((poller, waits)) = due.zip(self.samples.waits()) else { return };
        let processes = live.shared.family().processes();
        let is_allowed = poller.poll(&mut live.stacks, &mut live.machine, waits, &processes);
        if !is_allowed && !std::mem::replace(&mut self.was_forbidden, true) {
            live.writer.write(&Note::Warning(FORBIDDEN.to_owned()));
        }
    }

    fn is_full(&self) -> bool {
        self.samples.is_full()
    }

    fn take(&mut self, live: &mut Live<'_>, until: Timestamp, flush: Flush) -> Chunks {
        self.samples.cut_waits(until);
        self.processes.end_unreported(&live.machine, flush == Flush::Last);
        if flush == Flush::Last {
            self.processes.read_peaks(&live.machine);
            self.waits.iter_mut().for_each(|waits| waits.finish(live, self.samples.batch()));
        }
        let (samples, processes) = (self.samples.take(), self.processes.take());
        let waits = self.waits.as_mut().map(SampledWaits::take);
        Box::new(move |writer, namer| {
            writer.write(&samples);
            writer.write(&processes);
            waits.into_iter().for_each(|write| write(writer, namer));
        })
    }

    fn begin_segment(&mut self, live: &mut Live<'_>, ended: &EndedSegment) {
        self.processes.restate();
        self.waits.iter_mut().for_each(|waits| waits.carry(live, ended));
        self.samples
            .off_cpu
            .iter_mut()
            .for_each(|off_cpu| off_cpu.carry(&mut live.stacks, &mut live.machine, ended));
    }
}
