//! The thread that gives live records to the stacks and to the client.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_bpf::sampler::{Capture, Feedback, Occasion};
use stallscope_perf::live::{Loss, Sampler, now};
use stallscope_perf::{Decoder, FileIdentity, Record, Sample};
use stallscope_recording::{Demand, GapKind, Note};
use stallscope_stacks::{Extent, ExtentFinding, Machine, RuntimeNews};
use stallscope_types::{Cpu, Pid, Tid, Timestamp};

use super::client::{Client, Flush, Live};
use super::drain::{Batch, Consumer};
use super::membership::Membership;
use super::new_threads::{self, NewThreads};
use super::write::{Message, Output};
use crate::gaps::Gaps;

/// Samples of this size take about a millisecond to unwind, which is worth starting a thread for.
const BYTES_FOR_A_THREAD: usize = 4 << 20;
/// The sink is asked for its demands at least this often.
const DEMAND_PERIOD: Duration = Duration::from_millis(400);

/// A CPU and an event.
type Slot = (Option<Cpu>, usize);

/// A thread that is born while we attach may inherit an event and be given it as well. For each thread, CPU and event,
/// this has the one descriptor whose samples count.
#[derive(Default)]
pub(super) struct ChosenDescriptors(FxHashMap<Tid, FxHashMap<Slot, Option<u64>>>);

impl ChosenDescriptors {
    fn counts(&mut self, &Sample { task, cpu, event, id, .. }: &Sample<'_>) -> bool {
        *self.0.entry(task.tid).or_default().entry((cpu, event)).or_insert(id) == id
    }
}

/// What the events are opened for.
pub(super) enum Following {
    /// With what gives new threads their events, where those are born without.
    Threads(ChosenDescriptors, Option<NewThreads>),
    Cpus(Membership),
}

impl Following {
    pub(super) fn threads(new_threads: Option<NewThreads>) -> Self {
        Self::Threads(ChosenDescriptors::default(), new_threads)
    }

    /// Whether `record` is the target's, and says what it seems to.
    fn keeps(&mut self, record: &Record<'_>) -> bool {
        match (self, record) {
            (Self::Cpus(membership), _) => return membership.keeps(record),
            // Events that were made for a launched program are on our own threads too.
            (Self::Threads(chosen, _), Record::Sample(sample)) => {
                return sample.task.pid != Pid(std::process::id()) && chosen.counts(sample);
            }
            (Self::Threads(chosen, _), Record::Exit(task)) => _ = chosen.0.remove(&task.tid),
            (Self::Threads(chosen, _), Record::Lost { samples: false, .. }) => chosen.0.clear(),
            _ => {}
        }
        true
    }
}

pub(super) struct Unwinder<'a, C> {
    live: Live<'a>,
    client: C,
    decoder: Arc<RwLock<Decoder>>,
    messages: Sender<Message>,
    following: Following,
    feedback: Option<Feedback>,
    /// How many threads could run at once.
    cpus: usize,
    gaps: Gaps,
    /// By perf's rings.
    reported_loss: Loss,
    warned: FxHashSet<String>,
}

/// The samples of `batch`, oldest first. All are perf's, or all are the BPF program's.
fn samples<'a>(batch: &'a Batch, decoder: &'a Decoder) -> impl Iterator<Item = Sample<'a>> + Send {
    let records = batch.records.records(decoder).filter_map(|(_, record)| match record {
        Ok(Record::Sample(sample)) => Some(sample),
        _ => None,
    });
    records.chain(
        batch
            .captures
            .iter()
            .filter(|capture| matches!(capture.occasion, Occasion::Sample))
            .map(|capture| capture.sample),
    )
}

impl<'a, C: Client> Unwinder<'a, C> {
    pub(super) fn new(
        live: Live<'a>,
        client: C,
        (decoder, messages): (Arc<RwLock<Decoder>>, Sender<Message>),
        following: Following,
        feedback: Option<Feedback>,
    ) -> Self {
        let (cpus, gaps, reported_loss) =
            (std::thread::available_parallelism().map_or(1, usize::from), Gaps::default(), Loss::default());
        let warned = FxHashSet::default();
        let mut unwinder =
            Self { live, client, decoder, messages, following, feedback, cpus, gaps, reported_loss, warned };
        unwinder.pass_on_news();
        unwinder
    }

