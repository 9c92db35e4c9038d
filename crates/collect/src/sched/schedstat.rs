//! Totals from `/proc`, which any user may read. A thread's waits after the last look end with it.

use std::cell::LazyCell;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_host::{Hierarchies, Host, Schedule, Status};
use stallscope_recording::{Birth, Grain, Party, SchedTask};
use stallscope_types::{Pid, Tid};

use super::bpf::Failure;
use super::tally::{Collected, OnCpu};

pub(super) struct Schedstat {
    host: Host,
    hierarchies: Hierarchies,
    grain: Grain,
    totals: FxHashMap<Tid, (Birth, Schedule)>,
}

fn birth_of(host: &Host, pid: Pid, tid: Tid) -> Option<Birth> {
    Some(Birth(host.process(pid).start_ticks(tid)? as u32))
}

impl Schedstat {
    pub(super) fn start(host: Host, grain: Grain) -> Result<Self, Failure> {
        let mut source = Self { hierarchies: host.hierarchies()?, host, grain, totals: FxHashMap::default() };
        source.collect()?;
        match source.totals.values().any(|(_, totals)| totals.timeslices > 0) {
            true => Ok(source),
            false => Err("this kernel keeps no totals, which takes CONFIG_SCHED_INFO=y".into()),
        }
    }

    pub(super) fn collect(&mut self) -> Result<Collected, Failure> {
        let (before, mut collected) = (std::mem::take(&mut self.totals), Collected::default());
        for pid in self.host.processes()? {
            let process = self.host.process(pid);
            let process_birth =
                LazyCell::new(|| birth_of(&self.host, pid, pid.main_thread()).unwrap_or_default());
            if self.grain >= Grain::Process
                && let Ok(Status { parent, .. }) = process.status()
                && let Some(parent_birth) = birth_of(&self.host, parent, parent.main_thread())
            {
                collected
                    .parents
                    .push(((pid.main_thread(), *process_birth), (parent.main_thread(), parent_birth)));
            }
            for (tid, totals) in process
                .threads()
                .unwrap_or_default()
                .into_iter()
                .filter_map(|tid| Some((tid, process.schedule(tid)?)))
            {
                let known = before.get(&tid).copied();
                if let Some(unchanged) = known.filter(|(_, earlier)| *earlier == totals) {
                    self.totals.insert(tid, unchanged);
                    continue;
                }
                let Some(birth) = birth_of(&self.host, pid, tid) else { continue };
                self.totals.insert(tid, (birth, totals));
                let Some(membership) = self.hierarchies.membership(tid) else { continue };
                // A thread that calls exec takes over the main thread's number and birth, but keeps its own totals.
                let is_same = |(born, earlier): &(Birth, Schedule)| {
                    *born == birth && earlier.timeslices <= totals.timeslices
                };
                let (_, earlier) = known.filter(is_same).unwrap_or_default();
                let task =
                    |tid, birth| SchedTask { tid, name: process.thread_name(tid).unwrap_or_default(), birth };
                let party = Party {
                    cgroup: membership.cgroup().as_os_str().as_bytes().to_vec(),
                    process: (self.grain >= Grain::Process).then(|| task(pid.main_thread(), *process_birth)),
                    thread: (self.grain >= Grain::Thread).then(|| task(tid, birth)),
                };
                let (tally, time) = (
                    collected.tallies.entry(Arc::new(party)).or_default(),
                    totals.runnable.saturating_sub(earlier.runnable).as_nanos() as u64,
                );
                (tally.count, tally.total, tally.gaps) = (
                    tally.count + totals.timeslices - earlier.timeslices,
                    tally.total + time,
                    tally.gaps + time,
                );
                tally.charge(OnCpu::Unknown, true, time);
            }
        }
        Ok(collected)
    }
}
