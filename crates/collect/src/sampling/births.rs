//! Giving new threads their events, on a kernel that does not hand a group of counters down.

use std::io;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use stallscope_host::Process;
use stallscope_perf::live::{Batch, now};
use stallscope_perf::{Decoder, Record, Task};
use stallscope_types::{Tid, Timestamp};

use super::session::Shared;

/// How to record so that no thread has to be given events.
pub(super) const ADVICE: &str =
    "Record with --no-topdown and without :S, so that threads inherit their events.";

/// How far the kernel's account of a running thread may be behind.
const LONGEST_TICK: Duration = Duration::from_millis(10);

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
    /// When each thread was born that could not be given events.
    missed: FxHashMap<Tid, Timestamp>,
    has_warned: bool,
}

impl Births {
    /// Returns a warning, for the first thread that the kernel refuses events. `process` is the thread's.
    pub(super) fn see(
        &mut self,
        process: Option<Process>,
        shared: &Shared,
        (time, Task { tid, .. }, life): (Timestamp, Task, Life),
    ) -> Option<String> {
        let opened = match (shared.sampler().as_mut(), life) {
            (None, _) => Err(Errno::SRCH.into()),
            (Some(sampler), Life::Born | Life::Execs) => sampler.follow(tid),
            (Some(sampler), Life::Ends) => sampler.forget(tid).map(|()| false),
        };
        let on_cpu = || {
            let clock = process?.clock(tid)?;
            Some(clock.schedule?.on_cpu + if clock.can_run { LONGEST_TICK } else { Duration::ZERO })
        };
        let unsampled = match (life, &opened) {
            (Life::Execs, _) | (Life::Born, Ok(false)) => None,
            (Life::Born, Ok(true)) => Some(now().since(time).min(on_cpu().unwrap_or(Duration::MAX))),
            (Life::Born, Err(_)) => {
                self.missed.insert(tid, time);
                None
            }
            (Life::Ends, _) => self.missed.remove(&tid).map(|birth| time.since(birth)),
        };
        *shared.unsampled() += unsampled.unwrap_or_default();

        let is_gone =
            |error: &io::Error| matches!(Errno::from_io_error(error), Some(Errno::SRCH | Errno::NOENT));
        let error = opened.err().filter(|error| !is_gone(error))?;
        (!std::mem::replace(&mut self.has_warned, true)).then(|| format!(
            "Thread {tid}, and maybe later ones, could not be given counters and went unsampled: {error}. {ADVICE}"
        ))
    }

    /// Counts the threads that were still without events when sampling stopped.
    pub(super) fn finish(self, shared: &Shared) {
        let end = shared.sampled_until();
        *shared.unsampled() += self.missed.into_values().map(|birth| end.since(birth)).sum();
    }
}

#[cfg(test)]
mod tests {
    use stallscope_types::Pid;

    use super::*;

    #[test]
    fn threads_that_are_heard_of_too_late_count_to_their_end_or_to_that_of_sampling() {
        let (mut births, stopped) = (Births::default(), Shared::default());
        stopped.end.set(Timestamp(1000)).unwrap();
        for (time, tid, life) in
            [(5, 1, Life::Execs), (100, 2, Life::Born), (130, 2, Life::Ends), (600, 3, Life::Born)]
        {
            let task = Task { pid: Pid(1), tid: Tid(tid) };
            assert_eq!(births.see(None, &stopped, (Timestamp(time), task, life)), None);
        }
        births.finish(&stopped);
        assert_eq!(*stopped.unsampled(), Duration::from_nanos(30 + 400));
    }
}
