//! One pass of a recording that has been opened.
//!
//! What it says about itself is in memory. Its measurements stay where they are stored, and are streamed a chunk at a time.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_types::Timestamp;

use crate::blocked::WaitSampling;
use crate::excerpt::Excerpt;
use crate::heap::HeapSetup;
use crate::memory::MemorySetup;
use crate::payload::{self, ClockOffset, Gap, Payload, SegmentIds, TimeRange};
use crate::run::{Run, Usage};
use crate::samples::{Sample, Samples};
use crate::setup::{SegmentNumber, Setup};
use crate::stack_capture::StackCapture;
use crate::store::Location;
use crate::table::ThreadId;
use crate::task::Thread;
use crate::time::Times;
use crate::trace::{Hit, Hits, TraceSetup, Watches};
use crate::trigger::Trigger;

/// One way of measuring a target, for some time.
#[derive(Clone, Debug, Default)]
pub struct Pass {
    /// Its kind and circumstances.
    pub setup: Setup,
    /// When it began.
    pub start: Timestamp,
    /// When it ended, or the time of its last measurement.
    pub end: Timestamp,
    /// Whether its recorder ended without saying that it was done.
    pub cut_short: bool,
    /// What it lacks.
    pub gaps: Vec<Gap>,
    /// Who copied its stacks, if it says.
    pub stack_capture: Option<StackCapture>,
    /// Whether it sampled its waits by time.
    pub wait_sampling: Option<WaitSampling>,
    /// How it collected accesses to memory, if it did.
    pub memory: Option<MemorySetup>,
    /// How it sampled allocations, if it did.
    pub heap: Option<HeapSetup>,
    /// How it traced functions, if it did.
    pub trace: Option<TraceSetup>,
    /// What its hardware breakpoints watched.
    pub watches: Watches,
    /// The run of the command that it sampled, if it launched one.
    pub run: Option<Run>,
    /// The CPU time of its processes in the segments that were read, if it followed threads.
    pub usage: Option<Usage>,
    /// The condition that ended it, if it waited for one.
    pub trigger: Option<Trigger>,
    /// Whether it was cut out of a longer one.
    pub excerpt: Option<Excerpt>,
    /// The time that the segments which were read cover, if a filter by time has left others out.
    pub(crate) part_read: Option<TimeRange>,
    /// Its measurements, in the order of recording.
    pub(crate) chunks: Vec<Batch>,
    pub(crate) ids: FxHashMap<SegmentNumber, SegmentIds>,
    /// The accounts of time name their threads in full, and not by id.
    pub(crate) timed_threads: FxHashMap<Thread, ThreadId>,
}

/// One chunk of measurements.
#[derive(Clone, Debug)]
pub struct Batch {
    /// For samples, the time of the earliest.
    pub earliest: Timestamp,
    pub(crate) kind: u16,
    pub(crate) segment: SegmentNumber,
    pub(crate) location: Location,
    pub(crate) offset: ClockOffset,
}

impl Pass {
    /// How long it lasted.
    pub fn duration(&self) -> Duration {
        self.end.since(self.start)
    }

    /// The time outside which its measurements do not count.
    pub fn bounds(&self) -> TimeRange {
        match self.excerpt {
            Some(_) => TimeRange { from: self.start, to: self.end },
            None => TimeRange { from: Timestamp(0), to: Timestamp::MAX },
        }
    }

    /// For how long it measured within `range`. A history's gaps do not count.
    pub fn duration_within(&self, range: TimeRange) -> Duration {
        let whole = [TimeRange { from: self.start, to: self.end }];
        let parts = self.excerpt.as_ref().map(|it| &it.parts[..]).filter(|parts| !parts.is_empty());
        parts
            .unwrap_or(&whole)
            .iter()
            .filter_map(|part| part.intersection(range))
            .map(TimeRange::length)
            .sum()
    }

    /// How much of its duration was read.
    pub fn duration_read(&self) -> Duration {
        self.part_read.map_or(self.duration(), |part| part.to.since(part.from))
    }

    /// Its gaps, without the totals of the segments that were skipped.
    pub fn gaps_in_part_read(&self) -> impl Iterator<Item = &Gap> {
        self.gaps
            .iter()
            .filter(|gap| self.part_read.is_none_or(|part| (part.from..=part.to).contains(&gap.time)))
    }

    /// Its chunks of the kind `P`, undecoded.
    pub fn batches<P: Payload>(&self) -> impl DoubleEndedIterator<Item = &Batch> {
        self.chunks.iter().filter(|batch| batch.kind == P::KIND)
    }

    /// Whether it has any.
    pub fn has<P: Payload>(&self) -> bool {
        self.batches::<P>().next().is_some()
    }

    /// The contents of one of them.
    pub fn decode<P: Payload>(&self, batch: &Batch) -> Option<P> {
        let mut payload: P = batch.location.read(payload::decode)?;
        payload.translate(self.ids.get(&batch.segment).unwrap_or(&SegmentIds::default()));
        payload.shift(batch.offset);
        Some(payload)
    }

    /// The contents of each, in the order of recording.
    pub fn stream<P: Payload>(&self) -> impl DoubleEndedIterator<Item = P> {
        self.batches::<P>().filter_map(|batch| self.decode(batch))
    }

    /// Passes each of its samples to `visit`, in the order of recording.
    pub fn for_each_sample(&self, mut visit: impl FnMut(Sample<'_>)) {
        self.stream::<Samples>().for_each(|samples| samples.iter().for_each(&mut visit));
    }

    /// Whether it has the kernel's accounts of its threads' time.
    pub fn has_times(&self) -> bool {
        self.has::<Times<Thread>>()
    }

    /// Those accounts, an interval at a time.
    pub fn times(&self) -> impl DoubleEndedIterator<Item = Times<ThreadId>> {
        let id = |thread: Thread| self.timed_threads.get(&thread).copied().unwrap_or_default();
        self.stream::<Times<Thread>>().map(move |times| times.map(id))
    }

    /// Whether it is a stretch of a history.
    pub fn is_of_history(&self) -> bool {
        self.excerpt.as_ref().is_some_and(|excerpt| !excerpt.parts.is_empty())
    }

    /// The hits of its probes, in order of time. Those of a damaged batch count among the `losses` of later ones.
    pub fn hits(&self) -> impl Iterator<Item = Hit> {
        let is_known =
            |hit: &Hit| self.trace.as_ref().is_some_and(|trace| trace.functions.get(hit.function).is_some());
        let mut read = 0;
        self.stream::<Hits>().flat_map(move |batch| batch.into_hits(&mut read)).filter(is_known)
    }
}
