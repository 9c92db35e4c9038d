//! Telling the target's task records from those of the rest of the machine.
//!
//! This follows forks by the same rule as the BPF program: each one settles whether its child's number is the target's.

use rustc_hash::FxHashSet;
use stallscope_perf::{Mode, Record};
use stallscope_types::Pid;

#[derive(Default)]
pub(super) struct Membership {
    /// `None` if every process belongs.
    members: Option<FxHashSet<Pid>>,
    /// Those that have begun an exec and have yet to map their program.
    in_exec: FxHashSet<Pid>,
}

impl Membership {
    /// That of `processes` and of all that they start.
    pub(super) fn of_family(processes: impl IntoIterator<Item = Pid>) -> Self {
        Self { members: Some(processes.into_iter().collect()), ..Self::default() }
    }

    /// Adds a process that is known to belong. Returns whether that is news, as it is after a lost record.
    pub(super) fn admit(&mut self, pid: Pid) -> bool {
        self.members.as_mut().is_some_and(|members| members.insert(pid))
    }

    fn has(&self, pid: Pid) -> bool {
        self.members.as_ref().is_none_or(|members| members.contains(&pid))
    }

    /// Whether `record` is about the target or about nobody in particular, and says what it seems to.
    pub(super) fn keeps(&mut self, record: &Record<'_>) -> bool {
        let pid = match *record {
            Record::Fork { child, parent, .. } => {
                // A command that we have launched is a member from the start, although we are not.
                let is_settled = child.pid == parent.pid || parent.pid == Pid(std::process::id());
                match (self.has(parent.pid), self.members.as_mut().filter(|_| !is_settled)) {
                    (true, Some(members)) => _ = members.insert(child.pid),
                    (false, Some(members)) => _ = members.remove(&child.pid),
                    (_, None) => {}
                }
                child.pid
            }
            Record::Comm { task, exec, .. } => {
                self.in_exec.extend((exec && self.has(task.pid) && task.pid != Pid(0)).then_some(task.pid));
                task.pid
            }
            Record::Mmap(ref mmap) if mmap.mode == Mode::User => {
                self.in_exec.remove(&mmap.pid);
                mmap.pid
            }
            // At the exec of a set-id program the kernel takes a process's inherited events, and reports that as its exit.
            Record::Exit(task) if self.in_exec.remove(&task.pid) => return false,
            Record::Exit(task) => task.pid,
            Record::Lost { .. } => {
                self.in_exec.clear();
                return true;
            }
            _ => return true,
        };
        self.has(pid)
    }
}

#[cfg(test)]
mod tests {
    use stallscope_stacks::fake::{mmap, task};

    use super::*;

    fn fork(parent: u32, child: u32) -> Record<'static> {
        Record::Fork { child: task(child, child), parent: task(parent, parent), synthetic: false }
    }

    #[test]
    fn a_number_belongs_to_whoever_forked_it_last() {
        let mut membership = Membership::of_family([Pid(5_000_001)]);
        let records = [
            fork(5_000_001, 7),
            mmap(7, 0, "/a"),
            fork(7, 8),
            fork(5_000_002, 7),
            mmap(7, 0, "/a"),
            mmap(8, 0, "/a"),
        ];
        assert_eq!(records.map(|record| membership.keeps(&record)), [true, true, true, false, false, true]);
        assert!(membership.keeps(&fork(std::process::id(), 5_000_001)));
    }

    #[test]
    fn an_exit_before_the_first_mapping_of_an_exec_is_none() {
        let mut membership = Membership::of_family([Pid(7)]);
        let (exec, exit) = (
            |pid| Record::Comm { task: task(pid, pid), name: b"sudo", exec: true },
            |pid| Record::Exit(task(pid, pid)),
        );
        let records = [exec(7), exit(7), exec(7), mmap(7, 0, "/a"), exit(7), exec(8), exit(8)];
        assert_eq!(
            records.map(|record| membership.keeps(&record)),
            [true, false, true, true, true, false, false]
        );
    }
}
