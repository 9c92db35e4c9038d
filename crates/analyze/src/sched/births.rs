//! Making the tasks of different passes comparable. Each source dates births in its own way, but all agree on which
//! of the tasks with one number came first.

use std::collections::BTreeSet;

use stallscope_recording::{Birth, Sched, SchedTask, TaskKey};
use stallscope_types::Tid;

/// The tasks of one pass, sorted by tid and then by birth.
pub(super) struct BirthOrder(Vec<TaskKey>);

fn tasks(sched: &mut Sched) -> impl Iterator<Item = &mut SchedTask> {
    sched.parties.iter_mut().flat_map(|(party, _)| party.process.iter_mut().chain(&mut party.thread))
}

impl BirthOrder {
    pub(super) fn of(intervals: impl Iterator<Item = Sched>) -> Self {
        let mut all = BTreeSet::new();
        intervals.for_each(|mut sched| all.extend(tasks(&mut sched).map(|task| task.key())));
        Self(all.into_iter().collect())
    }

    fn first(&self, tid: Tid) -> usize {
        self.0.partition_point(|(other, _)| *other < tid)
    }

    pub(super) fn is_reused(&self, tid: Tid) -> bool {
        self.0.get(self.first(tid) + 1).is_some_and(|(other, _)| *other == tid)
    }

    /// Replaces each birth in `sched` by the count of earlier tasks with the same tid.
    pub(super) fn rank(&self, sched: &mut Sched) {
        for task in tasks(sched) {
            let earlier = self.0.partition_point(|key| *key < task.key()) - self.first(task.tid);
            task.birth = Birth(earlier as u32);
        }
    }
}
