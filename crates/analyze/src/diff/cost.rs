//! What each side spent, in a unit and over a span that the two have in common.

use std::time::Duration;

use stallscope_recording::{Extent, LIVE_EVENT, PEAK_EVENT, Pass, Unit};

use crate::filter::plain_event_name;
use crate::{Amount, Profile};

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Nanoseconds on a CPU.
    CpuTime,
    /// Nanoseconds of an event that includes waits.
    Time,
    /// The count of an event that has no time, such as the cycles of a perf.data file.
    Count,
    /// Bytes of the heap.
    Bytes,
    /// Each function's share of its side.
    Share,
}

/// What a cost is taken over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// One whole run of a command. For live bytes, which are no rate, it is one recording of any target.
    Run,
    /// One second of a recording.
    Second,
}

impl Measure {
    /// The best that both sides can give.
    pub(super) fn common(profiles: [&Profile<'_>; 2]) -> Self {
        let [before, after] = profiles.map(|profile| plain_event_name(&profile.event.name));
        match profiles[0].event.unit {
            _ if profiles.iter().all(|profile| profile.cpu_time(profile.total).is_some()) => Self::CpuTime,
            _ if before != after => Self::Share,
            Unit::Nanoseconds => Self::Time,
            Unit::Count | Unit::Cycles => Self::Count,
            Unit::Bytes => Self::Bytes,
        }
    }

    /// Whether its unit is the nanosecond.
    pub fn is_time(self) -> bool {
        matches!(self, Self::CpuTime | Self::Time)
    }

    pub(super) fn of(self, profile: &Profile<'_>, amount: Amount) -> f64 {
        let time = profile.cpu_time(amount).filter(|_| self == Self::CpuTime);
        time.map_or(amount.weight as f64, |time| time.as_nanos() as f64)
    }
}

/// Whether every pass of `profile` is of a launched command, from its start to its end.
pub(super) fn has_whole_runs(profile: &Profile<'_>) -> bool {
    let is_whole = |pass: &Pass| pass.run.is_some_and(|run| run.extent == Extent::Whole) && !pass.cut_short;
    profile.recording.cpu_passes().all(is_whole)
}

impl Span {
    pub(super) fn common(profiles: [&Profile<'_>; 2]) -> Self {
        let is_level = [LIVE_EVENT, PEAK_EVENT].contains(&profiles[0].event.name.as_str());
        if is_level || profiles.into_iter().all(has_whole_runs) { Self::Run } else { Self::Second }
    }

    /// How many of it `profile` covers.
    pub(super) fn count(self, profile: &Profile<'_>) -> f64 {
        match self {
            Self::Run => profile.passes().count() as f64,
            Self::Second => profile.coverage.duration.max(Duration::from_nanos(1)).as_secs_f64(),
        }
    }
}