    /// Handles batches until the queue closes. Output gathers for `flush_period` at most.
    pub(super) fn run(mut self, queue: &Consumer, flush_period: Duration) {
        let (mut flushed, mut settled) = (Instant::now(), Timestamp::default());
        loop {
            let timeout =
                flush_period.saturating_sub(flushed.elapsed()).min(self.client.timeout()).min(DEMAND_PERIOD);
            let handled = queue.next(timeout, |batches| {
                self.handle_all(batches);
                settled = batches.last().map_or(settled, |last| last.time);
            });
            match handled {
                Ok(()) => {}
                Err(RecvTimeoutError::Timeout) => settled = queue.settled().unwrap_or(settled),
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.client.poll(&mut self.live);
            let demand = self.live.writer.take_demand();
            if self.live.stacks.is_segment_full() || demand == Some(Demand::NewSegment) {
                self.flush(settled, Flush::Segment);
                let ended = self.live.stacks.end_segment();
                self.client.begin_segment(&mut self.live, &ended);
                self.warned.clear();
            } else if flushed.elapsed() >= flush_period || demand.is_some() || self.client.is_full() {
                flushed = Instant::now();
                self.flush(settled, Flush::Interval);
            }
        }
        if let Following::Threads(_, new_threads) = &mut self.following {
            new_threads.take().into_iter().for_each(|new_threads| new_threads.finish(self.live.shared));
        }
        self.add_unreported_loss();
        self.flush(self.live.shared.end.get().copied().unwrap_or(settled), Flush::Last);
    }

    fn flush(&mut self, until: Timestamp, flush: Flush) {
        let chunks = self.client.take(&mut self.live, until, flush);
        let stacks = &mut self.live.stacks;
        let interned =
            if flush == Flush::Interval { stacks.take() } else { stacks.take_rest(flush == Flush::Last) };
        let (own_samples, heat) = (stacks.take_own_samples(), stacks.heat());
        let output = Output { interned, own_samples, heat, chunks, gaps: self.gaps.take(), until, flush };
        // A thread that has failed is reported when it is joined.
        let _ = self.messages.send(Message::Output(Box::new(output)));
    }

    fn add_unreported_loss(&mut self) {
        let (Some(total), reported) = (self.live.shared.total_loss.get(), self.reported_loss) else { return };
        // Where the two kinds share a ring, its reports mix them, and only their sum is certain.
        let unreported =
            (total.samples + total.task_records).saturating_sub(reported.samples + reported.task_records);
        let task_records = total.task_records.saturating_sub(reported.task_records).min(unreported);
        self.gaps.add(GapKind::LostSamples, unreported - task_records);
        self.gaps.add(GapKind::LostTaskRecords, task_records);
        self.live.shared.lost.fetch_add(unreported - task_records, Relaxed);
    }

    fn follow_new_threads(&mut self, batch: &Batch) {
        let Following::Threads(_, Some(new_threads)) = &mut self.following else { return };
        // Opening events teaches the decoder their ids, which needs it to be free.
        let events = new_threads::thread_events(
            &batch.records,
            &self.decoder.read().unwrap_or_else(PoisonError::into_inner),
        );
        for event in events {
            let warning = new_threads.follow(self.live.machine.process(event.1.pid), self.live.shared, event);
            warning.into_iter().for_each(|text| self.live.writer.write(&Note::Warning(text)));
        }
    }

    fn follow_replugged_cpus(&mut self) {
        let shared = self.live.shared;
        if !shared.has_replugged_cpu.swap(false, Relaxed) {
            return;
        }
        let reopened = shared.sampler().iter_mut().try_for_each(Sampler::reopen_task_records);
        let mut text = "A CPU came online, as after a suspend. What ran on it in its first tenth of a second was not sampled.".to_owned();
        text.extend(
            reopened.err().map(|error| format!(" Files that were mapped later may be unknown: {error}.")),
        );
        self.live.writer.write(&Note::Warning(text));
        let missed = Record::Lost { count: 0, samples: false };
        self.following.keeps(&missed);
        self.handle(now(), &missed);
    }

    fn handle_all(&mut self, batches: &[Batch]) {
        self.follow_replugged_cpus();
        // New threads go first, since unwinding may have to read large files.
        batches.iter().for_each(|batch| self.follow_new_threads(batch));
        let decoder = Arc::clone(&self.decoder);
        let decoder = decoder.read().unwrap_or_else(PoisonError::into_inner);
        let threads = (batches.iter().map(Batch::size).sum::<usize>() / BYTES_FOR_A_THREAD).min(self.cpus);
        if C::WANTS_EVERY_STACK && threads > 1 {
            let samples: Vec<Sample<'_>> =
                batches.iter().flat_map(|batch| samples(batch, &decoder)).collect();
            self.live.stacks.unwind_ahead(&self.live.machine, &samples, threads);
        }
        batches.iter().for_each(|batch| self.handle_batch(batch, &decoder));
        self.teach_tops();
        self.pass_on_news();
    }

    fn handle_batch(&mut self, batch: &Batch, decoder: &Decoder) {
        self.live.stacks.begin_batch(batch.time);
        let mut captures = batch.captures.iter().peekable();
        for (time, record) in batch.records.records(decoder) {
            while let Some(capture) = captures.next_if(|capture| capture.sample.time < time) {
                self.handle_capture(capture);
            }
            let record = record.unwrap_or(Record::Dropped(1));
            if self.following.keeps(&record) {
                self.handle(time, &record);
            }
        }
        captures.for_each(|capture| self.handle_capture(capture));
        self.client.lose_waits(batch.captures.lost_waits);
        self.gaps.add(GapKind::LostSamples, batch.captures.lost);
        self.gaps.add(GapKind::LostFrees, batch.captures.lost_frees);
        self.live.shared.lost.fetch_add(batch.captures.lost, Relaxed);
    }

    fn handle_capture(&mut self, capture: Capture<'_>) {
        let sample = &capture.sample;
        if let Following::Cpus(membership) = &mut self.following
            && !matches!(capture.occasion, Occasion::LastCounts | Occasion::ThreadExit(_))
            && membership.admit(sample.task.pid)
        {
            self.live.shared.family().add(&[sample.task.pid]);
        }
        if let Some(path) =
            self.feedback.as_mut().zip(capture.cgroup).and_then(|(it, id)| it.cgroups.path(id))
        {
            self.live.stacks.place_thread(sample.task, path);
        }
        self.live.stacks.take_in_heap(sample);
        match capture.occasion {
            Occasion::Sample => self.handle(sample.time, &Record::Sample(capture.sample)),
            Occasion::LastStack => self.live.stacks.note_exit(&mut self.live.machine, sample),
            _ => self.client.handle_capture(&mut self.live, &capture),
        }
    }

    fn handle(&mut self, time: Timestamp, record: &Record<'_>) {
        let shared = self.live.shared;
        match record {
            Record::Sample(_) | Record::Operation(_) => _ = shared.samples.fetch_add(1, Relaxed),
            Record::Mmap(mmap) if mmap.identity != FileIdentity::Unknown => {
                shared.last_mapping.store(time.0, Relaxed)
            }
            Record::TraceWritten { truncated: true, .. } => self.restart_trace(),
            Record::Lost { count, samples: true } => {
                self.reported_loss.samples += count;
                shared.lost.fetch_add(*count, Relaxed);
            }
            Record::Lost { count, samples: false } => self.reported_loss.task_records += count,
            _ => {}
        }
        if !matches!(record, Record::Sample(_) | Record::Operation(_) | Record::Switch { .. }) {
            shared.family().follow(record, matches!(self.following, Following::Threads(..)));
        }
        self.gaps.follow(time, record);
        self.client.handle(&mut self.live, time, record);
        self.live.stacks.follow(&mut self.live.machine, time, record);
        // An interpreter that has just been mapped is about to run.
        if matches!(record, Record::Mmap(_)) {
            self.pass_on_news();
        }
    }

    fn pass_on_news(&mut self) {
        let RuntimeNews { layouts, warnings, has_read_late } = self.live.stacks.take_news();
        if let Some(Feedback { pythons, .. }) = &mut self.feedback {
            layouts.into_iter().for_each(|(pid, layout)| pythons.set(pid, layout));
        }
        for warning in warnings.into_iter().filter(|warning| self.warned.insert(warning.clone())) {
            self.live.writer.write(&Note::Warning(warning));
        }
        if has_read_late {
            self.live.shared.last_late_read.store(now().0, Relaxed);
        }
    }

    fn restart_trace(&self) {
        if let Some(Err(error)) = self.live.shared.sampler().as_ref().map(Sampler::start_samples) {
            let text =
                format!("The trace stopped when its buffer was full, and could not be restarted: {error}.");
            self.live.writer.write(&Note::Warning(text));
        }
    }

    /// Tells the BPF program what the walks have found out about the ends of stacks.
    fn teach_tops(&mut self) {
        let Some(Feedback { tops, .. }) = &mut self.feedback else { return };
        tops.begin_batch();
        for Extent { pid, stack_pointer, finding } in self.live.stacks.take_extents() {
            match finding {
                ExtentFinding::Top(found) => tops.learn(pid, stack_pointer, found.top, found.anchor),
                ExtentFinding::WrongTop => tops.forget(pid, stack_pointer),
                ExtentFinding::Needed(bytes) => tops.needed(pid, bytes),
            }
        }
    }
}
