//! Which processes are being sampled, as the records tell.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_perf::Record;
use stallscope_types::Pid;

#[derive(Default)]
pub(crate) struct Family {
    /// Those that have not been seen to exit.
    living: FxHashSet<Pid>,
    /// Those that have begun an exec and have yet to map their program, each with its name.
    execs: FxHashMap<Pid, String>,
    /// Those whose events the kernel took away at an exec, each with the name of its new program.
    pub(crate) detached: Vec<(Pid, String)>,
    /// How many threads have ended with events of their own.
    pub(crate) exits: u64,
}

impl Family {
    pub(super) fn add(&mut self, processes: &[Pid]) {
        self.living.extend(processes);
    }

    pub(crate) fn processes(&self) -> Vec<Pid> {
        self.living.iter().copied().collect()
    }

    /// `is_per_thread` says that the events are on threads, which can lose them, and not on CPUs.
    pub(super) fn follow(&mut self, record: &Record<'_>, is_per_thread: bool) {
        match record {
            Record::Fork { child, parent, .. } if child.pid != parent.pid => {
                _ = self.living.insert(child.pid)
            }
            Record::Comm { task, name, exec: true } if is_per_thread => {
                self.execs.insert(task.pid, String::from_utf8_lossy(name).into_owned());
            }
            Record::Mmap(mmap) => _ = self.execs.remove(&mmap.pid),
            Record::Exit(task) => {
                // The kernel takes the events from a process that gains privileges, and reports that as its exit.
                self.detached.extend(self.execs.remove_entry(&task.pid));
                self.exits += u64::from(is_per_thread);
                if task.tid == task.pid.main_thread() {
                    self.living.remove(&task.pid);
                }
            }
            Record::Lost { samples: false, .. } => self.execs.clear(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_stacks::fake::{mmap, task};

    use super::*;

    #[test]
    fn an_exit_between_an_exec_and_its_first_mapping_is_a_loss_of_the_events() {
        let mut family = Family::default();
        for (pid, name, between) in [
            (2, b"sudo", Record::Other),
            (3, b"true", mmap(3, 0x1000, "/true")),
            (4, b"both", Record::Lost { count: 1, samples: false }),
        ] {
            let child = task(pid, pid);
            family.follow(&Record::Fork { child, parent: task(1, 1), synthetic: false }, true);
            family.follow(&Record::Comm { task: child, name, exec: true }, true);
            family.follow(&between, true);
            assert_eq!(family.processes(), [Pid(pid)]);
            family.follow(&Record::Exit(child), true);
        }
        assert_eq!((family.detached, family.exits), (vec![(Pid(2), "sudo".to_owned())], 3));
    }
}
