//! The processes that a `cpu` pass saw, from their start to their end.

use serde::{Deserialize, Serialize};
use stallscope_types::{Pid, Timestamp};

use crate::payload::{ClockOffset, Payload, Scope};
use crate::run::Exit;

/// What is known of a process. A later statement with the same `pid` and `start` replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessLife {
    /// Its number.
    pub pid: Pid,
    /// The process that forked it; zero if that is not known.
    pub parent: Pid,
    /// When it was forked, unless that was before the pass.
    pub start: Option<Timestamp>,
    /// When it ended, if it has.
    pub end: Option<Timestamp>,
    /// Its last name.
    pub name: String,
    /// The arguments of its last program, if the user asked for them and they could be read.
    pub arguments: Option<Vec<String>>,
    /// Its nanoseconds on a CPU, if all of its threads were seen to begin and to end.
    pub cpu: Option<u64>,
    /// The most bytes that its last program had in memory, if that is known.
    pub peak_rss: Option<u64>,
    /// How it ended, if that is known.
    pub exit: Option<Exit>,
}

/// The processes that have changed. Each segment states all that live in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Processes(pub Vec<ProcessLife>);

impl Payload for Processes {
    const KIND: u16 = 25;
    const SCOPE: Scope = Scope::Segment;

    fn shift(&mut self, by: ClockOffset) {
        let times = self.0.iter_mut().flat_map(|life| life.start.iter_mut().chain(&mut life.end));
        times.for_each(|time| by.apply(time));
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
