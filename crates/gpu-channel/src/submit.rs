//! What only Vulkan has: submits with their passes, and compilations. Times are nanoseconds on the monotonic clock.

/// The most passes that are timed in one submit, so that it takes a third of a ring at most.
pub const MAX_PASSES: usize = 3500;

/// Why a submit has no value for a counter. Of two reasons, the greater is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    /// The driver gave no result.
    Pending,
    /// There was no room for a query or its result.
    Dropped,
    /// Vulkan allows no such query around some of the commands.
    Uncountable,
    /// The program used the same kind of query.
    Yielded,
}

/// What a pass is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// A render pass instance.
    Render,
    /// A compute dispatch.
    Dispatch,
    /// A command that traces rays.
    Rays,
    /// Secondary command buffers that cannot hold queries themselves.
    Secondary,
}

/// A name that passes refer to. Those of a context are numbered from 0, in the order in which they are sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PassName {
    /// What the passes are.
    pub work: Work,
    /// The program's labels around them, outermost first and joined by `/`.
    pub label: String,
    /// What tells them from other passes under that label.
    pub detail: String,
}

/// One run of a pass on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedPass {
    /// The number of its name.
    pub name: u64,
    /// When it began, from the start of its submit.
    pub offset: u64,
    /// How long it took.
    pub length: u64,
}

/// A batch of command buffers that the GPU has finished with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Submit {
    /// The frame during which it was submitted, if there was one.
    pub frame: Option<u64>,
    /// The family of its queue, and the queue's index there.
    pub queue: [u32; 2],
    /// The thread that submitted it.
    pub tid: u64,
    /// When that was.
    pub at: u64,
    /// When the GPU began it.
    pub start: u64,
    /// Its value for each counter of the context. The first is its length.
    pub values: Vec<Result<f64, Absence>>,
    /// Its passes.
    pub passes: Vec<TimedPass>,
    /// How many more it had.
    pub untimed: u64,
}

/// A call that created pipelines or shader objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compilation {
    /// The thread that made it.
    pub tid: u64,
    /// When.
    pub start: u64,
    /// When it returned.
    pub end: u64,
    /// How many it created.
    pub pipelines: u64,
}
