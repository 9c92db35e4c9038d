//! From samples of tracepoints to events.

use std::path::Path;
use std::time::Duration;

use super::event::{Event, Task};
use super::task_table::TaskTable;
use crate::{Bytes, Number, Result, Sample, Tracepoint};

/// The bits of `prev_state` that say how a task sleeps. One above them says that it was preempted.
const SLEEPING: u64 = 0xff;
const DEAD_OR_ZOMBIE: u64 = 0x30;
const CLONE_THREAD: u64 = 0x1_0000;

/// The two fields by which a tracepoint names a task.
struct TaskFields(Number<u32>, Bytes);

impl TaskFields {
    fn of(tracepoint: &Tracepoint, prefix: &str) -> Result<Self> {
        Ok(Self(tracepoint.number(&format!("{prefix}pid"))?, tracepoint.bytes(&format!("{prefix}comm"))?))
    }

    fn get(&self, sample: &Sample<'_>, task_table: &mut TaskTable) -> Option<Task> {
        Some(task_table.task(self.0.get(sample)?, self.1.text(sample)?))
    }
}

enum Layout {
    Switch { from: TaskFields, state: Number<u64>, to: TaskFields },
    Wakeup { task: TaskFields, cpu: Number<u32> },
    Migrate { task: TaskFields, from: Number<u32>, to: Number<u32> },
    Fork { child: Number<u32>, flags: Number<u64> },
    Exit(TaskFields),
    Attach { tid: Number<u32>, hierarchy: Number<u32>, path: Bytes },
}

pub(super) struct Decoder {
    layouts: Vec<Layout>,
    pub(super) task_table: TaskTable,
    time: Duration,
}

impl Decoder {
    /// Also returns the list of tracepoints to sample.
    pub(super) fn new(task_table: TaskTable) -> Result<(Self, String)> {
        let (mut names, mut layouts) = (Vec::new(), Vec::new());
        let mut add = |name: &'static str, layout: fn(&Tracepoint) -> Result<Layout>| {
            layouts.push(layout(&Tracepoint::find(name)?)?);
            names.push(name);
            Ok(())
        };
        add("sched:sched_switch", |point| {
            Ok(Layout::Switch {
                from: TaskFields::of(point, "prev_")?,
                state: point.number("prev_state")?,
                to: TaskFields::of(point, "next_")?,
            })
        })?;
        for name in ["sched:sched_wakeup", "sched:sched_wakeup_new"] {
            add(name, |point| {
                Ok(Layout::Wakeup { task: TaskFields::of(point, "")?, cpu: point.number("target_cpu")? })
            })?;
        }
        add("sched:sched_migrate_task", |point| {
            Ok(Layout::Migrate {
                task: TaskFields::of(point, "")?,
                from: point.number("orig_cpu")?,
                to: point.number("dest_cpu")?,
            })
        })?;
        add("task:task_newtask", |point| {
            Ok(Layout::Fork { child: point.number("pid")?, flags: point.number("clone_flags")? })
        })?;
        add("sched:sched_process_exit", |point| TaskFields::of(point, "").map(Layout::Exit))?;
        add("cgroup:cgroup_attach_task", |point| {
            Ok(Layout::Attach {
                tid: point.number("pid")?,
                hierarchy: point.number("dst_root")?,
                path: point.bytes("dst_path")?,
            })
        })?;
        Ok((Self { layouts, task_table, time: Duration::ZERO }, names.join(",")))
    }

    pub(super) fn decode(&mut self, sample: &Sample<'_>) -> Option<Event> {
        self.time = sample.time();
        self.layouts.iter().find_map(|layout| layout.decode(sample, self.time, &mut self.task_table))
    }

    pub(super) fn lose(&mut self, count: u64) -> Event {
        self.task_table.mark_stale();
        Event::Lost { time: self.time, count }
    }
}

impl Layout {
    /// `None` if `sample` is of another tracepoint, or only updates the task table.
    fn decode(&self, sample: &Sample<'_>, time: Duration, task_table: &mut TaskTable) -> Option<Event> {
        Some(match self {
            Self::Switch { from, state, to } => {
                let (state, from, to) =
                    (state.get(sample)?, from.get(sample, task_table)?, to.get(sample, task_table)?);
                if state & DEAD_OR_ZOMBIE != 0 {
                    task_table.forget(from.tid());
                }
                Event::Switch {
                    time,
                    cpu: sample.cpu(),
                    preempted: state & SLEEPING == 0 && !from.is_idle(),
                    from,
                    to,
                }
            }
            Self::Wakeup { task, cpu } => {
                Event::Wakeup { time, cpu: cpu.get(sample)?, task: task.get(sample, task_table)? }
            }
            Self::Migrate { task, from, to } => Event::Migrate {
                time,
                from: from.get(sample)?,
                to: to.get(sample)?,
                task: task.get(sample, task_table)?,
            },
            Self::Fork { child, flags } => {
                let (parent, child) = task_table.fork(
                    sample.tid()?,
                    child.get(sample)?,
                    flags.get(sample)? & CLONE_THREAD != 0,
                );
                Event::Fork { time, parent, child }
            }
            Self::Exit(task) => Event::Exit { time, task: task.get(sample, task_table)? },
            Self::Attach { tid, hierarchy, path } => {
                task_table.attach(tid.get(sample)?, hierarchy.get(sample)?, Path::new(path.text(sample)?));
                return None;
            }
        })
    }
}
