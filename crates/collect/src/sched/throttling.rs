//! Following each cgroup's total of throttled time, for the sources that cannot measure it for each wait.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use stallscope_host::Hierarchies;

use super::tally::Collected;

#[derive(Clone, Copy, Default)]
struct Account {
    total: u64,
    /// The part of the last growth that no wait has claimed. Its wait may end in the next interval.
    unclaimed: u64,
}

pub(super) struct Throttling {
    hierarchies: Hierarchies,
    accounts: FxHashMap<PathBuf, Account>,
    /// The directories found last time. On a hybrid host that takes a member, and there may be none left.
    directories: FxHashMap<Vec<u8>, PathBuf>,
}

impl Throttling {
    pub(super) fn new(hierarchies: Hierarchies) -> Self {
        let accounts = hierarchies
            .throttling()
            .into_iter()
            .map(|(directory, total)| (directory, Account { total: total.as_nanos() as u64, unclaimed: 0 }))
            .collect();
        Self { hierarchies, accounts, directories: FxHashMap::default() }
    }

    pub(super) fn apply(&mut self, collected: &mut Collected) {
        let (before, mut known) = (std::mem::take(&mut self.accounts), std::mem::take(&mut self.directories));
        let mut available: FxHashMap<PathBuf, u64> = FxHashMap::default();
        for (directory, total) in self.hierarchies.throttling() {
            let (earlier, total) =
                (before.get(&directory).copied().unwrap_or_default(), total.as_nanos() as u64);
            let growth = total.checked_sub(earlier.total).unwrap_or(total);
            available.insert(directory.clone(), earlier.unclaimed + growth);
            self.accounts.insert(directory, Account { total, unclaimed: growth });
        }
        if available.is_empty() {
            return;
        }
        collected.estimate_throttling(|cgroup, gaps| {
            let Some(directory) = self
                .hierarchies
                .quota_directory(Path::new(OsStr::from_bytes(cgroup)))
                .or_else(|| known.remove(cgroup))
            else {
                return 0;
            };
            let available = available.get(&directory).copied().unwrap_or(0);
            self.accounts.entry(directory.clone()).and_modify(|account| {
                account.unclaimed = account.unclaimed.min(available.saturating_sub(gaps))
            });
            self.directories.insert(cgroup.to_vec(), directory);
            available
        });
    }
}
