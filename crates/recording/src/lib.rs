//! The data model of a profile, and the `.rawdata` format that holds it.
//!
//! This crate is internal to stallscope and has no stable API. The format is stable, and is
//! specified in `docs/format.md`. Every type here that derives `Serialize` is part of it: fields
//! are stored by position, so a change to one needs a new version of its chunk, and enums grow only
//! at their end.

#![forbid(unsafe_code)]

mod chunk;
mod code;
mod counters;
mod gpu;
mod limits;
mod memory;
mod migration;
mod model;
mod names;
mod reader;
mod recording;
mod run;
mod samples;
mod sched;
mod table;
mod task;
mod time;
mod trace;
mod window;
mod writer;

pub use chunk::{FORMAT_VERSION, is_rawdata};
pub use code::{Code, CodeLines, Entry, MachineCode};
pub use counters::{CoreCounters, Count, CountedEvent, Counts, Place};
pub use gpu::{GlContext, GlFrame, GlReading, Gpu, GpuMetric, GpuUse, GpuUser};
pub use limits::Excess;
pub use memory::{Access, Accesses, Blank, Data, MemorySetup, MemorySource, Region, SharedMemory, Sighting};
pub use model::{
    Caller, Event, Frame, Machine, Module, ModuleKind, Note, Origin, Rate, Setup, Stack, Tables, Unit,
};
pub use names::{
    Declaration, Definition, FunctionName, Location, MISSING_FRAMES, Names, NamesBuilder, Symbol,
};
pub use reader::ReadError;
pub use recording::{Batch, Pass, Recording};
pub use run::{CpuTime, Exit, Extent, Run, Usage};
pub use samples::{Gap, GapKind, Sample, Samples};
pub use sched::{
    Birth, Grain, Party, Sched, SchedSource, SchedTask, TaskKey, Waits, bucket_of, bucket_start,
};
pub use table::{
    Appended, EventId, FrameId, Id, MissId, ModuleId, RegionId, StackId, Table, TextId, ThreadId, TracedId,
};
pub use task::{ProcessKey, Reuses, Thread, ThreadKey};
pub use time::{BLOCKED_EVENT, PREEMPTED_EVENT, Spent, Times};
pub use trace::{Hit, Hits, TraceSetup, Traced, Turn, Watches};
pub use window::Window;
pub use writer::Writer;
