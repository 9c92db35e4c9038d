//! Totals from `/proc`, which any user may read. A thread's waits after the last look end with it.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_host::{Hierarchies, Host, Schedule};
use stallscope_recording::{Grain, Party};
use stallscope_types::Tid;

use super::bpf::Failure;
use super::tally::{Harvest, Holder};

pub(super) struct Schedstat {
    host: Host,
    hierarchies: Hierarchies,
    grain: Grain,
    totals: FxHashMap<Tid, Schedule>,
}

impl Schedstat {
    pub(super) fn start(host: Host, grain: Grain) -> Result<Self, Failure> {
        let mut source = Self { hierarchies: host.hierarchies()?, host, grain, totals: FxHashMap::default() };
        source.harvest()?;
        match source.totals.values().any(|totals| totals.turns > 0) {
            true => Ok(source),
            false => Err("this kernel keeps no totals, which takes CONFIG_SCHED_INFO=y".into()),
        }
    }

    pub(super) fn harvest(&mut self) -> Result<Harvest, Failure> {
        let (before, mut harvest) = (std::mem::take(&mut self.totals), Harvest::default());
        for pid in self.host.processes()? {
            let process = self.host.process(pid);
            harvest.parents.extend(process.status().ok().map(|status| (pid, status.parent)));
            for (tid, totals) in process
                .threads()
                .unwrap_or_default()
                .into_iter()
                .filter_map(|tid| Some((tid, process.schedule(tid)?)))
            {
                self.totals.insert(tid, totals);
                let earlier = before
                    .get(&tid)
                    .copied()
                    .filter(|earlier| earlier.turns <= totals.turns)
                    .unwrap_or_default();
                let Some(membership) =
                    (totals != earlier).then(|| self.hierarchies.membership(tid)).flatten()
                else {
                    continue;
                };
                let name = |tid| process.thread_name(tid).unwrap_or_default();
                let party = Party {
                    cgroup: membership.cgroup().as_os_str().as_bytes().to_vec(),
                    process: (self.grain >= Grain::Process).then(|| (pid, name(pid.main_thread()))),
                    thread: (self.grain >= Grain::Thread).then(|| (tid, name(tid))),
                };
                let (tally, time) = (
                    harvest.tallies.entry(Arc::new(party)).or_default(),
                    totals.runnable.saturating_sub(earlier.runnable).as_nanos() as u64,
                );
                (tally.count, tally.total, tally.gaps) =
                    (tally.count + totals.turns - earlier.turns, tally.total + time, tally.gaps + time);
                tally.charge(Holder::Unknown, true, time);
            }
        }
        Ok(harvest)
    }
}
