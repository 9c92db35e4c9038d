//! Giving new threads their events, on a kernel that does not hand a group of counters down.

use std::io;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use stallscope_host::Process;
use stallscope_perf::live::{Batch, now};
use stallscope_perf::{Decoder, Record, Task};
use stallscope_types::{Tid, Timestamp};

use super::shared::Shared;

/// How to record so that no thread has to be given events.
pub(super) const ADVICE: &str =
    "Record with --no-topdown and without :S, so that threads inherit their events.";

/// How far the kernel's account of a running thread may be behind.
const LONGEST_TICK: Duration = Duration::from_millis(10);

/// Something that happens to a thread.
#[derive(Clone, Copy)]
pub(super) enum ThreadEvent {
    Fork,
    /// It may have taken over the number of its main thread.
    Exec,
    Exit,
}

/// Those in `batch`, in order.
pub(super) fn thread_events(batch: &Batch, decoder: &Decoder) -> Vec<(Timestamp, Task, ThreadEvent)> {
    let event = |(time, record)| match record {
        Ok(Record::Fork { child, .. }) => Some((time, child, ThreadEvent::Fork)),
        Ok(Record::Comm { task, exec: true, .. }) => Some((time, task, ThreadEvent::Exec)),
        Ok(Record::Exit(task)) => Some((time, task, ThreadEvent::Exit)),
        _ => None,
    };
    batch.records(decoder).filter_map(event).collect()
}

/// Opens and closes the events of threads, and adds up how long those went without.
#[derive(Default)]
pub(super) struct NewThreads {
    /// When each thread was born that could not be given events.
    missed: FxHashMap<Tid, Timestamp>,
    has_warned: bool,
}

impl NewThreads {
    /// Returns a warning, for the first thread that the kernel refuses events. `process` is the thread's.
    pub(super) fn follow(
        &mut self,
        process: Option<Process>,
        shared: &Shared,
        (time, Task { tid, .. }, event): (Timestamp, Task, ThreadEvent),
    ) -> Option<String> {
        let opened = match (shared.sampler().as_mut(), event) {
            (None, _) => Err(Errno::SRCH.into()),
            (Some(sampler), ThreadEvent::Fork | ThreadEvent::Exec) => sampler.follow(tid),
            (Some(sampler), ThreadEvent::Exit) => sampler.forget(tid).map(|()| false),
        };
        let on_cpu = || {
            let clock = process?.clock(tid)?;
            Some(clock.schedule?.on_cpu + if clock.can_run { LONGEST_TICK } else { Duration::ZERO })
        };
        let unsampled = match (event, &opened) {
            (ThreadEvent::Exec, _) | (ThreadEvent::Fork, Ok(false)) => None,
            (ThreadEvent::Fork, Ok(true)) => Some(now().since(time).min(on_cpu().unwrap_or(Duration::MAX))),
            (ThreadEvent::Fork, Err(_)) => {
                self.missed.insert(tid, time);
                None
            }
            (ThreadEvent::Exit, _) => self.missed.remove(&tid).map(|birth| time.since(birth)),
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
        let (mut new_threads, stopped) = (NewThreads::default(), Shared::default());
        stopped.end.set(Timestamp(1000)).unwrap();
        for (time, tid, event) in [
            (5, 1, ThreadEvent::Exec),
            (100, 2, ThreadEvent::Fork),
            (130, 2, ThreadEvent::Exit),
            (600, 3, ThreadEvent::Fork),
        ] {
            let task = Task { pid: Pid(1), tid: Tid(tid) };
            assert_eq!(new_threads.follow(None, &stopped, (Timestamp(time), task, event)), None);
        }
        new_threads.finish(&stopped);
        assert_eq!(*stopped.unsampled(), Duration::from_nanos(30 + 400));
    }
}
