//! What a file says about each pass: its kind, its circumstances, its time range and its segments.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use stallscope_types::Timestamp;

use crate::payload::{Gap, GapKind, Payload, Scope, TimeRange, decode_extended};

/// What a pass measures, by name. Each is declared beside the payloads of its pass. The default is no kind at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassKind(Cow<'static, str>);

impl PassKind {
    pub(crate) const fn named(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }
}

/// The circumstances of one pass. A later statement replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// What took the samples.
    pub origin: Origin,
    /// The version of stallscope that wrote the pass.
    pub version: String,
    /// What was recorded, in words, such as `redis-server (pid 412)`.
    pub target: String,
    /// Where.
    pub machine: MachineInfo,
    /// When it began, on the clock of the samples.
    pub start: Option<Timestamp>,
    /// The same moment, in nanoseconds since 1970.
    pub start_unix_ns: Option<i64>,
    /// What it measures.
    pub kind: PassKind,
}

impl Setup {
    /// The same for a pass that began at `start`.
    pub(crate) fn starting_at(&self, start: Timestamp) -> Self {
        let later = start.0.wrapping_sub(self.start.unwrap_or(start).0).cast_signed();
        let start_unix_ns = self.start_unix_ns.map(|time| time.saturating_add(later));
        Self { start: Some(start), start_unix_ns, ..self.clone() }
    }
}

impl Payload for Setup {
    const KIND: u16 = 1;
    const VERSION: u16 = 2;
    const SCOPE: Scope = Scope::Pass;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        decode_extended(bytes, 1)
    }
}

/// What took the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// `stallscope record`.
    #[default]
    Stallscope,
    /// `perf record`.
    Perf,
}

/// A recorded machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineInfo {
    /// Its name.
    pub hostname: Option<String>,
    /// Its kernel's version.
    pub kernel_release: Option<String>,
    /// Its instruction set, as `uname -m` prints it.
    pub arch: Option<String>,
}

/// When a pass ended. It says that the pass has all of its measurements.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct End(pub Timestamp);

impl Payload for End {
    const KIND: u16 = 6;
    const SCOPE: Scope = Scope::Pass;
}

/// The place of a segment among those of its pass, from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentNumber(pub u32);

/// What a reader must know of a segment in order to skip it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentSummary {
    pub(crate) time_range: Option<TimeRange>,
    /// The total of each kind. A loss is reported some time after it began, so it also bears on other segments.
    pub(crate) losses: Vec<Gap>,
}

impl SegmentSummary {
    pub(crate) fn add(&mut self, payload: &impl Payload) {
        self.time_range = self.time_range.into_iter().chain(payload.time_range()).reduce(TimeRange::union);
        for gap in payload.gaps().iter().filter(|gap| gap.kind != GapKind::Throttled) {
            match self.losses.iter_mut().find(|total| total.kind == gap.kind) {
                Some(total) => total.count = total.count.saturating_add(gap.count),
                None => self.losses.push(*gap),
            }
        }
    }
}

impl Payload for SegmentSummary {
    const KIND: u16 = 21;
    const SCOPE: Scope = Scope::Segment;
}

/// Something that the reader of a profile should know.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Note {
    /// A circumstance.
    Remark(String),
    /// A reason to doubt that the profile is whole or right.
    Warning(String),
    /// Part of a module's DWARF was not found, so its lines are worth reading again with more at hand.
    PartialLines {
        /// The module's path.
        module: String,
        /// What was lacking, as a clause.
        cause: String,
    },
    /// That the target died during a trace, which goes before all other warnings.
    Death(String),
}

impl Payload for Note {
    const KIND: u16 = 5;
    const SCOPE: Scope = Scope::Pass;
}
