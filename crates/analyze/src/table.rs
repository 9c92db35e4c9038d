//! Samples grouped by any columns, as `perf report --sort` has them.

use rustc_hash::FxHashMap;
use stallscope_recording::{FrameId, Thread};

use crate::lines::{SourceLine, source_lines};
use crate::{Amount, FunctionId, Profile};

/// Something to group by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// The thread's name.
    Command,
    /// The process.
    Process,
    /// The thread.
    Thread,
    /// The module.
    Module,
    /// The function whose machine code was sampled.
    Function,
    /// The innermost source line.
    Line,
}

impl Column {
    /// Each column with perf's name for it.
    pub const KEYS: [(&'static str, Self); 6] = [
        ("comm", Self::Command),
        ("pid", Self::Process),
        ("tid", Self::Thread),
        ("dso", Self::Module),
        ("sym", Self::Function),
        ("srcline", Self::Line),
    ];

    /// perf's name for it.
    pub fn key(self) -> &'static str {
        Self::KEYS.iter().find(|(_, column)| *column == self).map_or("", |(key, _)| key)
    }
}

/// The value of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell<'a> {
    /// A thread's or a module's name.
    Name(&'a str),
    /// The number and name of a process or a thread, and how many had that number before it.
    Task(u32, &'a str, u32),
    /// A function.
    Function(FunctionId),
    /// A line, if it is known.
    Line(Option<SourceLine<'a>>),
}

/// The groups, largest first.
pub fn table<'a>(profile: &Profile<'a>, columns: &[Column]) -> Vec<(Vec<Cell<'a>>, Amount)> {
    let recording = profile.recording;
    let cell = |column: Column, thread: &'a Thread, frame: FrameId| match column {
        Column::Command => Cell::Name(&thread.name),
        Column::Process => Cell::Task(thread.pid.0, &thread.process_name, thread.key().process.generation),
        Column::Thread => Cell::Task(thread.tid.0, &thread.name, thread.key().generation),
        Column::Module => Cell::Name(recording.modules[recording.frames[frame].module].name()),
        Column::Function => Cell::Function(profile.functions.holding(frame)),
        Column::Line => Cell::Line(source_lines(profile, frame).next().flatten()),
    };
    // Many stacks end in one frame, so summing by frame first leaves far fewer rows to build.
    let mut by_frame: FxHashMap<_, Amount> = FxHashMap::default();
    for &(thread, stack, amount) in &profile.by_thread {
        *by_frame.entry((thread, recording.stacks[stack].frame)).or_default() += amount;
    }
    let mut groups: FxHashMap<Vec<Cell<'a>>, Amount> = FxHashMap::default();
    for ((thread, frame), amount) in by_frame {
        *groups
            .entry(columns.iter().map(|column| cell(*column, &recording.threads[thread], frame)).collect())
            .or_default() += amount;
    }
    let mut rows: Vec<_> = groups.into_iter().collect();
    rows.sort_by(|a, b| (a.1.descending(), &a.0).cmp(&(b.1.descending(), &b.0)));
    rows
}
