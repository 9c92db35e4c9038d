//! The condition that a recording waited for, and the moment at which that held.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_types::Tid;

use crate::payload::{Payload, Scope, TimeRange};

/// Something that makes a moment worth saving.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    /// The target uses more than a `share` of one CPU over a `span` of time.
    Cpu {
        /// It is 1 for a whole CPU.
        share: f64,
        /// The time over which that is averaged.
        span: Duration,
    },
    /// A thread is held up in its work for longer than this.
    Wait(Duration),
    /// A thread waits for a CPU for longer than this.
    CpuWait(Duration),
    /// A traced call takes longer than this.
    Call(Duration),
    /// A frame does.
    Frame(Duration),
    /// A process has more bytes than this in memory.
    Resident(u64),
}

/// The first moment at which a condition held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// The condition.
    pub condition: Condition,
    /// The moment.
    pub time: TimeRange,
    /// The thread that it concerns, or that ran most in it.
    pub thread: Option<Tid>,
    /// The function that was called, or the process that grew; otherwise empty.
    pub subject: String,
    /// What was measured: bytes for `Resident`, nanoseconds on a CPU for `Cpu`, and otherwise the moment's nanoseconds.
    pub value: u64,
    /// Whether it is of a call that had not returned by the end of the moment.
    pub goes_on: bool,
}

impl Payload for Trigger {
    const KIND: u16 = 29;
    const SCOPE: Scope = Scope::Pass;
}
