//! A recording that is under way, and how it is stopped and closed.

use std::io::{self, PipeWriter, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use rustc_hash::FxHashSet;
use stallscope_perf::live::{self, Loss, Sampler};
use stallscope_recording::{Note, Usage};
use stallscope_types::{Pid, Timestamp};

use super::SamplingError;
use super::births::ADVICE;
use super::write::Message;
use crate::usage::FamilyUsage;

/// What the threads of a session share.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) samples: AtomicU64,
    pub(super) lost: AtomicU64,
    pub(super) total_loss: OnceLock<Loss>,
    pub(super) exits: AtomicU64,
    /// The context switches that were sampled.
    pub(super) switches: AtomicU64,
    /// When sampling stopped.
    pub(super) end: OnceLock<Timestamp>,
    processes: Mutex<FxHashSet<Pid>>,
    detached: Mutex<Vec<(Pid, String)>>,
    sampler: Mutex<Option<Sampler>>,
    unsampled: Mutex<Duration>,
}

impl Shared {
    /// The events, until sampling stops.
    pub(super) fn sampler(&self) -> MutexGuard<'_, Option<Sampler>> {
        self.sampler.lock().unwrap_or_else(PoisonError::into_inner)
    }
    /// The recorded processes that have not been seen to exit.
    pub(super) fn processes(&self) -> MutexGuard<'_, FxHashSet<Pid>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The processes whose events the kernel took away at an exec, each with the name of its new program.
    pub(super) fn detached(&self) -> MutexGuard<'_, Vec<(Pid, String)>> {
        self.detached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn detached_processes(&self) -> Vec<Pid> {
        self.detached().iter().map(|(pid, _)| *pid).collect()
    }

    fn usage(&self, ledger: &FamilyUsage) -> Usage {
        let (detached, mut detached_programs): (Vec<_>, Vec<_>) = self.detached().iter().cloned().unzip();
        detached_programs.sort_unstable();
        detached_programs.dedup();
        let (total, detached_time) = (ledger.total(), ledger.part(&detached));
        Usage { total, exits: self.exits.load(Relaxed), detached_programs, detached, detached_time }
    }

    /// How long new threads went without events, at most.
    pub(super) fn unsampled(&self) -> MutexGuard<'_, Duration> {
        self.unsampled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// When sampling stopped, or now if it goes on.
    pub(super) fn sampled_until(&self) -> Timestamp {
        self.end.get().copied().unwrap_or_else(live::now)
    }

    pub(super) fn process_list(&self) -> Vec<Pid> {
        self.processes().iter().copied().collect()
    }
}

/// How a recording is going.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The samples taken in.
    pub samples: u64,
    /// The samples that did not fit in the rings.
    pub lost: u64,
}

/// A recording that is under way.
pub struct Session {
    pub(super) sampling: Option<Sampling>,
    pub(super) start: Timestamp,
    pub(super) shared: Arc<Shared>,
    pub(super) messages: Sender<Message>,
    pub(super) writer: JoinHandle<io::Result<()>>,
}

pub(super) struct Sampling {
    pub(super) stop: PipeWriter,
    pub(super) drainer: JoinHandle<io::Result<()>>,
    pub(super) unwinder: JoinHandle<()>,
    pub(super) stop_accounts: Sender<()>,
    pub(super) accountant: JoinHandle<Option<FamilyUsage>>,
}

impl Session {
    /// The counts so far.
    pub fn progress(&self) -> Progress {
        Progress { samples: self.shared.samples.load(Relaxed), lost: self.shared.lost.load(Relaxed) }
    }

    /// The recorded processes that have not been seen to exit.
    pub fn processes(&self) -> Vec<Pid> {
        self.shared.process_list()
    }

    /// What is amiss with the way of sampling, for this target.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        [self.late_events(), self.frequent_switches()].into_iter().flatten()
    }

    fn length(&self) -> Duration {
        self.shared.sampled_until().since(self.start)
    }

    fn late_events(&self) -> Option<String> {
        const NOTABLE_TIME: Duration = Duration::from_millis(10);
        const NOTABLE_SHARE: f64 = 0.02;
        let unsampled = *self.shared.unsampled();
        (unsampled > NOTABLE_TIME.max(self.length().mul_f64(NOTABLE_SHARE))).then(|| format!(
            "New threads went unsampled for up to {} ms in all, because before Linux 6.12 each has to be given \
             its counters. {ADVICE}",
            unsampled.as_millis()
        ))
    }

    fn frequent_switches(&self) -> Option<String> {
        /// At some microseconds for each, this many in a second take several percent of a CPU.
        const NOTABLE_RATE: f64 = 10_000.0;
        let rate = self.shared.switches.load(Relaxed) as f64 / self.length().as_secs_f64();
        (rate > NOTABLE_RATE).then(|| format!("--off-cpu copied a stack at each of {rate:.0} context switches a second, which slowed the target. A smaller --stack-bytes costs less, and `report -t time` has the durations without --off-cpu."))
    }

    /// Whether much time may have gone unsampled with threads that ended, or at an exec. A report says how much.
    pub fn may_have_gaps(&self) -> bool {
        /// Fewer cannot have taken a notable part of the time with them.
        const EXITS_PER_SAMPLE: f64 = 0.01;
        let (exits, samples) = (self.shared.exits.load(Relaxed), self.shared.samples.load(Relaxed));
        exits as f64 > 1.0 + EXITS_PER_SAMPLE * samples as f64 || !self.shared.detached().is_empty()
    }

    /// Whether nothing more will be written: because all is done, or because writing failed.
    pub fn is_finished(&self) -> bool {
        self.writer.is_finished()
    }

    /// Adds a note to the recording. Call it before [`stop`](Self::stop).
    pub fn note(&self, note: Note) {
        let _ = self.messages.send(Message::Note(note));
    }

    /// Stops sampling, and leaves the target alone from then on. Lines may still be being read.
    pub fn stop(&mut self) -> Result<(), SamplingError> {
        let Some((Sampling { mut stop, drainer, unwinder, stop_accounts, accountant }, sampler)) =
            self.sampling.take().zip(self.shared.sampler().take())
        else {
            return Ok(());
        };
        drop(stop_accounts);
        // Before the events stop, so that no wait is taken to go on whose end could not be heard of.
        let _ = self.shared.end.set(live::now());
        let (loss, end) = (sampler.stop(), live::now());
        if let Ok(Some(loss)) = loss {
            let _ = self.shared.total_loss.set(loss);
        }
        // If the drain thread has ended already, its result says why.
        let _ = stop.write_all(b"x");
        drop(sampler);
        let drained = join(drainer);
        let unwound = join(unwinder).and(join(accountant));
        if let Ok(Some(ledger)) = &unwound {
            let _ = self.messages.send(Message::Usage(self.shared.usage(ledger)));
        }
        self.warnings().for_each(|warning| self.note(Note::Warning(warning)));
        let _ = self.messages.send(Message::End(end));
        Ok(loss.and(unwound).and(drained)??)
    }

    /// Closes the file, without waiting for lines that have not been read yet.
    pub fn close(mut self) -> Result<(), SamplingError> {
        let stopped = self.stop();
        let _ = self.messages.send(Message::Close);
        join(self.writer)?.map_err(SamplingError::Write).and(stopped)
    }
}

fn join<T>(thread: JoinHandle<T>) -> io::Result<T> {
    thread.join().map_err(|_| io::Error::other("a thread of the recorder failed"))
}
