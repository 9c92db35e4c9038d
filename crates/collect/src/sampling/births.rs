//! Giving new threads their events, on a kernel that does not hand a group of counters down.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_perf::live::{Batch, now};
use stallscope_perf::{Decoder, Record, Task};
use stallscope_types::{Tid, Timestamp};

use super::session::Shared;

/// How to record so that no thread has to be given events.
pub(super) const ADVICE: &str = "Record with --no-topdown and without :S, which new threads inherit.";

/// A turn in the life of a thread.
#[derive(Clone, Copy)]
pub(super) enum Life {
    Born,
    /// It may have taken over the number of its main thread.
    Execs,
    Ends,
}

/// The turns in `batch`, in order.
pub(super) fn lives(batch: &Batch, decoder: &Decoder) -> Vec<(Timestamp, Task, Life)> {
    let life = |(time, record)| match record {
        Ok(Record::Fork { child, .. }) => Some((time, child, Life::Born)),
        Ok(Record::Comm { task, exec: true, .. }) => Some((time, task, Life::Execs)),
        Ok(Record::Exit(task)) => Some((time, task, Life::Ends)),
        _ => None,
    };
    batch.records(decoder).filter_map(life).collect()
}

/// Opens and closes the events of threads, and adds up how long those went without.
#[derive(Default)]
pub(super) struct Births {
    /// When each thread was born that was gone before it could be given events.
    missed: FxHashMap<Tid, Timestamp>,
    has_warned: bool,
}

impl Births {
    /// Returns a warning, for the first thread that the kernel refuses events.
    pub(super) fn see(
        &mut self,
        host: &Host,
        shared: &Shared,
        (time, Task { pid, tid }, life): (Timestamp, Task, Life),
    ) -> Option<String> {
        let opened = match (shared.sampler().as_mut(), life) {
            (None, _) => Err(Errno::SRCH.into()),
            (Some(sampler), Life::Born | Life::Execs) => sampler.follow(tid),
            (Some(sampler), Life::Ends) => sampler.forget(tid).map(|()| false),
        };
        let on_cpu = || host.process(pid).schedule(tid).map(|schedule| schedule.on_cpu);
        let unsampled = match (life, &opened) {
            (Life::Execs, _) | (Life::Born, Ok(false)) => None,
            (Life::Born, Ok(true)) => Some(now().since(time).min(on_cpu().unwrap_or(Duration::MAX))),
            (Life::Born, Err(_)) => {
                self.missed.insert(tid, time);
                None
            }
            (Life::Ends, _) => self.missed.remove(&tid).map(|birth| time.since(birth)),
        };
        let nanoseconds = unsampled.and_then(|length| length.as_nanos().try_into().ok());
        shared.unsampled_nanoseconds.fetch_add(nanoseconds.unwrap_or(0), Relaxed);

        let is_gone =
            |error: &io::Error| matches!(Errno::from_io_error(error), Some(Errno::SRCH | Errno::NOENT));
        let error = opened.err().filter(|error| !is_gone(error))?;
        (!std::mem::replace(&mut self.has_warned, true)).then(|| format!(
            "Thread {tid}, and maybe later ones, could not be given counters and went unsampled: {error}. {ADVICE}"
        ))
    }
}
