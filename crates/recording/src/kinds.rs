//! The kinds of chunk that this version reads.

use std::any::Any;

use crate::blocked::{Blocked, WaitSampling};
use crate::code::Code;
use crate::counters::CoreCounters;
use crate::excerpt::Excerpt;
use crate::gpu::Gpu;
use crate::heap::{Heap, HeapSetup};
use crate::load::{Load, Loading};
use crate::memory::{Accesses, Data, MemorySetup};
use crate::model::{Owners, Tables};
use crate::names::Names;
use crate::payload::{Payload, Scope, TimeRange, decode};
use crate::processes::Processes;
use crate::resident::Resident;
use crate::run::{Run, Usage};
use crate::samples::Samples;
use crate::sched::Sched;
use crate::setup::{End, Note, SegmentSummary, Setup};
use crate::stack_capture::StackCapture;
use crate::task::Thread;
use crate::time::Times;
use crate::trace::{Hits, TraceSetup, Watches};
use crate::trigger::Trigger;

const KINDS: [Kind; 30] = [
    loaded::<Setup>(),
    loaded::<Tables>(),
    loaded::<Names>(),
    loaded::<Samples>(),
    loaded::<Note>(),
    loaded::<End>(),
    loaded::<CoreCounters>(),
    loaded::<MemorySetup>(),
    loaded::<Data>(),
    streamed::<Accesses>(),
    loaded::<TraceSetup>(),
    streamed::<Hits>(),
    loaded::<Times<Thread>>(),
    streamed::<Sched>(),
    streamed::<Gpu>(),
    loaded::<Code>(),
    loaded::<Watches>(),
    loaded::<Run>(),
    loaded::<Usage>(),
    loaded::<Owners>(),
    streamed::<SegmentSummary>(),
    loaded::<StackCapture>(),
    loaded::<WaitSampling>(),
    streamed::<Blocked>(),
    streamed::<Processes>(),
    loaded::<HeapSetup>(),
    streamed::<Heap>(),
    streamed::<Resident>(),
    loaded::<Trigger>(),
    loaded::<Excerpt>(),
];

/// A [`Payload`] without its type.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) number: u16,
    pub(crate) version: u16,
    pub(crate) scope: Scope,
    /// Whether its chunks are kept for streaming, as all measurements are.
    pub(crate) is_streamed: bool,
    /// The time that a chunk covers.
    pub(crate) time_range: fn(&[u8]) -> Option<TimeRange>,
    pub(crate) loader: Option<Loader>,
}

/// How a kind is taken in when its file is opened.
#[derive(Clone, Copy)]
pub(crate) struct Loader {
    pub(crate) from_chunk: fn(&[u8], &mut Loading<'_>) -> Option<()>,
    pub(crate) from_value: fn(&dyn Any, &mut Loading<'_>) -> Option<()>,
}

impl Kind {
    pub(crate) fn numbered(number: u16) -> Option<Self> {
        KINDS.into_iter().find(|kind| kind.number == number)
    }
}

/// The version in which chunks of the kind `number` are written, if there is such a kind.
pub fn chunk_version(number: u16) -> Option<u16> {
    Kind::numbered(number).map(|kind| kind.version)
}

/// A kind that is decoded only when a view asks its pass for it.
const fn streamed<P: Payload>() -> Kind {
    Kind {
        number: P::KIND,
        version: P::VERSION,
        scope: P::SCOPE,
        is_streamed: true,
        time_range: |chunk| decode::<P>(chunk)?.time_range(),
        loader: None,
    }
}

const fn loaded<P: Load>() -> Kind {
    let loader = Loader {
        from_chunk: |chunk, into| {
            let mut payload = decode::<P>(chunk)?;
            payload.shift(into.offset);
            payload.load(into);
            Some(())
        },
        from_value: |value, into| value.downcast_ref::<P>().map(|payload| payload.load(into)),
    };
    Kind { is_streamed: matches!(P::SCOPE, Scope::Interval), loader: Some(loader), ..streamed::<P>() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_kinds_share_a_number() {
        assert!(KINDS.map(|kind| kind.number).is_sorted_by(|a, b| a < b));
    }
}
