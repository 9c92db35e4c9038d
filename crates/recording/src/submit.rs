//! What only Vulkan has: submits with their passes, and compilations. Lengths are in nanoseconds.

use serde::{Deserialize, Serialize};
use stallscope_types::{Tid, Timestamp};

/// Why a frame or a submit has no value for a counter. Of several reasons, the first here is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Absence {
    /// The program used the same query itself.
    Yielded,
    /// Vulkan allows no such query around some of the commands.
    Uncountable,
    /// Too many earlier results were still pending.
    Dropped,
    /// It was asked for, and no result arrived.
    Pending,
    /// It was another counter's turn, or the driver cannot count it.
    NotCounted,
}

impl Absence {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        ["used-by-program", "uncountable", "dropped", "pending", "not-counted"][self as usize]
    }
}

/// What a pass on the GPU is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuWork {
    /// A render pass instance.
    Render,
    /// A compute dispatch.
    Dispatch,
    /// A command that traces rays.
    Rays,
    /// Secondary command buffers that were timed as one.
    Secondary,
}

impl GpuWork {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        ["render", "dispatch", "rays", "secondary"][self as usize]
    }
}

/// A name that passes refer to. Those of a context are numbered from 0, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassName {
    /// Its context.
    pub context: u32,
    /// What the passes are.
    pub work: GpuWork,
    /// The program's labels around them, outermost first and joined by `/`.
    pub label: String,
    /// What tells them from other passes under that label.
    pub detail: String,
}

/// One run of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimedPass {
    /// The number of its name.
    pub name: u32,
    /// When it began, from the start of its submit.
    pub offset: u64,
    /// How long it took.
    pub length: u64,
}

/// A batch of command buffers that the GPU has finished with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submit {
    /// Its context.
    pub context: u32,
    /// The frame during which it was submitted, if there was one.
    pub frame: Option<u64>,
    /// The family of its queue, and the queue's index there.
    pub queue: [u32; 2],
    /// The thread that submitted it.
    pub tid: Tid,
    /// When that was.
    pub at: Timestamp,
    /// When the GPU began it.
    pub start: Timestamp,
    /// Its value for each counter of its context. The first is its length.
    pub values: Vec<Result<f64, Absence>>,
    /// Its passes, in order.
    pub passes: Vec<TimedPass>,
    /// How many more it had.
    pub untimed: u64,
}

impl Submit {
    /// The value of the counter with this index.
    pub fn value(&self, counter: usize) -> Result<f64, Absence> {
        self.values.get(counter).copied().unwrap_or(Err(Absence::NotCounted))
    }

    /// How long the GPU took, if that is known.
    pub fn length(&self) -> Option<u64> {
        self.value(0).ok().map(|length| length as u64)
    }

    /// When one of its passes began.
    pub fn start_of(&self, pass: &TimedPass) -> Timestamp {
        Timestamp(self.start.0.saturating_add(pass.offset))
    }
}

/// A call that created pipelines or shader objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compilation {
    /// Its context.
    pub context: u32,
    /// The thread that made it.
    pub tid: Tid,
    /// When.
    pub start: Timestamp,
    /// How long it took.
    pub length: u64,
    /// How many it created.
    pub pipelines: u64,
}
