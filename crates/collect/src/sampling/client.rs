//! What a pass does with the records of its events.

use std::time::Duration;

use stallscope_bpf::sampler::Capture;
use stallscope_perf::Record;
use stallscope_recording::Writer;
use stallscope_stacks::naming::Namer;
use stallscope_stacks::{EndedSegment, LiveMachine, Stacks};
use stallscope_types::Timestamp;

use super::shared::Shared;

/// What a client works with, on the thread that unwinds.
pub(crate) struct Live<'a> {
    pub(crate) stacks: Stacks,
    pub(crate) machine: LiveMachine,
    pub(crate) shared: &'a Shared,
    /// For notes. All else goes through [`Client::take`], so that a slow disk holds up no unwinding.
    pub(crate) writer: &'a Writer,
}

/// Why a client's output is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flush {
    /// Enough of it has gathered, or enough time has passed.
    Interval,
    /// The segment ends, so nothing that has its ids may be held back.
    Segment,
    /// The same for the last segment.
    Last,
}

/// Writes a client's output, once the tables and the symbols that it refers to have been written.
pub(crate) type Chunks = Box<dyn FnOnce(&mut Writer, &Namer) + Send>;

/// The part of a pass that turns records into its own chunks.
pub(crate) trait Client {
    /// Whether it asks for the [stack](Stacks::stack) of nearly every sample, so that those are worth unwinding ahead.
    const WANTS_EVERY_STACK: bool = false;

    /// Takes in a record, before the stacks do.
    fn handle(&mut self, live: &mut Live<'_>, time: Timestamp, record: &Record<'_>);

    /// Takes in what the BPF program reports apart from samples.
    fn handle_capture(&mut self, _: &mut Live<'_>, _: &Capture<'_>) {}

    /// Takes note that the program had no room for so many waits.
    fn lose_waits(&mut self, _count: u64) {}

    /// How long until [`poll`](Self::poll) has something to do.
    fn timeout(&self) -> Duration;

    /// Does whatever is due apart from the records. It is called after each batch of them, and at the timeout.
    fn poll(&mut self, live: &mut Live<'_>);

    /// Whether its output should be taken now, however little time has passed.
    fn is_full(&self) -> bool;

    /// Removes its output. Every record up to `until` has been handled.
    fn take(&mut self, live: &mut Live<'_>, until: Timestamp, flush: Flush) -> Chunks;

    /// Replaces or forgets the ids that it has from the `ended` segment.
    fn begin_segment(&mut self, live: &mut Live<'_>, ended: &EndedSegment);
}
