//! The CPU time of a family of processes, with that of the threads and children that have ended.
//!
//! A process's totals include its dead threads, and the children that it has collected. So the time of a member
//! that vanishes lives on in its parent, and needs keeping only if that is no member.

use rustc_hash::FxHashMap;
use stallscope_host::{Host, ProcessClock};
use stallscope_recording::CpuTime;
use stallscope_types::Pid;

struct Member {
    first: CpuTime,
    last: ProcessClock,
}

#[derive(Default)]
pub(crate) struct FamilyUsage {
    living: FxHashMap<Pid, Member>,
    /// With whether a member will have collected it.
    gone: Vec<(Pid, Member, bool)>,
}

fn nanoseconds(clock: &ProcessClock) -> CpuTime {
    CpuTime { user: clock.user.as_nanos() as u64, kernel: clock.kernel.as_nanos() as u64 }
}

impl FamilyUsage {
    /// Takes in the totals of a member. `is_new` says that one which is not known began during the recording.
    pub(crate) fn see(&mut self, pid: Pid, clock: ProcessClock, is_new: bool) {
        let first = if is_new { CpuTime::default() } else { nanoseconds(&clock) };
        self.living.entry(pid).or_insert(Member { first, last: clock }).last = clock;
    }

    /// Takes note that `gone` were not there any more at one poll.
    pub(crate) fn remove(&mut self, gone: &[Pid]) {
        let is_collected =
            |pid: &Pid| self.living.get(pid).map(|member| self.living.contains_key(&member.last.parent));
        let gone: Vec<(Pid, bool)> = gone.iter().filter_map(|pid| Some((*pid, is_collected(pid)?))).collect();
        for (pid, is_collected) in gone {
            self.gone.extend(self.living.remove(&pid).map(|member| (pid, member, is_collected)));
        }
    }

    /// Looks at `roots` and their descendants, who are now all the members there are.
    pub(crate) fn see_family(&mut self, host: &Host, roots: &[Pid], are_new: bool) {
        let family = host.with_descendants(roots).unwrap_or_default();
        self.remove(&self.living.keys().copied().filter(|pid| !family.contains(pid)).collect::<Vec<_>>());
        for pid in family {
            host.process(pid).total_clock().inspect(|clock| self.see(pid, *clock, are_new));
        }
    }

    /// What all members have used since they were first seen.
    pub(crate) fn total(&self) -> CpuTime {
        let gone = self.gone.iter().map(|(_, member, is_collected)| (member, !is_collected));
        sum(self.living.values().map(|member| (member, true)).chain(gone))
    }

    /// What the `chosen` ones were seen to use.
    pub(crate) fn part(&self, chosen: &[Pid]) -> CpuTime {
        let all = self.living.iter().chain(self.gone.iter().map(|(pid, member, _)| (pid, member)));
        sum(all.filter(|(pid, _)| chosen.contains(pid)).map(|(_, member)| (member, true)))
    }
}

/// Each member comes with whether its last totals count, or are in another's.
fn sum<'a>(members: impl Iterator<Item = (&'a Member, bool)> + Clone) -> CpuTime {
    let growth = |mode: fn(CpuTime) -> u64| {
        let last =
            members.clone().filter(|(_, counts)| *counts).map(|(member, _)| mode(nanoseconds(&member.last)));
        last.sum::<u64>().saturating_sub(members.clone().map(|(member, _)| mode(member.first)).sum())
    };
    CpuTime { user: growth(|time| time.user), kernel: growth(|time| time.kernel) }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn time_counts_once_whoever_collects_a_process() {
        let clock = |parent, user| ProcessClock {
            parent: Pid(parent),
            user: Duration::from_nanos(user),
            kernel: Duration::ZERO,
        };
        let mut usage = FamilyUsage::default();
        usage.see(Pid(10), clock(1, 1000), false);
        usage.see(Pid(11), clock(10, 500), false);
        usage.see(Pid(11), clock(10, 520), true);
        usage.see(Pid(12), clock(1, 7), true);
        usage.remove(&[Pid(11), Pid(12)]);
        // The child ran on to 530 before its parent collected it.
        usage.see(Pid(10), clock(1, 1100 + 530), true);
        assert_eq!([usage.total().user, usage.part(&[Pid(11)]).user], [100 + 30 + 7, 20]);
    }
}
