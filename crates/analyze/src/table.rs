//! Samples grouped by any columns, as `perf report --sort` has them.

use rustc_hash::FxHashMap;
use stallscope_recording::{FrameId, Id, Thread, ThreadId};

use crate::index_sums::IndexSums;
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
    /// The cgroup.
    Cgroup,
    /// The module.
    Module,
    /// The function whose machine code was sampled.
    Function,
    /// The innermost source line.
    Line,
}

impl Column {
    /// Each column with perf's name for it.
    pub const KEYS: [(&'static str, Self); 7] = [
        ("comm", Self::Command),
        ("pid", Self::Process),
        ("tid", Self::Thread),
        ("cgroup", Self::Cgroup),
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
    /// The name of a thread, a cgroup or a module.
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
        Column::Cgroup => Cell::Name(if thread.cgroup.is_empty() { "[unknown]" } else { &thread.cgroup }),
        Column::Module => Cell::Name(recording.modules[recording.frames[frame].module].name()),
        Column::Function => Cell::Function(profile.functions.holding(frame)),
        Column::Line => Cell::Line(source_lines(profile, frame).next().flatten()),
    };
    let by_frame = by_thread_and_frame(profile, columns);
    let mut groups: FxHashMap<Vec<Cell<'a>>, Amount> = FxHashMap::default();
    for ((thread, frame), amount) in by_frame {
        *groups
            .entry(columns.iter().map(|column| cell(*column, &recording.threads[thread], frame)).collect())
            .or_default() += amount;
    }
    let mut rows: Vec<_> = groups.into_iter().collect();
    rows.sort_unstable_by(|a, b| (a.1.descending(), &a.0).cmp(&(b.1.descending(), &b.0)));
    rows
}

/// The sums by thread and by sampled frame. One of the two is left at its default if no column needs it, and then the
/// samples need not be read again.
fn by_thread_and_frame(profile: &Profile<'_>, columns: &[Column]) -> Vec<((ThreadId, FrameId), Amount)> {
    let is_of_thread = |column: &Column| {
        matches!(column, Column::Command | Column::Process | Column::Thread | Column::Cgroup)
    };
    if columns.iter().all(is_of_thread) {
        profile.threads.iter().map(|&(thread, amount)| ((thread, FrameId::default()), amount)).collect()
    } else if columns.iter().any(is_of_thread) {
        let (recording, frames) = (profile.recording, profile.recording.frames.values().len());
        let mut sums = IndexSums::new(recording.threads.values().len() * frames);
        profile.for_each_amount(|thread, stack, amount| {
            sums.add(thread.index() * frames + recording.stacks[stack].frame.index(), amount);
        });
        sums.rows(|index| (ThreadId::at(index / frames), FrameId::at(index % frames)))
    } else {
        let frames = profile.own_frames().into_iter();
        frames.map(|(frame, amount)| ((ThreadId::default(), frame), amount)).collect()
    }
}
