//! The thread that runs the pipeline on live records.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_perf::live::{Batch, Capabilities, Loss, Sampler, Sampling, now};
use stallscope_perf::{Decoder, Record, Sample};
use stallscope_recording::{GapKind, MemorySetup, MemorySource, Note};
use stallscope_types::{Cpu, Pid, Tid, Timestamp};

use super::births::{self, Births};
use super::blocked::{FORBIDDEN, Lookout};
use super::drain::Consumer;
use super::session::Shared;
use super::world::Live;
use super::write::Message;
use crate::memory::{Bursts, HotCode};
use crate::pipeline::{Memory, Output, Pipeline};

pub(super) struct Unwinder {
    pub(super) world: Live,
    pub(super) decoder: Arc<RwLock<Decoder>>,
    pub(super) shared: Arc<Shared>,
    pub(super) writer: Sender<Message>,
    /// How long output may gather before it goes to the writer.
    pub(super) flush_period: Duration,
    /// Whether events are opened for threads, so that one may have an event twice.
    pub(super) follows_threads: bool,
    /// The command that we started.
    pub(super) launched: Option<Pid>,
    /// Where new threads are born without events.
    pub(super) births: Option<Births>,
    /// For a pass that collects accesses.
    pub(super) memory: Option<(MemorySetup, HotCode)>,
    pub(super) capabilities: Capabilities,
    /// For a pass that collects waits: how it samples, and the event for switches unless threads are polled.
    pub(super) off_cpu: Option<(Sampling, Option<usize>)>,
}

/// With the queue empty, every record that is older than this has been handled.
const SETTLED_NANOSECONDS: u64 = 300_000_000;

/// A CPU and an event.
type Slot = (Option<Cpu>, usize);

#[derive(Default)]
struct Progress {
    pipeline: Pipeline,
    /// For each thread and slot, the one descriptor whose samples count.
    chosen_events: FxHashMap<Tid, FxHashMap<Slot, Option<u64>>>,
    /// The processes that have begun an exec and have yet to map their program, each with its name.
    execs: FxHashMap<Pid, String>,
    reported_loss: Loss,
    was_forbidden: bool,
}

