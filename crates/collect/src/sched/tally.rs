//! What each source gathers, and taking throttled time out of the blame.
//!
//! A throttled task is runnable, so whoever holds its CPU meanwhile would seem to be the cause. Each
//! part of a wait in which that may have happened is marked *suspect*. The throttled time then comes
//! out of those parts: first out of idle time, and then evenly out of other cgroups' time.
//!
//! Where the kernel does not say for how long each wait was throttled, the cgroup's total has to do. That
//! counts a throttled period once, however many tasks waited through it, and so does a *gap*: the time on a CPU
//! since the waiting cgroup last had it. The total, over the sum of the gaps, is thus the throttled share.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_recording::{Party, TaskKey, Waits};

/// The cgroup of a task that could not be looked up.
pub(super) const UNKNOWN_CGROUP: &[u8] = b"/[unknown]";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum OnCpu {
    Idle,
    Unknown,
    Party(Arc<Party>),
}

/// One party's waits, in nanoseconds.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) total: u64,
    pub(super) longest: u64,
    pub(super) throttled: u64,
    pub(super) gaps: u64,
    pub(super) extrapolated: u64,
    pub(super) buckets: BTreeMap<u8, u64>,
    /// For each holder, the time that is beyond suspicion and the time that is not.
    behind: FxHashMap<OnCpu, (u64, u64)>,
}

/// What a source has gathered since it was last asked.
#[derive(Default)]
pub(super) struct Collected {
    pub(super) tallies: FxHashMap<Arc<Party>, Tally>,
    /// Processes, each with its parent.
    pub(super) parents: Vec<(TaskKey, TaskKey)>,
    /// The latest names of threads, where parties may have earlier ones.
    pub(super) names: FxHashMap<TaskKey, String>,
    pub(super) lost: u64,
    /// Whether the tallies have their throttled time.
    pub(super) has_throttling: bool,
}

fn part(time: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(time) * u128::from(numerator.min(denominator))).checked_div(denominator.into()).unwrap_or(0)
        as u64
}

impl OnCpu {
    pub(super) fn is_in(&self, cgroup: &[u8]) -> bool {
        matches!(self, Self::Party(party) if party.cgroup == cgroup)
    }
}

impl Tally {
    pub(super) fn charge(&mut self, holder: OnCpu, is_suspect: bool, time: u64) {
        let (certain, suspect) = self.behind.entry(holder).or_default();
        *(if is_suspect { suspect } else { certain }) += time;
    }

    fn suspect_time(&self, cgroup: &[u8]) -> u64 {
        self.behind.iter().filter(|(holder, _)| !holder.is_in(cgroup)).map(|(_, (_, suspect))| suspect).sum()
    }

    /// The waits of a party in `cgroup`. `index_of` numbers the holders.
    pub(super) fn settle(mut self, cgroup: &[u8], mut index_of: impl FnMut(&Arc<Party>) -> u32) -> Waits {
        let (idle, suspect_idle) = self.behind.remove(&OnCpu::Idle).unwrap_or_default();
        let (rest, suspect_time) = (self.throttled.saturating_sub(suspect_idle), self.suspect_time(cgroup));
        let blame = |(holder, (certain, suspect)): (&OnCpu, &(u64, u64))| {
            let OnCpu::Party(party) = holder else { return None };
            let excused = if holder.is_in(cgroup) { 0 } else { part(*suspect, rest, suspect_time) };
            Some(certain + suspect - excused).filter(|time| *time > 0).map(|time| (index_of(party), time))
        };
        let Self { count, total, longest, throttled, extrapolated, .. } = self;
        let (behind, idle) =
            (self.behind.iter().filter_map(blame).collect(), idle + suspect_idle.saturating_sub(throttled));
        Waits {
            count,
            total,
            longest,
            throttled,
            idle,
            behind,
            extrapolated,
            buckets: self.buckets.into_iter().collect(),
        }
    }
}

impl Collected {
    /// Gives the tallies their throttled time. `claim` is offered each cgroup with the sum of its gaps,
    /// and returns for how much of that it was throttled.
    pub(super) fn estimate_throttling(&mut self, mut claim: impl FnMut(&[u8], u64) -> u64) {
        let mut by_cgroup: FxHashMap<&[u8], Vec<&mut Tally>> = FxHashMap::default();
        self.tallies
            .iter_mut()
            .for_each(|(party, tally)| by_cgroup.entry(&party.cgroup).or_default().push(tally));
        for (cgroup, tallies) in by_cgroup {
            let gaps = tallies.iter().map(|tally| tally.gaps).sum();
            let throttled = claim(cgroup, gaps);
            tallies
                .into_iter()
                .for_each(|tally| tally.throttled = part(tally.suspect_time(cgroup), throttled, gaps));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttled_time_comes_out_of_idle_time_and_then_out_of_other_cgroups() {
        let party = |name: &str| OnCpu::Party(Arc::new(Party { cgroup: name.into(), ..Party::default() }));
        let settle = |throttled| {
            let mut tally = Tally { throttled, ..Tally::default() };
            for (holder, is_suspect, time) in [
                (OnCpu::Idle, true, 50),
                (OnCpu::Idle, false, 1),
                (party("own"), true, 7),
                (party("a"), true, 30),
                (party("b"), true, 10),
                (party("b"), false, 100),
            ] {
                tally.charge(holder, is_suspect, time);
            }
            let mut waits = tally.settle(b"own", |party| party.cgroup[0].into());
            waits.behind.sort_unstable();
            (waits.idle, waits.behind.iter().map(|(_, time)| *time).collect::<Vec<_>>())
        };
        assert_eq!(
            [0, 40, 70, 95].map(settle),
            [(51, vec![30, 110, 7]), (11, vec![30, 110, 7]), (1, vec![15, 105, 7]), (1, vec![100, 7])]
        );
    }
}
