//! Counting events for each cgroup of a set that changes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};
use stallscope_events::{Count, Counters, Error, Target};
use stallscope_host::Host;

/// The descriptors that counters leave for everything else.
const SPARE_DESCRIPTORS: u64 = 512;

struct Open {
    /// A service that restarts gets another cgroup at the same path.
    inode: u64,
    counters: Counters,
    last: Vec<Count>,
}

/// Counters for one list of events.
pub struct CgroupCounts {
    list: String,
    /// How many cgroups the limit on open files has room for.
    room: usize,
    mount: PathBuf,
    open: FxHashMap<PathBuf, Open>,
}

impl CgroupCounts {
    /// Checks that the events in `list` can be counted.
    pub fn new(host: &Host, list: String) -> Result<Self, Error> {
        stallscope_session::raise_descriptor_limit();
        let events = Counters::open(&list, &Target::Cgroup("/".into()))?.read()?.len();
        let descriptors =
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS);
        let room = descriptors as usize / (events * host.online_cpus().map_or(1, |cpus| cpus.len())).max(1);
        Ok(Self {
            list,
            room,
            mount: host.perf_cgroup_mount().unwrap_or_default(),
            open: FxHashMap::default(),
        })
    }

    /// Passes each event's growth in `cgroup` since the last call to `add`, and starts counting if this is the first.
    /// Returns whether the cgroup is counted, which one that is only in v1's `cpu` hierarchy is not.
    pub fn advance(&mut self, cgroup: &Path, mut add: impl FnMut(&str, u64)) -> bool {
        let inode = self
            .mount
            .join(cgroup.strip_prefix("/").unwrap_or(cgroup))
            .metadata()
            .ok()
            .map(|status| status.ino());
        let known = self
            .open
            .remove(cgroup)
            .and_then(|open| open.advance(&mut add))
            .filter(|open| Some(open.inode) == inode);
        let start = || {
            Open::start(&self.list, cgroup, inode.filter(|_| self.open.len() < self.room)?)?.advance(&mut add)
        };
        known.or_else(start).map(|open| self.open.insert(cgroup.to_owned(), open)).is_some()
    }

    /// Closes the counters of the cgroups that are not `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&Path) -> bool) {
        self.open.retain(|cgroup, _| wanted(cgroup));
    }
}

impl Open {
    fn start(list: &str, cgroup: &Path, inode: u64) -> Option<Self> {
        let mut counters = Counters::open(list, &Target::Cgroup(cgroup.to_owned())).ok()?;
        let last = counters.read().ok()?;
        counters.start().ok().map(|()| Self { inode, counters, last })
    }

    fn advance(mut self, mut add: impl FnMut(&str, u64)) -> Option<Self> {
        // A count that has had no hardware counter yet is left to grow, and is scaled once it has.
        for (count, last) in self.counters.read().ok()?.into_iter().zip(&mut self.last) {
            if let Some(growth) = count.since(last).value() {
                add(count.event(), growth);
                *last = count;
            }
        }
        Some(self)
    }
}
