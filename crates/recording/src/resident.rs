//! How much of each process is in memory.

use serde::{Deserialize, Serialize};
use stallscope_types::{Pid, Timestamp};

use crate::payload::{ClockOffset, Payload, Scope, TimeRange};

/// The resident set of a process at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResidentSet {
    /// The process.
    pub pid: Pid,
    /// Its name.
    pub name: String,
    /// The bytes that no file backs.
    pub anonymous: u64,
    /// Those of mapped files and of shared memory.
    pub file: u64,
}

/// Readings in order of time, each of every process that has memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resident(pub Vec<(Timestamp, Vec<ResidentSet>)>);

impl Payload for Resident {
    const KIND: u16 = 28;
    const SCOPE: Scope = Scope::Interval;

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn shift(&mut self, by: ClockOffset) {
        self.0.iter_mut().for_each(|(time, _)| by.apply(time));
    }

    fn time_range(&self) -> Option<TimeRange> {
        TimeRange::of(self.0.iter().map(|(time, _)| *time))
    }
}
