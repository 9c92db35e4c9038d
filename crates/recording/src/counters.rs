//! Counters: which of them make up a top-down analysis, and the totals that `stat` reads.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_types::{Cpu, Tid};

use crate::model::Unit;
use crate::payload::{Payload, Scope};

/// The top-down counters of one kind of core.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoreCounters {
    /// The id of its model.
    pub model: String,
    /// Its slots in each cycle.
    pub width: u32,
    /// The model's name for each counter, cycles included, and the name of the event that counted it.
    pub events: Vec<(String, String)>,
}

impl Payload for CoreCounters {
    const KIND: u16 = 7;
    const SCOPE: Scope = Scope::Pass;
}

/// An event that was to be counted.
#[derive(Clone, Debug, PartialEq)]
pub struct CountedEvent {
    /// Its name.
    pub name: String,
    /// What it measures.
    pub unit: Unit,
    /// What to multiply its count by, and the unit that then results.
    pub scale: Option<(f64, String)>,
    /// Why it could not be counted.
    pub unavailable: Option<String>,
    /// If it is there only for the top-down formulas, the place among the events of its group's cycles.
    pub cycles_at: Option<usize>,
}

/// What one event counted in one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Its raw count.
    pub value: u64,
    /// The nanoseconds in which it should have counted.
    pub enabled: u64,
    /// Those in which it had a counter. With several counters for one event, their sum.
    pub running: u64,
}

/// A thread, or a CPU, or a cgroup on a CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The thread and its name.
    pub thread: Option<(Tid, String)>,
    /// The CPU.
    pub cpu: Option<Cpu>,
    /// The cgroup's path.
    pub cgroup: Option<String>,
}

/// What was counted in an interval.
#[derive(Clone, Debug, PartialEq)]
pub struct Counts {
    /// The events.
    pub events: Vec<CountedEvent>,
    /// Each place, with a count for each event.
    pub places: Vec<(Place, Vec<Count>)>,
    /// The counters among the events that make up a top-down analysis.
    pub cores: Vec<CoreCounters>,
    /// Whether time in the kernel went uncounted.
    pub user_only: bool,
    /// When the interval began, from the start of counting.
    pub from: Duration,
    /// When it ended.
    pub to: Duration,
}
