//! When the threads that are heard of began, which tells a thread from an earlier one with its number.

use rustc_hash::FxHashMap;
use stallscope_types::{Tid, Timestamp};

use super::probe::Hit;
use crate::Record;

/// The live threads that were seen to begin. Records and hits must come in order of time.
#[derive(Default)]
pub(super) struct Births(FxHashMap<Tid, Timestamp>);

impl Births {
    pub(super) fn follow(&mut self, time: Timestamp, record: &Record<'_>) {
        match record {
            Record::Fork { child, .. } => _ = self.0.insert(child.tid, time),
            Record::Exit(task) => _ = self.0.remove(&task.tid),
            _ => {}
        }
    }

    /// `hit` with the births of its process and its thread.
    pub(super) fn date(&self, hit: Hit) -> Hit {
        let births = [hit.task.pid.main_thread(), hit.task.tid].map(|tid| self.0.get(&tid).copied());
        Hit { births, ..hit }
    }
}
