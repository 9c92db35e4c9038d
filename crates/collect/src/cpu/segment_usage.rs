//! Dividing the CPU time of a family of processes among the segments of a pass.

use stallscope_recording::{CpuTime, Usage};

use crate::sampling::Family;
use crate::usage::FamilyUsage;

#[derive(Default)]
pub(super) struct SegmentUsage {
    /// From the start of the pass.
    pub(super) totals: FamilyUsage,
    /// What earlier segments have been given.
    given: CpuTime,
    given_detached: CpuTime,
    given_exits: u64,
}

impl SegmentUsage {
    /// What has been used since the last call.
    pub(super) fn take(&mut self, family: &Family) -> Usage {
        let (detached, mut detached_programs): (Vec<_>, Vec<_>) = family.detached.iter().cloned().unzip();
        detached_programs.sort_unstable();
        detached_programs.dedup();
        let total = self.totals.total().since(self.given);
        let detached_time = self.totals.part(&detached).since(self.given_detached);
        self.given += total;
        self.given_detached += detached_time;
        let exits = family.exits - std::mem::replace(&mut self.given_exits, family.exits);
        Usage { total, exits, detached_programs, detached, detached_time }
    }
}
