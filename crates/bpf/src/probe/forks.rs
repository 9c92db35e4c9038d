//! What forks and the exits of threads do to probes.
//!
//! A forked child inherits its parent's trap instructions. Those of a perf event remove themselves in the child at the
//! first hit. Those of a `uprobe_multi` link stay, and slow the child without reporting hits, until any link to the
//! same offsets is closed. So [`Prober`](super::Prober) opens and closes such a link after each fork.
//!
//! A perf event stops for the whole process when the one thread that it was opened for exits. A link goes on then, but
//! the kernel no longer counts it as that process's: removing a child's traps then removes the parent's too.

use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::Duration;

use stallscope_perf::{Record, Task};
use stallscope_types::{Pid, Timestamp};

use super::Site;

/// Probes that were set together, in one file of one process.
pub(super) struct ProbeGroup {
    pub(super) task: Task,
    pub(super) file: File,
    pub(super) sites: Vec<Site>,
    pub(super) is_link: bool,
    pub(super) since: Timestamp,
}

/// Totals for the forks of traced processes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forks {
    /// How many there were.
    pub count: u64,
    /// For how long, in all, children may have been slowed by inherited traps.
    pub exposure: Duration,
}

#[derive(Default)]
pub(super) struct ForkTracker {
    groups: Vec<Weak<ProbeGroup>>,
    /// For each child that has the traps of a link, its parent and the time of the fork.
    exposed: Vec<(Pid, Timestamp)>,
    pub(super) forks: Forks,
    /// Processes whose main thread has exited while they had a link.
    without_main_thread: Vec<Pid>,
    /// The first thread whose exit made its process lose the probes, and when they were lost.
    pub(super) probes_lost: Option<(Task, Timestamp)>,
}

impl ForkTracker {
    pub(super) fn add(&mut self, group: ProbeGroup) -> Arc<ProbeGroup> {
        let group = Arc::new(group);
        self.groups.retain(|known| known.strong_count() > 0);
        self.groups.push(Arc::downgrade(&group));
        group
    }

    pub(super) fn is_empty(&self) -> bool {
        self.groups().next().is_none()
    }

    fn groups(&self) -> impl Iterator<Item = Arc<ProbeGroup>> {
        self.groups.iter().filter_map(Weak::upgrade)
    }

    pub(super) fn update(&mut self, time: Timestamp, record: &Record<'_>) {
        match *record {
            Record::Fork { child, parent, .. } if child.pid != parent.pid => {
                let inherited =
                    self.groups().find(|group| group.task.pid == parent.pid && group.since <= time);
                self.forks.count += u64::from(inherited.is_some());
                if let Some(link) = inherited.filter(|group| group.is_link) {
                    self.exposed.push((parent.pid, time));
                    if self.without_main_thread.contains(&parent.pid) {
                        self.probes_lost.get_or_insert((link.task, time));
                    }
                }
            }
            Record::Exit(task) => {
                let own = self.groups().find(|group| group.task == task);
                match own {
                    Some(own) if own.is_link => self.without_main_thread.push(task.pid),
                    Some(_) => _ = self.probes_lost.get_or_insert((task, time)),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// The links whose traps children have.
    pub(super) fn inherited(&self) -> Vec<Arc<ProbeGroup>> {
        let is_inherited = |group: &Arc<ProbeGroup>| {
            group.is_link && self.exposed.iter().any(|(parent, _)| *parent == group.task.pid)
        };
        self.groups().filter(is_inherited).collect()
    }

    /// Takes note that no child has traps from `time` on.
    pub(super) fn cleared(&mut self, time: Timestamp) {
        self.forks.exposure += self.exposed.drain(..).map(|(_, forked)| time.since(forked)).sum::<Duration>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_child_that_is_forked_under_the_probes_is_exposed() {
        let task = |pid| Task { pid: Pid(pid), tid: Pid(pid).main_thread() };
        let mut tracker = ForkTracker::default();
        let _group = tracker.add(ProbeGroup {
            task: task(1),
            file: File::open("/dev/null").unwrap(),
            sites: Vec::new(),
            is_link: true,
            since: Timestamp(10),
        });
        for (time, parent) in [(9, 1), (11, 1), (12, 2)] {
            tracker.update(
                Timestamp(time),
                &Record::Fork { child: task(9), parent: task(parent), synthetic: false },
            );
        }
        assert_eq!(tracker.inherited().len(), 1);
        tracker.cleared(Timestamp(15));
        assert_eq!(
            (tracker.forks.count, tracker.forks.exposure.as_nanos(), tracker.inherited().len()),
            (1, 4, 0)
        );
    }
}
