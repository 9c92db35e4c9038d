//! Accesses to memory, and what lies at their addresses.

use serde::{Deserialize, Serialize};
use stallscope_types::{Address, Cpu, Direction, Supplier, Timestamp, UnresolvedReason};

use crate::payload::{Payload, Scope, SegmentIds, TimeRange, decode_extended};
use crate::setup::PassKind;
use crate::table::{Appended, FrameId, RegionId, StackId, ThreadId};

impl PassKind {
    /// Accesses to memory.
    pub const MEMORY: Self = Self::named("memory");
}

/// How accesses were collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemorySource {
    /// Worked out from the registers of timer samples, and from watchpoints.
    Timer,
    /// Arm's Statistical Profiling Extension.
    Spe,
    /// Intel's precise loads and stores.
    Pebs,
    /// AMD's instruction-based sampling.
    Ibs,
    /// Some other PMU's samples in perf.data.
    Other,
}

impl MemorySource {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Spe => "spe",
            Self::Pebs => "pebs",
            Self::Ibs => "ibs",
            Self::Other => "other",
        }
    }

    /// Its name in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Timer => "timer samples and watchpoints",
            Self::Spe => "Arm SPE",
            Self::Pebs => "Intel PEBS",
            Self::Ibs => "AMD IBS",
            Self::Other => "hardware samples",
        }
    }
}

/// The circumstances of a pass that collects accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemorySetup {
    /// How.
    pub source: MemorySource,
    /// The bytes in a cache line.
    pub line_size: u32,
    /// For a timer, the nanoseconds that a thread runs between two samples.
    pub period: Option<u64>,
    /// The nanoseconds for which a hit of a watchpoint holds its thread up.
    pub hit_cost: Option<u64>,
}

impl MemorySetup {
    /// The line size, within what an analysis handles.
    pub fn line_bytes(&self) -> u64 {
        u64::from(self.line_size.clamp(16, 128).next_power_of_two())
    }
}

impl Payload for MemorySetup {
    const KIND: u16 = 8;
    const VERSION: u16 = 2;
    const SCOPE: Scope = Scope::Pass;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        decode_extended(bytes, 1)
    }
}

/// How an access was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sighting {
    /// A sample was spent on it.
    Sampled,
    /// It lies on the path through a sample that was spent elsewhere.
    Nearby,
    /// A watchpoint caught it.
    Watched,
    /// A sample was spent on it, but had lost its address. Breakpoints before and after the sample
    /// found that thread at that instruction with this address alone.
    Placed,
}

impl Sighting {
    /// Whether a sample was spent on the access.
    pub fn is_spent(self) -> bool {
        matches!(self, Self::Sampled | Self::Placed)
    }
}

/// One load or store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// When.
    pub time: Timestamp,
    /// Who.
    pub thread: ThreadId,
    /// Where, if that was recorded.
    pub cpu: Option<Cpu>,
    /// The instruction, and its callers.
    pub stack: StackId,
    /// The instruction's address in the process.
    pub ip: Address,
    /// What holds the data.
    pub region: RegionId,
    /// Its first byte.
    pub address: Address,
    /// How many bytes; zero if unknown.
    pub size: u16,
    /// What was done to them.
    pub direction: Direction,
    /// How it was seen.
    pub sighting: Sighting,
    /// Whether its loop walks through memory without leaving gaps.
    pub sweeps: bool,
    /// The cycles that it took; zero if unknown.
    pub latency: u32,
    /// Where the data came from.
    pub supplier: Supplier,
}

/// A sample that was not spent on any known access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnresolvedAccess {
    /// When.
    pub time: Timestamp,
    /// Who.
    pub thread: ThreadId,
    /// Why not.
    pub reason: UnresolvedReason,
}

/// A batch of accesses, roughly in order of time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accesses {
    /// The accesses.
    pub found: Vec<Access>,
    /// The other samples.
    pub unresolved: Vec<UnresolvedAccess>,
    /// When bursts of watchpoints began. Each lasts until the next.
    pub bursts: Vec<Timestamp>,
}

impl Payload for Accesses {
    const KIND: u16 = 10;
    const VERSION: u16 = 2;
    const SCOPE: Scope = Scope::Interval;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        decode_extended(bytes, 1)
    }

    fn is_empty(&self) -> bool {
        self.found.is_empty() && self.unresolved.is_empty() && self.bursts.is_empty()
    }

    fn time_range(&self) -> Option<TimeRange> {
        let unresolved = self.unresolved.iter().map(|sample| sample.time);
        TimeRange::of(self.found.iter().map(|access| access.time).chain(unresolved))
    }

    fn translate(&mut self, ids: &SegmentIds) {
        self.unresolved.iter_mut().for_each(|sample| sample.thread = ids.threads.get(sample.thread));
        for access in &mut self.found {
            access.thread = ids.threads.get(access.thread);
            access.stack = ids.stacks.get(access.stack);
            access.region = ids.regions.get(access.region);
        }
    }
}

/// A static variable, or else a mapping.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// A file's path, or a name such as `[heap]`.
    pub mapping: String,
    /// The variable's symbol.
    pub symbol: Option<String>,
    /// Its first address.
    pub start: Address,
    /// What it is part of, if other processes can map the same memory.
    pub shared: Option<SharedMemory>,
}

/// A place in memory that processes share, which each may have at another address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedMemory {
    /// The device of its file.
    pub device: u64,
    /// The inode.
    pub inode: u64,
    /// Where in that the region starts.
    pub offset: u64,
}

/// New regions, and names for what is in them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Data {
    /// The regions.
    pub regions: Appended<RegionId, Region>,
    /// The variable and member at an address, such as `slots[3].count`.
    pub members: Vec<(RegionId, Address, String)>,
    /// The type and member that an instruction reaches through a pointer, such as `Stats.hits`.
    pub pointees: Vec<(FrameId, String)>,
    /// For those of both that lie in an array's element, [without their indices](without_indices), the same from the
    /// element's type: `slot.count` for `slots[].count`.
    pub fields: Vec<(String, String)>,
}

/// `slots[].count` for `slots[3].count`.
pub fn without_indices(variable: &str) -> String {
    let mut parts = variable.split('[');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        text + "[" + part.trim_start_matches(|letter: char| letter.is_ascii_digit())
    })
}

impl Data {
    /// Removes the contents. Later regions are numbered on from these.
    pub fn take(&mut self) -> Self {
        Self {
            regions: self.regions.take(),
            members: std::mem::take(&mut self.members),
            pointees: std::mem::take(&mut self.pointees),
            fields: std::mem::take(&mut self.fields),
        }
    }
}

impl Payload for Data {
    const KIND: u16 = 9;
    const VERSION: u16 = 2;
    const SCOPE: Scope = Scope::Segment;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        decode_extended(bytes, 1)
    }

    fn is_empty(&self) -> bool {
        self.regions.is_empty() && self.members.is_empty() && self.pointees.is_empty()
    }
}
