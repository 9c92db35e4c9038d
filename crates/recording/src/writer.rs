//! Writing one pass to a sink.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use stallscope_types::Timestamp;

use crate::chunk::file_header;
use crate::payload::{Append, Payload, Scope, encode};
use crate::setup::{End, PassKind, SegmentNumber, SegmentSummary, Setup};
use crate::sink::{Demand, Sink};

/// Writes the chunks of one pass. Its clones write the same pass, from any thread.
///
/// Write tables and names before the samples that need them, so that a file cut anywhere has names for all of its
/// samples. After the sink has failed once, nothing more is written; whoever runs the pass [checks](Self::check) for that.
#[derive(Clone)]
pub struct Writer {
    state: Arc<Mutex<State>>,
    /// These two are outside the lock, so that asking them never waits for a disk.
    failure: Failure,
    sink: Arc<dyn Sink>,
}

type Failure = Arc<OnceLock<Arc<io::Error>>>;

struct State {
    sink: Arc<dyn Sink>,
    id: u64,
    setup: Setup,
    segment: SegmentNumber,
    summary: SegmentSummary,
    failure: Failure,
}

/// The sink would not take a chunk.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct WriteError(Arc<io::Error>);

impl From<io::Error> for WriteError {
    fn from(error: io::Error) -> Self {
        Self(Arc::new(error))
    }
}

impl State {
    fn write<P: Payload>(&mut self, segment: SegmentNumber, payload: &P) {
        let owner = self.id + if P::SCOPE == Scope::Pass { 0 } else { segment.0.into() };
        if self.failure.get().is_none()
            && !payload.is_empty()
            && let Err(error) = encode(owner, payload).and_then(|chunk| self.sink.append(&chunk))
        {
            self.failure.get_or_init(|| Arc::new(error));
        }
    }

    fn write_setup(&mut self) {
        self.write(self.segment, &self.setup.clone());
    }

    fn write_summary(&mut self) {
        let summary = std::mem::take(&mut self.summary);
        self.write(self.segment, &summary);
    }
}

impl Writer {
    /// For a new pass. Nothing is written until it [begins](Self::begin).
    pub fn new(sink: Arc<dyn Sink>, setup: Setup) -> Self {
        // The top bit stays clear, which leaves room for the ids of its segments.
        let id = RandomState::new().hash_one(()) >> 1;
        let (segment, summary, failure): (_, _, Failure) = Default::default();
        let state =
            State { sink: Arc::clone(&sink), id, setup, segment, summary, failure: Arc::clone(&failure) };
        Self { state: Arc::new(Mutex::new(state)), failure, sink }
    }

    /// For a pass of made-up data, which has no circumstances. It is the first in `file`, and has begun.
    pub fn create(mut file: File, kind: PassKind) -> io::Result<Self> {
        file.write_all(&file_header())?;
        let writer = Self::new(Arc::new(file), Setup { kind, ..Setup::default() });
        writer.state().write_setup();
        Ok(writer)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// States what the pass is, and that it began at `start`. Call it first, and again if the start becomes known better.
    pub fn begin(&self, start: Timestamp) {
        let mut state = self.state();
        state.setup = state.setup.starting_at(start);
        state.write_setup();
    }

    /// Adds `payload` to the current segment, or to the pass if that is its scope.
    pub fn write<P: Payload>(&self, payload: &P) {
        let mut state = self.state();
        let segment = state.segment;
        state.summary.add(payload);
        state.write(segment, payload);
    }

    /// Adds to a `segment` that may have ended what took longer to find out, such as names. It must not be a measurement.
    pub fn write_late<P: Payload>(&self, segment: SegmentNumber, payload: &P) {
        const { assert!(!matches!(P::SCOPE, Scope::Interval)) };
        self.state().write(segment, payload);
    }

    /// The current segment.
    pub fn segment(&self) -> SegmentNumber {
        self.state().segment
    }

    /// Ends the current segment. The next has tables of its own, whose ids start from zero again.
    pub fn end_segment(&self) {
        let mut state = self.state();
        state.write_summary();
        self.sink.end_segment();
        state.segment.0 += 1;
        // So that the rest of the pass does not depend on one chunk.
        state.write_setup();
    }

    /// States that the pass has all of its measurements, and when it ended.
    pub fn end(&self, time: Timestamp) {
        let mut state = self.state();
        if state.segment > SegmentNumber(0) {
            state.write_summary();
        }
        state.write(SegmentNumber(0), &End(time));
    }

    /// Removes what the sink wants of the pass that samples.
    pub fn take_demand(&self) -> Option<Demand> {
        self.sink.take_demand()
    }

    /// Says that every sample up to `until` has been written.
    pub fn settle(&self, until: Timestamp) {
        self.sink.settle(until);
    }

    /// Fails if anything could not be written.
    pub fn check(&self) -> Result<(), WriteError> {
        self.failure.get().cloned().map_or(Ok(()), |error| Err(WriteError(error)))
    }
}

impl Append for Writer {
    fn append<P: Payload>(&mut self, payload: P) {
        self.write(&payload);
    }
}
