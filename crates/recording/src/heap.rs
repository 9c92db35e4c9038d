//! Sampled allocations, and their ends.

use serde::{Deserialize, Serialize};
use stallscope_types::{Address, Timestamp};

use crate::payload::{Payload, Scope, SegmentIds, TimeRange};
use crate::setup::PassKind;
use crate::table::{StackId, ThreadId};

impl PassKind {
    /// Allocations.
    pub const HEAP: Self = Self::named("heap");
}

/// The event whose samples are allocations. A weight is in bytes. No chunk holds such samples; they follow from [`Heap`].
pub const ALLOCATED_EVENT: &str = "heap-allocated";
/// The same for those that were not freed.
pub const LIVE_EVENT: &str = "heap-live";
/// The same for those that had not been freed when the most was live.
pub const PEAK_EVENT: &str = "heap-peak";

/// How allocations were heard of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeapSource {
    /// From a library that the command was started with.
    Preload,
    /// From probes on the allocator of a process that was running.
    Probes,
}

/// Why a program's allocations, or some of them, cannot be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum UnseenReason {
    /// Go's runtime has a heap of its own.
    Go,
    /// So has a JVM.
    Jvm,
    /// It is linked statically, and so loads no library.
    Static,
    /// Its `malloc` is in the program itself, which comes before any library.
    OwnAllocator,
    /// It did not load the library.
    NotLoaded,
    /// No allocator that can be probed was found in it.
    NoAllocator,
    /// It set a seccomp filter, and the library stopped.
    Sandboxed,
}

/// The circumstances of a pass that samples allocations. A later one replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeapSetup {
    /// How.
    pub source: HeapSource,
    /// The programs with allocations that cannot be seen, by name.
    pub unseen: Vec<(String, UnseenReason)>,
    /// When the probes were removed, if that was before the pass ended.
    pub stopped: Option<Timestamp>,
}

impl Payload for HeapSetup {
    const KIND: u16 = 26;
    const SCOPE: Scope = Scope::Pass;
}

/// A sampled block or mapping.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    /// Who asked for it, without the allocator's own frames.
    pub stack: StackId,
    /// Its start.
    pub address: Address,
    /// The bytes that were asked for.
    pub size: u64,
    /// How likely it was to be sampled, from 0 to 1.
    pub chance: f32,
    /// Whether it is an anonymous mapping.
    pub is_mapping: bool,
}

/// What happened to the memory of a process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeapChange {
    /// It gained some.
    Allocated(Allocation),
    /// The block at this address was freed.
    Freed(Address),
    /// So many bytes were unmapped, which need not have been sampled.
    Unmapped(Address, u64),
    /// A mapping went from the first start and size to the second.
    Remapped([(Address, u64); 2]),
    /// Its program ended, by an exit or an exec.
    Ended,
}

/// A batch of changes, roughly in order of time. An end applies only to what began before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    /// Each with its time less the one before it.
    changes: Vec<(i64, ThreadId, HeapChange)>,
    #[serde(skip)]
    last_time: Timestamp,
}

impl Heap {
    /// Adds a change.
    pub fn push(&mut self, time: Timestamp, thread: ThreadId, change: HeapChange) {
        let step = time.0.wrapping_sub(std::mem::replace(&mut self.last_time, time).0);
        self.changes.push((step.cast_signed(), thread, change));
    }

    /// The number of changes.
    pub fn count(&self) -> usize {
        self.changes.len()
    }

    /// The changes, each with its time and its thread.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, ThreadId, HeapChange)> {
        self.changes.iter().scan(0u64, |time, &(step, thread, change)| {
            *time = time.wrapping_add_signed(step);
            Some((Timestamp(*time), thread, change))
        })
    }
}

impl Payload for Heap {
    const KIND: u16 = 27;
    const SCOPE: Scope = Scope::Interval;

    fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    fn time_range(&self) -> Option<TimeRange> {
        TimeRange::of(self.iter().map(|(time, ..)| time))
    }

    fn translate(&mut self, ids: &SegmentIds) {
        for (_, thread, change) in &mut self.changes {
            *thread = ids.threads.get(*thread);
            if let HeapChange::Allocated(allocation) = change {
                allocation.stack = ids.stacks.get(allocation.stack);
            }
        }
    }
}
