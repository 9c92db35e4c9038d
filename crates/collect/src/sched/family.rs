//! The processes of a target and their descendants, among all that a source reports.

use rustc_hash::FxHashSet;
use stallscope_recording::TaskKey;
use stallscope_types::{Pid, Tid};

pub(super) struct Family {
    /// Members that are known only by number. Each is the first that the source reports with that number.
    unseen: FxHashSet<Tid>,
    members: FxHashSet<TaskKey>,
}

impl Family {
    pub(super) fn new(living: &[Pid]) -> Self {
        Self { unseen: living.iter().map(|pid| pid.main_thread()).collect(), members: FxHashSet::default() }
    }

    pub(super) fn adopt(&mut self, pid: Pid) {
        self.unseen.insert(pid.main_thread());
    }

    pub(super) fn has(&self, process: TaskKey) -> bool {
        self.members.contains(&process)
    }

    /// Learns from the processes that `waited` in an interval, and from children with their `parents`.
    pub(super) fn update(
        &mut self,
        waited: impl Iterator<Item = TaskKey>,
        mut parents: Vec<(TaskKey, TaskKey)>,
    ) {
        let mut seen: Vec<TaskKey> =
            waited.chain(parents.iter().flat_map(|&pair| <[_; 2]>::from(pair))).collect();
        seen.sort_unstable();
        self.members.extend(seen.into_iter().filter(|(tid, _)| self.unseen.remove(tid)));
        while let born @ [_, ..] =
            &parents.extract_if(.., |(_, parent)| self.has(*parent)).collect::<Vec<_>>()[..]
        {
            self.members.extend(born.iter().map(|(child, _)| child));
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Birth;

    use super::*;

    #[test]
    fn another_process_with_the_number_of_a_dead_member_is_none_and_nor_is_its_child() {
        let task = |tid, birth| (Tid(tid), Birth(birth));
        let (init, root, child, other, its_child) =
            (task(1, 0), task(7, 1), task(8, 2), task(7, 3), task(9, 4));
        let mut family = Family::new(&[Pid(7)]);
        family.update([other].into_iter(), vec![(its_child, other), (other, init), (child, root)]);
        assert_eq!([root, child, other, its_child].map(|task| family.has(task)), [true, true, false, false]);
    }
}
