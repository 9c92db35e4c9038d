//! The hits of probes, and the functions that they were in.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_types::{ProbeMethod, Role, Timestamp};

use crate::payload::{Payload, Scope, SegmentIds, TimeRange};
use crate::setup::PassKind;
use crate::table::{Table, ThreadId, TracedId};

impl PassKind {
    /// Calls of chosen functions.
    pub const TRACE: Self = Self::named("trace");
}

/// The circumstances of a pass that traces functions. A later statement replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceSetup {
    /// How.
    pub method: ProbeMethod,
    /// The nanoseconds that a hit costs a thread, at its most expensive.
    pub hit_ns: u64,
    /// The functions that were traced, and those that were considered and left out.
    pub functions: Table<TracedId, Traced>,
    /// All hits, also those of the census and of the time that the probes took to go.
    pub hits: u64,
    /// The processes that traced ones forked. Their calls are not seen.
    pub forks: u64,
    /// The nanoseconds for which those had their parents' traps.
    pub inherited_ns: u64,
    /// The hits that did not fit in the rings.
    pub lost: u64,
    /// Why it ended before its time, as a clause.
    pub stopped: Option<String>,
}

impl TraceSetup {
    /// The most time that its probes have taken from the target.
    pub fn cost(&self) -> Duration {
        Duration::from_nanos(self.hits.saturating_mul(self.hit_ns).saturating_add(self.inherited_ns))
    }
}

impl Payload for TraceSetup {
    const KIND: u16 = 11;
    const SCOPE: Scope = Scope::Pass;
}

/// A function that was to be traced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traced {
    /// Its name.
    pub name: String,
    /// The name of its module.
    pub module: String,
    /// Why it was not, as a clause.
    pub skipped: Option<String>,
    /// Its calls in each second of the census.
    pub rate: Option<u64>,
}

/// What hardware breakpoints saw of the target. A later statement replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watches {
    /// When and where each function was watched, unless all were watched throughout in every thread.
    pub turns: Vec<Turn>,
    /// How often a traced process started another program, and so lost its breakpoints.
    pub execs: u64,
}

impl Payload for Watches {
    const KIND: u16 = 17;
    const SCOPE: Scope = Scope::Segment;

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The time for which one function was watched in one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    /// The function.
    pub function: TracedId,
    /// The thread.
    pub thread: ThreadId,
    /// When it began.
    pub from: Timestamp,
    /// When it ended.
    pub to: Timestamp,
}

/// A thread that reached a probe. A probe with several roles gives a hit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hit {
    /// When.
    pub time: Timestamp,
    /// Who.
    pub thread: ThreadId,
    /// In which function.
    pub function: TracedId,
    /// What that means for it.
    pub role: Role,
    /// What the goroutine is known by while it lives, or zero outside Go.
    pub goroutine: u64,
    /// How far the stack had grown, from a point that is the same for all hits on that stack.
    pub depth: u64,
    /// A number that differs between two hits if any may have been lost between them.
    pub losses: u64,
}

/// A batch of hits, in order of time. Each time is stored less the one before, which compresses well.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hits {
    /// How many hits the pass had before these.
    first: u64,
    steps: Vec<Hit>,
    #[serde(skip)]
    last_time: Timestamp,
}

impl Hits {
    /// Adds a hit.
    pub fn push(&mut self, hit: Hit) {
        self.steps.push(Hit { time: Timestamp(hit.time.0.wrapping_sub(self.last_time.0)), ..hit });
        self.last_time = hit.time;
    }

    /// The number of hits.
    pub fn count(&self) -> usize {
        self.steps.len()
    }

    /// Removes the hits. Later ones are counted on from them.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { first: self.first + self.steps.len() as u64, ..Self::default() })
    }

    /// `read` counts the hits of the pass so far. Those that are missing before these count as lost.
    pub(crate) fn into_hits(self, read: &mut u64) -> impl Iterator<Item = Hit> + use<> {
        let missing = self.first.saturating_sub(*read);
        *read += self.steps.len() as u64;
        self.steps.into_iter().scan(0u64, move |time, step| {
            *time = time.wrapping_add(step.time.0);
            Some(Hit { time: Timestamp(*time), losses: step.losses.saturating_add(missing), ..step })
        })
    }
}

impl Payload for Hits {
    const KIND: u16 = 12;
    const SCOPE: Scope = Scope::Interval;

    fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    fn time_range(&self) -> Option<TimeRange> {
        TimeRange::of(self.steps.iter().scan(0u64, |time, step| {
            *time = time.wrapping_add(step.time.0);
            Some(Timestamp(*time))
        }))
    }

    fn translate(&mut self, ids: &SegmentIds) {
        self.steps.iter_mut().for_each(|hit| hit.thread = ids.threads.get(hit.thread));
    }
}