impl Unwinder {
    /// Looks at `processes`, calls `ready`, and then handles batches until the queue closes.
    pub(super) fn run(mut self, processes: &[Pid], ready: impl FnOnce(), queue: &Consumer) {
        let mut progress = Progress::default();
        let is_timer = self.memory.as_ref().is_some_and(|(setup, _)| setup.source == MemorySource::Timer);
        let mut bursts = is_timer.then(|| Bursts::new(self.capabilities));
        progress.pipeline.memory = self.memory.take().map(|(setup, hot_code)| Memory::new(setup, hot_code));
        for index in 0..self.world.event_count() {
            progress.pipeline.event(&self.world, index);
        }
        self.launched.into_iter().for_each(|pid| progress.pipeline.expect_exec(pid));
        self.shared.processes().extend(processes);
        for pid in processes {
            progress.pipeline.look_at_process(&mut self.world, *pid);
        }
        let mut lookout = self.start_waits(&mut progress.pipeline, processes);
        ready();
        let (mut flushed, mut settled) = (Instant::now(), Timestamp::default());
        loop {
            let wait = self
                .flush_period
                .saturating_sub(flushed.elapsed())
                .min(bursts.as_ref().map_or(Duration::MAX, Bursts::patience))
                .min(lookout.as_ref().map_or(Duration::MAX, Lookout::patience));
            let handle = |time, batch: &Batch| {
                let lost = progress.reported_loss;
                self.handle(&mut progress, time, batch);
                lookout.iter_mut().filter(|_| progress.reported_loss != lost).for_each(Lookout::alert);
                settled = time;
            };
            match queue.next(wait, handle) {
                Ok(()) => {}
                Err(RecvTimeoutError::Timeout) => {
                    settled = settled.max(Timestamp(now().0.saturating_sub(SETTLED_NANOSECONDS)))
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if let Some(due) = lookout
                .as_mut()
                .filter(|lookout| lookout.patience().is_zero() && self.shared.end.get().is_none())
            {
                let processes = self.shared.process_list();
                if !due.look(&mut progress.pipeline, &mut self.world, &processes)
                    && !std::mem::replace(&mut progress.was_forbidden, true)
                {
                    self.warn(FORBIDDEN.to_owned());
                }
            }
            let threads_of = |world: &Live, pid| world.threads(pid).unwrap_or_default();
            if let Some(Err(error)) = bursts
                .as_mut()
                .map(|bursts| bursts.advance(&mut progress.pipeline, &mut self.world, threads_of))
            {
                bursts = None;
                let cause = match error.kind() {
                    std::io::ErrorKind::StorageFull => {
                        "--function or a debugger holds the debug registers".to_owned()
                    }
                    _ => error.to_string(),
                };
                self.warn(format!("Watchpoints cannot be set here ({cause}), so a thread that touches a line only seldom may be missed."));
            }
            if flushed.elapsed() >= self.flush_period || progress.pipeline.is_full() {
                flushed = Instant::now();
                progress.pipeline.cut_waits(settled);
                let output = progress.pipeline.take();
                self.send(output, &progress.pipeline);
            }
        }
        bursts.iter_mut().for_each(|bursts| bursts.finish(&mut progress.pipeline, &mut self.world));
        self.births.take().into_iter().for_each(|births| births.finish(&self.shared));
        let Progress { mut pipeline, reported_loss: reported, .. } = progress;
        if let Some(total) = self.shared.total_loss.get() {
            // Where the two kinds share a ring, its reports mix them, and only their sum is certain.
            let unreported =
                (total.samples + total.task_records).saturating_sub(reported.samples + reported.task_records);
            let task_records = total.task_records.saturating_sub(reported.task_records).min(unreported);
            pipeline.gap(GapKind::LostSamples, unreported - task_records);
            pipeline.gap(GapKind::LostTaskRecords, task_records);
            self.shared.lost.fetch_add(unreported - task_records, Relaxed);
        }
        pipeline.cut_waits(self.shared.end.get().copied().unwrap_or(settled));
        let output = pipeline.finish();
        self.send(output, &pipeline);
    }

    /// Looks at the threads that are blocked already.
    fn start_waits(&mut self, pipeline: &mut Pipeline, processes: &[Pid]) -> Option<Lookout> {
        let (sampling, switches) = self.off_cpu?;
        pipeline.collect_waits(switches, sampling.frequency, sampling.stack_bytes);
        let mut lookout = Lookout::new(sampling.stack_bytes, switches.is_some());
        lookout.look(pipeline, &mut self.world, processes);
        pipeline.start_waits_at(now());
        Some(lookout)
    }

    fn warn(&self, text: String) {
        let _ = self.writer.send(Message::Note(Note::Warning(text)));
    }

    fn send(&self, output: Output, pipeline: &Pipeline) {
        // A writer that has failed reports that itself.
        let _ = self.writer.send(Message::Output(Box::new(output), pipeline.heat().clone()));
    }

    fn follow_births(&mut self, batch: &Batch) {
        let Some(births) = &mut self.births else { return };
        // Opening events teaches the decoder their ids, which needs it to be free.
        let lives = births::lives(batch, &self.decoder.read().unwrap_or_else(PoisonError::into_inner));
        let warnings: Vec<_> = lives
            .into_iter()
            .filter_map(|life| births.see(self.world.process(life.1.pid), &self.shared, life))
            .collect();
        warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    fn handle(&mut self, progress: &mut Progress, time: Timestamp, batch: &Batch) {
        // New threads go first, since unwinding may have to read large files.
        self.follow_births(batch);
        progress.pipeline.begin_batch(time);
        let decoder = self.decoder.read().unwrap_or_else(PoisonError::into_inner);
        let ourselves = Pid(std::process::id());
        let mut is_paused = false;
        for (time, record) in batch.records(&decoder) {
            let record = record.unwrap_or(Record::Dropped(1));
            match &record {
                // Events that were made for a launched program are on our own threads too.
                Record::Sample(sample)
                    if self.follows_threads && (sample.task.pid == ourselves || !progress.counts(sample)) =>
                {
                    continue;
                }
                Record::TraceWritten { truncated: true, .. } => is_paused = true,
                Record::Switch { direction: stallscope_perf::Switch::In, .. } if self.off_cpu.is_some() => {
                    _ = self.shared.switches.fetch_add(1, Relaxed)
                }
                Record::Sample(_) | Record::Operation(_) => _ = self.shared.samples.fetch_add(1, Relaxed),
                Record::Fork { child, parent, .. } if child.pid != parent.pid => {
                    self.shared.processes().insert(child.pid);
                }
                Record::Comm { task, name, exec: true } if self.follows_threads => {
                    progress.execs.insert(task.pid, String::from_utf8_lossy(name).into_owned());
                }
                Record::Mmap(mmap) => _ = progress.execs.remove(&mmap.pid),
                Record::Exit(task) => {
                    // The kernel takes the events from a process that gains privileges, and reports that as its exit.
                    self.shared.detached().extend(progress.execs.remove_entry(&task.pid));
                    progress.chosen_events.remove(&task.tid);
                    self.shared.exits.fetch_add(1, Relaxed);
                    if task.tid == task.pid.main_thread() {
                        self.shared.processes().remove(&task.pid);
                    }
                }
                Record::Lost { count, samples: true } => {
                    progress.reported_loss.samples += count;
                    self.shared.lost.fetch_add(*count, Relaxed);
                }
                Record::Lost { count, samples: false } => {
                    progress.reported_loss.task_records += count;
                    progress.chosen_events.clear();
                    progress.execs.clear();
                }
                _ => {}
            }
            progress.pipeline.handle(&mut self.world, time, record);
        }
        drop(decoder);
        if is_paused && let Some(Err(error)) = self.shared.sampler().as_ref().map(Sampler::start_samples) {
            self.warn(format!(
                "The trace stopped when its buffer was full, and could not be restarted: {error}."
            ));
        }
    }
}

impl Progress {
    fn counts(&mut self, &Sample { task, cpu, event, id, .. }: &Sample<'_>) -> bool {
        *self.chosen_events.entry(task.tid).or_default().entry((cpu, event)).or_insert(id) == id
    }
}
