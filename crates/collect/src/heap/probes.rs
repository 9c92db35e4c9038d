//! The probes on the allocators of running processes, and keeping their cost within the budget.
//!
//! Sampling makes a call cheap to report, but each still traps. So the traps are counted before anything is sampled, and
//! all the while afterwards.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustc_hash::FxHashMap;
use stallscope_binaries::find::Finder;
use stallscope_bpf::sampler::{AllocatorProbe, AllocatorProgram};
use stallscope_host::FileKey;
use stallscope_types::Pid;

use super::allocators;
use crate::image::Image;

/// How long the hits are counted at first, and how often that count is read.
const TRIAL: Duration = Duration::from_millis(250);
const TRIAL_TICK: Duration = Duration::from_millis(1);
/// Later, the budget of so long may be spent at once.
const LONGEST_CREDIT: Duration = Duration::from_secs(2);

struct Allocator {
    file: File,
    sites: Vec<AllocatorProbe>,
}

/// Dropping it removes every probe, and waits for that.
pub(super) struct AllocatorProbes {
    pub(super) program: AllocatorProgram,
    finder: Arc<Finder>,
    /// Of each kind of [hit](AllocatorProgram::hits).
    hit_costs: [Duration; 2],
    /// The part of one CPU that the probes may take.
    budget: f64,
    /// Every file that has been looked at.
    files: FxHashMap<FileKey, Option<Allocator>>,
    attached: FxHashMap<Pid, FxHashMap<FileKey, Vec<OwnedFd>>>,
    removals: Vec<JoinHandle<()>>,
    /// The hits when they were last counted, that time, and the seconds by which they are ahead of the budget.
    spent: ([u64; 2], Instant, f64),
}

/// How busy the probes are.
pub(super) struct Cost {
    pub(super) hits_per_second: f64,
    /// The part of one CPU that they take.
    pub(super) share: f64,
}

impl AllocatorProbes {
    pub(super) fn new(
        program: AllocatorProgram,
        finder: Arc<Finder>,
        hit_costs: [Duration; 2],
        budget: f64,
    ) -> Self {
        let (files, attached, removals) = Default::default();
        Self {
            program,
            finder,
            hit_costs,
            budget,
            files,
            attached,
            removals,
            spent: ([0; 2], Instant::now(), 0.0),
        }
    }

    /// The files with code in a process. Those that are new are searched for an allocator.
    pub(super) fn examine(&mut self, pid: Pid) -> anyhow::Result<Vec<FileKey>> {
        let maps = self.finder.host().process(pid).maps().unwrap_or_default();
        let code = maps.iter().filter(|entry| entry.executable && !entry.shared && entry.file.inode != 0);
        let keys: Vec<FileKey> = code.map(|entry| entry.file).collect();
        if keys.iter().any(|key| !self.files.contains_key(key)) {
            for image in Image::of_processes(&self.finder, &[pid]) {
                let Some(key) = image.key().filter(|key| !self.files.contains_key(key)) else { continue };
                let sites = match allocators::sites(self.finder.host(), &image) {
                    Ok(sites) => sites,
                    Err(reason) => bail!("cannot probe the allocator in {}: {reason}", image.path),
                };
                self.files.insert(key, (!sites.is_empty()).then_some(Allocator { file: image.file, sites }));
            }
        }
        Ok(keys)
    }

    /// Probes each allocator that a process has now. Returns whether it has any.
    pub(super) fn attach(&mut self, pid: Pid) -> anyhow::Result<bool> {
        for key in self.examine(pid)? {
            let Some(Some(Allocator { file, sites })) = self.files.get(&key) else { continue };
            let Entry::Vacant(entry) = self.attached.entry(pid).or_default().entry(key) else { continue };
            match self.program.attach(pid, file, sites) {
                Err(_) if !self.finder.host().process(pid).is_alive() => {}
                links => _ = entry.insert(links.with_context(|| format!("cannot probe process {pid}"))?),
            }
        }
        Ok(self.attached.contains_key(&pid))
    }

    /// Lets go of processes that have ended.
    pub(super) fn forget(&mut self, ended: &[Pid]) -> anyhow::Result<()> {
        let probed: Vec<Pid> = ended.iter().copied().filter(|pid| self.attached.contains_key(pid)).collect();
        self.remove(&probed);
        Ok(if probed.is_empty() { Ok(()) } else { self.program.purge(&probed) }?)
    }

    /// A trap goes at once, but the kernel then waits for some 50 ms. So each file has a thread for that.
    fn remove(&mut self, processes: &[Pid]) {
        self.removals.retain(|removal| !removal.is_finished());
        for links in
            processes.iter().filter_map(|pid| self.attached.remove(pid)).flat_map(FxHashMap::into_values)
        {
            // Where no thread can be started, the descriptors are closed here.
            self.removals.extend(thread::Builder::new().name("remove".into()).spawn(|| drop(links)));
        }
    }

    pub(super) fn remove_all(&mut self) {
        self.remove(&Vec::from_iter(self.attached.keys().copied()));
    }

    /// The cost since the hits were last counted.
    fn cost(&self, hits: [u64; 2]) -> Cost {
        let (before, since, _) = self.spent;
        let rates = [0, 1].map(|kind| (hits[kind] - before[kind]) as f64 / since.elapsed().as_secs_f64());
        let share = rates.iter().zip(self.hit_costs).map(|(rate, cost)| rate * cost.as_secs_f64()).sum();
        Cost { hits_per_second: rates.iter().sum(), share }
    }

    /// What the probes cost now. This ends as soon as that is certain to be beyond the budget.
    pub(super) fn try_out(&mut self) -> anyhow::Result<Cost> {
        self.spent = (self.program.hits()?, Instant::now(), 0.0);
        loop {
            thread::sleep(TRIAL_TICK);
            let (cost, part) =
                (self.cost(self.program.hits()?), self.spent.1.elapsed().div_duration_f64(TRIAL));
            if part >= 1.0 || cost.share * part > self.budget {
                return Ok(cost);
            }
        }
    }

    /// What they have cost of late, if they have left the budget.
    pub(super) fn overrun(&mut self) -> anyhow::Result<Option<Cost>> {
        let (hits, (_, since, excess)) = (self.program.hits()?, self.spent);
        let cost = self.cost(hits);
        let excess = (excess + (cost.share - self.budget) * since.elapsed().as_secs_f64()).max(0.0);
        self.spent = (hits, Instant::now(), excess);
        Ok((excess > self.budget * LONGEST_CREDIT.as_secs_f64()).then_some(cost))
    }
}

impl Drop for AllocatorProbes {
    fn drop(&mut self) {
        self.remove_all();
        self.removals.drain(..).for_each(|removal| drop(removal.join()));
    }
}
