//! What the births and deaths of threads do to probes.
//!
//! A forked child has its parent's traps. Those of a perf event remove themselves there at the first
//! hit. Those of a link stay, and slow the child unheard, until any link to the same places goes away.
//! And a perf event stops for the whole process when the one thread that it was opened for ends.
//! A link goes on then, but no longer claims its process: freeing a child takes the parent's traps too.

use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::Duration;

use stallscope_perf::{Record, Task};
use stallscope_types::{Pid, Timestamp};

use super::Site;

/// Where some probes are.
pub(super) struct Placement {
    pub(super) task: Task,
    pub(super) file: File,
    pub(super) sites: Vec<Site>,
    pub(super) is_link: bool,
    pub(super) since: Timestamp,
}

/// What the forks of traced processes have come to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forks {
    /// How many there were.
    pub count: u64,
    /// For how long, in all, children may have been held up by traps.
    pub exposure: Duration,
}

#[derive(Default)]
pub(super) struct Lives {
    placements: Vec<Weak<Placement>>,
    /// For each child that has the traps of a link, its parent and its birth.
    exposed: Vec<(Pid, Timestamp)>,
    pub(super) forks: Forks,
    /// Processes whose main thread has ended under a link.
    unclaimed: Vec<Pid>,
    /// The first thread whose end cost its process the probes, and when it did.
    pub(super) lost_holder: Option<(Task, Timestamp)>,
}

impl Lives {
    pub(super) fn add(&mut self, placement: Placement) -> Arc<Placement> {
        let placement = Arc::new(placement);
        self.placements.retain(|known| known.strong_count() > 0);
        self.placements.push(Arc::downgrade(&placement));
        placement
    }

    pub(super) fn is_empty(&self) -> bool {
        self.placements().next().is_none()
    }

    fn placements(&self) -> impl Iterator<Item = Arc<Placement>> {
        self.placements.iter().filter_map(Weak::upgrade)
    }

    pub(super) fn follow(&mut self, time: Timestamp, record: &Record<'_>) {
        match *record {
            Record::Fork { child, parent, .. } if child.pid != parent.pid => {
                let inherited = self
                    .placements()
                    .find(|placement| placement.task.pid == parent.pid && placement.since <= time);
                self.forks.count += u64::from(inherited.is_some());
                if let Some(link) = inherited.filter(|placement| placement.is_link) {
                    self.exposed.push((parent.pid, time));
                    if self.unclaimed.contains(&parent.pid) {
                        self.lost_holder.get_or_insert((link.task, time));
                    }
                }
            }
            Record::Exit(task) => {
                let held = self.placements().find(|placement| placement.task == task);
                match held {
                    Some(held) if held.is_link => self.unclaimed.push(task.pid),
                    Some(_) => _ = self.lost_holder.get_or_insert((task, time)),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// The links whose traps children have.
    pub(super) fn inherited(&self) -> Vec<Arc<Placement>> {
        let is_inherited = |placement: &Arc<Placement>| {
            placement.is_link && self.exposed.iter().any(|(parent, _)| *parent == placement.task.pid)
        };
        self.placements().filter(is_inherited).collect()
    }

    /// Takes note that no child has traps from `time` on.
    pub(super) fn cleared(&mut self, time: Timestamp) {
        self.forks.exposure += self.exposed.drain(..).map(|(_, birth)| time.since(birth)).sum::<Duration>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_child_that_is_born_under_the_probes_is_exposed() {
        let task = |pid| Task { pid: Pid(pid), tid: Pid(pid).main_thread() };
        let mut lives = Lives::default();
        let _placement = lives.add(Placement {
            task: task(1),
            file: File::open("/dev/null").unwrap(),
            sites: Vec::new(),
            is_link: true,
            since: Timestamp(10),
        });
        for (time, parent) in [(9, 1), (11, 1), (12, 2)] {
            lives.follow(
                Timestamp(time),
                &Record::Fork { child: task(9), parent: task(parent), synthetic: false },
            );
        }
        assert_eq!(lives.inherited().len(), 1);
        lives.cleared(Timestamp(15));
        assert_eq!((lives.forks.count, lives.forks.exposure.as_nanos(), lives.inherited().len()), (1, 4, 0));
    }
}
