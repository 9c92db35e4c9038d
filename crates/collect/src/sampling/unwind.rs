//! The thread that gives live records to the stacks and to the client.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_perf::live::{Batch, Loss, Sampler, now};
use stallscope_perf::{Decoder, Record, Sample};
use stallscope_recording::{GapKind, Note};
use stallscope_stacks::Machine;
use stallscope_types::{Cpu, Pid, Tid, Timestamp};

use super::client::{Client, Flush, Live};
use super::drain::Consumer;
use super::new_threads::{self, NewThreads};
use super::write::{Message, Output};
use crate::gaps::Gaps;

/// With the queue empty, every record that is older than this has been handled.
const SETTLED_NANOSECONDS: u64 = 300_000_000;

/// A CPU and an event.
type Slot = (Option<Cpu>, usize);

/// A thread that is born while we attach may inherit an event and be given it as well. For each thread, CPU and event,
/// this has the one descriptor whose samples count.
#[derive(Default)]
struct ChosenDescriptors(FxHashMap<Tid, FxHashMap<Slot, Option<u64>>>);

impl ChosenDescriptors {
    fn counts(&mut self, &Sample { task, cpu, event, id, .. }: &Sample<'_>) -> bool {
        *self.0.entry(task.tid).or_default().entry((cpu, event)).or_insert(id) == id
    }
}

pub(super) struct Unwinder<'a, C> {
    live: Live<'a>,
    client: C,
    decoder: Arc<RwLock<Decoder>>,
    messages: Sender<Message>,
    /// Whether events are opened for threads, and not for CPUs.
    is_per_thread: bool,
    /// Where new threads are born without events.
    new_threads: Option<NewThreads>,
    chosen: ChosenDescriptors,
    gaps: Gaps,
    reported_loss: Loss,
}

impl<'a, C: Client> Unwinder<'a, C> {
    pub(super) fn new(
        live: Live<'a>,
        client: C,
        (decoder, messages): (Arc<RwLock<Decoder>>, Sender<Message>),
        is_per_thread: bool,
        new_threads: Option<NewThreads>,
    ) -> Self {
        let (chosen, gaps, reported_loss) = Default::default();
        Self { live, client, decoder, messages, is_per_thread, new_threads, chosen, gaps, reported_loss }
    }

    /// Handles batches until the queue closes. Output gathers for `flush_period` at most.
    pub(super) fn run(mut self, queue: &Consumer, flush_period: Duration) {
        let (mut flushed, mut settled) = (Instant::now(), Timestamp::default());
        loop {
            let timeout = flush_period.saturating_sub(flushed.elapsed()).min(self.client.timeout());
            let handled = queue.next(timeout, |time, batch| {
                self.handle(time, batch);
                settled = time;
            });
            match handled {
                Ok(()) => {}
                Err(RecvTimeoutError::Timeout) => {
                    settled = settled.max(Timestamp(now().0.saturating_sub(SETTLED_NANOSECONDS)))
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.client.poll(&mut self.live);
            if self.live.stacks.is_segment_full() {
                self.flush(settled, Flush::Segment);
                let ended = self.live.stacks.end_segment();
                self.client.begin_segment(&mut self.live, &ended);
            } else if flushed.elapsed() >= flush_period || self.client.is_full() {
                flushed = Instant::now();
                self.flush(settled, Flush::Interval);
            }
        }
        self.new_threads.take().into_iter().for_each(|new_threads| new_threads.finish(self.live.shared));
        self.add_unreported_loss();
        self.flush(self.live.shared.end.get().copied().unwrap_or(settled), Flush::Last);
    }

    fn flush(&mut self, until: Timestamp, flush: Flush) {
        let chunks = self.client.take(&mut self.live, until, flush);
        let stacks = &mut self.live.stacks;
        let interned =
            if flush == Flush::Interval { stacks.take() } else { stacks.take_rest(flush == Flush::Last) };
        let (own_samples, heat) = (stacks.take_own_samples(), stacks.heat().clone());
        let output = Output { interned, own_samples, heat, chunks, gaps: self.gaps.take(), flush };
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
        let Some(new_threads) = &mut self.new_threads else { return };
        // Opening events teaches the decoder their ids, which needs it to be free.
        let events =
            new_threads::thread_events(batch, &self.decoder.read().unwrap_or_else(PoisonError::into_inner));
        for event in events {
            let warning = new_threads.follow(self.live.machine.process(event.1.pid), self.live.shared, event);
            warning.into_iter().for_each(|text| self.live.writer.write(&Note::Warning(text)));
        }
    }

    fn handle(&mut self, time: Timestamp, batch: &Batch) {
        // New threads go first, since unwinding may have to read large files.
        self.follow_new_threads(batch);
        self.live.stacks.begin_batch(time);
        let decoder = self.decoder.read().unwrap_or_else(PoisonError::into_inner);
        let (ourselves, shared, mut is_paused) = (Pid(std::process::id()), self.live.shared, false);
        for (time, record) in batch.records(&decoder) {
            let record = record.unwrap_or(Record::Dropped(1));
            match &record {
                // Events that were made for a launched program are on our own threads too.
                Record::Sample(sample)
                    if self.is_per_thread
                        && (sample.task.pid == ourselves || !self.chosen.counts(sample)) =>
                {
                    continue;
                }
                Record::Sample(_) | Record::Operation(_) => _ = shared.samples.fetch_add(1, Relaxed),
                Record::TraceWritten { truncated: true, .. } => is_paused = true,
                Record::Exit(task) => _ = self.chosen.0.remove(&task.tid),
                Record::Lost { count, samples: true } => {
                    self.reported_loss.samples += count;
                    shared.lost.fetch_add(*count, Relaxed);
                }
                Record::Lost { count, samples: false } => {
                    self.reported_loss.task_records += count;
                    self.chosen.0.clear();
                }
                _ => {}
            }
            if !matches!(record, Record::Sample(_) | Record::Operation(_) | Record::Switch { .. }) {
                shared.family().follow(&record, self.is_per_thread);
            }
            self.gaps.follow(time, &record);
            self.client.handle(&mut self.live, time, &record);
            self.live.stacks.follow(&mut self.live.machine, time, &record);
        }
        drop(decoder);
        if is_paused && let Some(Err(error)) = shared.sampler().as_ref().map(Sampler::start_samples) {
            let text =
                format!("The trace stopped when its buffer was full, and could not be restarted: {error}.");
            self.live.writer.write(&Note::Warning(text));
        }
    }
}
