//! Counting events for each cgroup of a set that changes.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stallscope_events::{Count, Counters, Error, Target};
use stallscope_host::Host;

/// The descriptors that counters leave for everything else.
const SPARE_DESCRIPTORS: u64 = 512;

/// Counters for one list of events.
pub struct CgroupCounts {
    list: String,
    /// How many cgroups the limit on open files has room for.
    room: usize,
    /// `None` for a cgroup that perf events cannot follow, as one that is only in v1's `cpu` hierarchy.
    open: FxHashMap<PathBuf, Option<(Counters, Vec<Count>)>>,
}

impl CgroupCounts {
    /// Checks that the events in `list` can be counted.
    pub fn new(host: &Host, list: String) -> Result<Self, Error> {
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let events = Counters::open(&list, &Target::Cgroup("/".into()))?.read()?.len();
        let descriptors =
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS);
        let room = descriptors as usize / (events * host.online_cpus().map_or(1, |cpus| cpus.len())).max(1);
        Ok(Self { list, room, open: FxHashMap::default() })
    }

    /// Passes each event's growth in `cgroup` since the last call to `add`, and starts counting if this is the first.
    /// Returns whether the cgroup is counted.
    pub fn advance(&mut self, cgroup: &Path, mut add: impl FnMut(&str, u64)) -> bool {
        if !self.open.contains_key(cgroup) && self.open.len() < self.room {
            let open = || {
                let mut counters = Counters::open(&self.list, &Target::Cgroup(cgroup.to_owned()))?;
                let zero = counters.read()?;
                counters.start().map(|()| (counters, zero))
            };
            self.open.insert(cgroup.to_owned(), open().ok());
        }
        let Some((counters, last)) = self.open.get_mut(cgroup).and_then(Option::as_mut) else { return false };
        let Ok(counts) = counters.read() else { return false };
        // A count that has had no hardware counter yet is left to grow, and is scaled once it has.
        for (count, last) in counts.into_iter().zip(last) {
            if let Some(growth) = count.since(last).value() {
                add(count.event(), growth);
                *last = count;
            }
        }
        true
    }

    /// Closes the counters of the cgroups that are not `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&Path) -> bool) {
        self.open.retain(|cgroup, _| wanted(cgroup));
    }
}
