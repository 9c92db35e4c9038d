//! What every kind of chunk has in common. Each kind implements [`Payload`] beside its type, and is listed in `kinds`.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stallscope_types::Timestamp;

use crate::chunk;
use crate::table::{EventId, FrameId, IdMap, ModuleId, ModuleSerial, RegionId, StackId, ThreadId};

/// What a kind of chunk belongs to, and so when it is read and when it expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A statement about the whole pass. It is always read, and never expires.
    Pass,
    /// Tables and names that the rest of a segment refers to. They are read, and expire, with their segment.
    Segment,
    /// The measurements of one interval. They stay in the file, and are decoded whenever they are wanted.
    Interval,
}

/// The first and the last moment of some measurements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    /// The first.
    pub from: Timestamp,
    /// The last.
    pub to: Timestamp,
}

impl TimeRange {
    /// The shortest range that holds all `times`.
    pub(crate) fn of(times: impl IntoIterator<Item = Timestamp>) -> Option<Self> {
        times.into_iter().map(|time| Self { from: time, to: time }).reduce(Self::union)
    }

    /// The shortest range that holds both.
    pub(crate) fn union(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// What lies in both, unless that is nothing.
    pub fn intersection(self, other: Self) -> Option<Self> {
        Some(Self { from: self.from.max(other.from), to: self.to.min(other.to) })
            .filter(|it| it.from <= it.to)
    }

    /// How long it is.
    pub fn length(self) -> Duration {
        self.to.since(self.from)
    }
}

/// The nanoseconds that turn a time on one clock into the same moment on another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClockOffset(pub i64);

impl ClockOffset {
    /// The same moment as `time`, on the other clock.
    pub fn of(self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.wrapping_add_signed(self.0))
    }

    pub(crate) fn apply(self, time: &mut Timestamp) {
        *time = self.of(*time);
    }
}

/// Data that should be in the recording and is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// When it was noticed.
    pub time: Timestamp,
    /// What is missing.
    pub kind: GapKind,
    /// How many.
    pub count: u64,
}

/// The kinds of missing data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GapKind {
    /// Samples that were taken but did not reach the recorder.
    LostSamples,
    /// Records of mappings and tasks that did not reach the recorder.
    LostTaskRecords,
    /// Times that the kernel paused sampling.
    Throttled,
    /// Times that a hardware trace filled its buffer, and paused.
    TraceTruncated,
    /// Times that the hardware said it had skipped samples, because one was still under way.
    TraceCollided,
    /// Ends of sampled allocations that did not reach the recorder.
    LostFrees,
}

/// Translates the ids of one segment into those of the recording that it was read into.
#[derive(Clone, Debug, Default)]
pub struct SegmentIds {
    pub(crate) events: IdMap<EventId>,
    pub(crate) threads: IdMap<ThreadId>,
    pub(crate) modules: IdMap<ModuleId>,
    pub(crate) frames: IdMap<FrameId>,
    pub(crate) stacks: IdMap<StackId>,
    pub(crate) regions: IdMap<RegionId>,
    /// By the module's id in the recording.
    pub(crate) serials: FxHashMap<ModuleId, ModuleSerial>,
}

/// The contents of one kind of chunk.
pub trait Payload: Serialize + DeserializeOwned + 'static {
    /// The number of its kind.
    const KIND: u16;
    /// The version that is written. Raise it with every change to the type, and [upgrade](Self::upgrade) the old one.
    const VERSION: u16 = 1;
    /// What it belongs to.
    const SCOPE: Scope;

    /// Decodes the `bytes` of an earlier `version`.
    fn upgrade(_version: u16, bytes: Vec<u8>) -> Option<Self> {
        postcard::from_bytes(&bytes).ok()
    }

    /// Whether it says nothing, and so is not written.
    fn is_empty(&self) -> bool {
        false
    }

    /// The time that its measurements cover.
    fn time_range(&self) -> Option<TimeRange> {
        None
    }

    /// The data that it reports as missing.
    fn gaps(&self) -> &[Gap] {
        &[]
    }

    /// Replaces the ids in a payload that is streamed.
    fn translate(&mut self, _ids: &SegmentIds) {}

    /// Puts its times on another clock. Only the kinds that a history holds need that.
    fn shift(&mut self, _by: ClockOffset) {}
}

/// Where payloads go: into a recording that is being written, or straight into one in memory.
pub trait Append {
    /// Adds `payload` to the current segment, or to the pass if that is its scope.
    fn append<P: Payload>(&mut self, payload: P);
}

/// The value in a whole `chunk` of the kind `P`.
pub(crate) fn decode<P: Payload>(chunk: &[u8]) -> Option<P> {
    let (header, payload) = chunk::unframe(chunk)?;
    let bytes = chunk::inflate(payload)?;
    if header.version < P::VERSION {
        P::upgrade(header.version, bytes)
    } else {
        postcard::from_bytes(&bytes).ok()
    }
}

/// A whole chunk for `payload`.
pub(crate) fn encode<P: Payload>(owner: u64, payload: &P) -> std::io::Result<Vec<u8>> {
    chunk::frame(P::KIND, P::VERSION, owner, &chunk::pack(payload)?)
}

/// Decodes `bytes` from before so many `lists` or strings were added at the end of `T`, which are then empty.
pub(crate) fn decode_extended<T: DeserializeOwned>(mut bytes: Vec<u8>, lists: usize) -> Option<T> {
    bytes.resize(bytes.len() + lists, 0);
    postcard::from_bytes(&bytes).ok()
}
