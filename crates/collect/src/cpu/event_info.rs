//! What must be known about the events that samples come from, whether they are ours or a file's.

use stallscope_perf::tracepoint::Field;
use stallscope_recording::Event;

/// What a counter that is read with samples is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CounterRole {
    /// Its event, or `None` if it only shows that the CPU switched threads.
    pub(crate) event: Option<usize>,
    /// Whether each thread has a total of its own.
    pub(crate) is_per_thread: bool,
}

pub(crate) trait EventInfo {
    /// The event that samples call `index`.
    fn event(&self, index: usize) -> Option<Event>;

    /// Its fields, if it is a tracepoint.
    fn tracepoint_fields(&self, index: usize) -> &[Field];

    /// What a counter that was read with a sample is.
    fn counter(&self, id: u64) -> Option<CounterRole>;

    /// The first event of the group of the event `index`, for samples that have counts of their own.
    fn group_start(&self, index: usize) -> usize {
        index
    }

    /// Whether events are opened for threads and not for CPUs; `None` if weights are to stay as perf reports them.
    fn follows_threads(&self) -> Option<bool> {
        None
    }
}
