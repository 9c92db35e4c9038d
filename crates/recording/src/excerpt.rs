//! Passes that were cut out of longer ones: a window that has forgotten its beginning, or a stretch of a history.

use serde::{Deserialize, Serialize};

use crate::payload::{Payload, Scope, TimeRange};

/// Says that a pass has only some of the measurements from before its start and after its end, so those do not count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    /// In a history, the times that its files cover.
    #[serde(skip)]
    pub(crate) parts: Vec<TimeRange>,
    /// And where those leave a gap or overlap, in order of time.
    #[serde(skip)]
    pub interruptions: Vec<Interruption>,
}

impl Payload for Excerpt {
    const KIND: u16 = 30;
    const SCOPE: Scope = Scope::Pass;
}

/// A stretch that a history has no record of, or two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interruption {
    /// When, in nanoseconds since 1970.
    pub time: TimeRange,
    /// Why.
    pub cause: InterruptionCause,
}

/// Why a history is interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptionCause {
    /// The server was ended in good order.
    Stopped,
    /// It ended without closing its file.
    Killed,
    /// The machine was started again.
    Rebooted,
    /// The server ran on, and could not write.
    Unwritable,
    /// The files of that time have been removed.
    Removed,
    /// The clock skipped that time, as it also does when the machine sleeps.
    ClockForward,
    /// The clock went through that time twice, and both are recorded.
    ClockBack,
}

impl InterruptionCause {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Killed => "killed",
            Self::Rebooted => "rebooted",
            Self::Unwritable => "unwritable",
            Self::Removed => "removed",
            Self::ClockForward => "clock-forward",
            Self::ClockBack => "clock-back",
        }
    }

    /// It as a clause.
    pub fn clause(self) -> &'static str {
        match self {
            Self::Stopped => "the server was not running",
            Self::Killed => "the server was killed or had stopped writing",
            Self::Rebooted => "the machine was restarted",
            Self::Unwritable => "the server could not write, as when the disk is full",
            Self::Removed => "its files have been removed or damaged",
            Self::ClockForward => "the clock was set forward or the machine was suspended",
            Self::ClockBack => "the clock was set back",
        }
    }
}
