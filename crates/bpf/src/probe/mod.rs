//! Probes on instructions of another process.
//!
//! The kernel puts a trap in that process's own copy of the page, so others that map the file never
//! hit it. At each hit a small BPF program writes a record to the ring of its CPU. Every probe
//! belongs to a descriptor, and so goes away with the recorder however that ends.

mod calibration;
mod forks;
mod program;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_perf::live::{BpfOutput, ForkTimes, Uprobe, hit_ring_bytes, now};
use stallscope_perf::{Record, Task};
use stallscope_types::{Cpu, FileOffset, ProbeMethod, Tid, Timestamp};

pub use calibration::is_emulated;
pub use forks::Forks;
pub use stallscope_perf::live::Hit;

use crate::syscall;
use forks::{ForkTracker, ProbeGroup};
use program::{Maps, Payload};

/// The id of the probes that we set for calibration and to clean up after forks. No site of a trace has it.
const OWN_SITE: u32 = u32::MAX >> 2;

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its offset in the file.
    pub offset: FileOffset,
    /// The id that its hits carry.
    pub id: u32,
    /// Whether Go's register for the goroutine is valid there.
    pub is_go: bool,
}

/// Why no probes can be set.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// We lack the privilege.
    #[error("probes need root; run with sudo")]
    Forbidden,
    /// The kernel has no uprobes.
    #[error("this kernel has no uprobes; boot one that was built with CONFIG_UPROBE_EVENTS=y")]
    NoUprobes,
    /// The kernel accepted a probe on our own code, but reported no hits.
    #[error("this kernel's probes miss some threads; try another --trace-method")]
    Silent,
    /// Anything else.
    #[error(
        "the kernel refused a probe: {0}; tracing needs Linux 5.5 with CONFIG_BPF_EVENTS=y, and uprobe_multi needs 6.6"
    )]
    Kernel(io::Error),
}

impl From<io::Error> for ProbeError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::PERM | Errno::ACCESS) => Self::Forbidden,
            _ => Self::Kernel(error),
        }
    }
}

/// How this kernel lets probes be set.
#[derive(Clone, Copy, Debug)]
pub struct Support {
    pub(crate) method: ProbeMethod,
    pub(crate) uprobe_pmu: u32,
}

/// Probes that are in place. Dropping this removes them, and waits for that.
pub struct Probes {
    descriptors: Vec<OwnedFd>,
    _group: Arc<ProbeGroup>,
}

/// Sets probes, and reads their hits. Dropping it waits until those given to `remove` are gone.
pub struct Prober {
    method: ProbeMethod,
    hit_cost: Duration,
    removal_delay: Duration,
    uprobe_pmu: u32,
    maps: Maps,
    /// The program of every link.
    shared_program: Option<OwnedFd>,
    output: BpfOutput,
    removals: Vec<JoinHandle<()>>,
    tracker: ForkTracker,
    fork_times: ForkTimes,
}

impl Prober {
    /// Finds the best method that works, or checks the one given, by probing our own code.
    pub fn new(host: &Host, cpus: &[Cpu], method: Option<ProbeMethod>) -> Result<Self, ProbeError> {
        let uprobe_pmu =
            host.pmus().iter().find(|pmu| pmu.name == "uprobe").ok_or(ProbeError::NoUprobes)?.type_id;
        let maps = Maps::new(cpus.iter().map(|cpu| cpu.0 + 1).max().unwrap_or(1))?;
        let output = BpfOutput::open(cpus, hit_ring_bytes(cpus))?;
        for (cpu, event) in output.events() {
            syscall::set_descriptor(maps.rings.as_fd(), cpu.0, event)?;
        }
        let mut prober = Self {
            method: method.unwrap_or(ProbeMethod::Multi),
            hit_cost: Duration::ZERO,
            removal_delay: Duration::ZERO,
            uprobe_pmu,
            maps,
            shared_program: None,
            output,
            removals: Vec::new(),
            tracker: ForkTracker::default(),
            fork_times: ForkTimes::default(),
        };
        prober.hit_cost =
            calibration::hit_cost(host, &mut prober, calibration::stepped_target).or_else(|error| {
                match method {
                    Some(_) => Err(error),
                    None => {
                        prober.method = ProbeMethod::Perf;
                        calibration::hit_cost(host, &mut prober, calibration::stepped_target)
                    }
                }
            })?;
        Ok(prober)
    }

    /// How it sets probes.
    pub fn method(&self) -> ProbeMethod {
        self.method
    }

    /// The same for another program to use.
    pub fn support(&self) -> Support {
        Support { method: self.method, uprobe_pmu: self.uprobe_pmu }
    }

    /// What a hit costs a thread, on an instruction that the kernel has to single-step.
    pub fn hit_cost(&self) -> Duration {
        self.hit_cost
    }

    /// The same on one that it [emulates](is_emulated).
    pub fn emulated_hit_cost(&mut self, host: &Host) -> Result<Duration, ProbeError> {
        calibration::hit_cost(host, self, calibration::emulated_target)
    }

    /// For how long a probe that is being removed still slows its threads without reporting hits. Some kernels
    /// detach a perf event's program first, and wait for a grace period before they remove the trap.
    pub fn removal_delay(&self) -> Duration {
        self.removal_delay
    }

    /// Counts how often one thread reaches `site` within `time`. This needs no program, and so is removed at once.
    pub fn count_hits(&self, thread: Tid, file: &File, site: Site, time: Duration) -> io::Result<u64> {
        let event = Uprobe::open(self.uprobe_pmu, &path_of(file)?, site.offset, thread)?;
        thread::sleep(time);
        event.count()
    }

    /// Probes `sites` of `file` in every thread of the process of `task`, for as long as that thread tracker.
    pub fn attach(&mut self, task: Task, file: &File, sites: &[Site]) -> io::Result<Probes> {
        // Records of other processes' forks may have filled the rings meanwhile.
        if self.tracker.is_empty() {
            self.read(now(), |_| {});
        }
        // A link can be set only through the main thread.
        let is_link = self.method == ProbeMethod::Multi && task.tid == task.pid.main_thread();
        let group =
            ProbeGroup { task, file: file.try_clone()?, sites: sites.to_vec(), is_link, since: now() };
        Ok(Probes { descriptors: self.open(&group, sites)?, _group: self.tracker.add(group) })
    }

    fn open(
        &mut self,
        ProbeGroup { task, file, is_link, .. }: &ProbeGroup,
        sites: &[Site],
    ) -> io::Result<Vec<OwnedFd>> {
        let (path, thread) = (path_of(file)?, task.tid);
        if *is_link {
            let program = match &mut self.shared_program {
                Some(program) => program,
                none => none.insert(syscall::load(&program::assemble(&self.maps, None), None, true)?),
            };
            let (offsets, cookies): (Vec<u64>, Vec<u64>) =
                sites.iter().map(|site| (site.offset.0, u64::from(program::cookie(site)))).unzip();
            return Ok(vec![syscall::link_uprobes(program.as_fd(), thread, &path, &offsets, &cookies)?]);
        }
        let open = |site: &Site| {
            // Some kernels that need this method have no BPF cookies, so each site has a program.
            let program = syscall::load(&program::assemble(&self.maps, Some(site)), None, false)?;
            let event = Uprobe::open(self.uprobe_pmu, &path, site.offset, thread)?;
            event.attach_program(program.as_fd())
        };
        sites.iter().map(open).collect()
    }

    /// Removes `probes` in the background, first to last. A trap goes at once, but the kernel then
    /// waits some 50 ms, and for perf events it does so one at a time.
    pub fn remove(&mut self, probes: Vec<Probes>) {
        let each = probes.into_iter().map(|probes| probes.descriptors);
        if self.method == ProbeMethod::Multi {
            each.for_each(|link| self.close(link));
        } else {
            self.close(each.flatten().collect());
        }
    }

    fn close(&mut self, descriptors: Vec<OwnedFd>) {
        self.removals.retain(|removal| !removal.is_finished());
        // Where no thread can be started, the descriptors are closed here.
        self.removals.extend(thread::Builder::new().name("remove".into()).spawn(|| drop(descriptors)));
    }

    /// Waits until all that were given to [`remove`](Self::remove) are gone.
    pub fn await_removals(&mut self) {
        self.removals.drain(..).for_each(|removal| drop(removal.join()));
    }

    /// Passes the hits up to `until` to `visit`, oldest first, and removes the traps that forked children inherited.
    pub fn read(&mut self, until: Timestamp, mut visit: impl FnMut(Hit)) {
        self.output.read(until, |time, record| match record {
            Record::Sample(sample) => Payload::parse(sample.raw)
                .into_iter()
                .for_each(|payload| visit(self.fork_times.annotate(payload.into_hit(time, sample.task)))),
            other => {
                self.tracker.update(time, &other);
                self.fork_times.update(time, &other);
            }
        });
        for group in self.tracker.inherited() {
            let sites: Vec<Site> = group.sites.iter().map(|site| Site { id: OWN_SITE, ..*site }).collect();
            // This fails if the parent has ended, and then its own link is soon removed.
            self.open(&group, &sites).into_iter().for_each(|link| self.close(link));
        }
        self.tracker.cleared(now());
    }

    /// The forks of traced processes, as far as they have been read.
    pub fn forks(&self) -> Forks {
        self.tracker.forks
    }

    /// A thread whose exit made its process lose the probes, and when they were lost.
    pub fn probes_lost(&self) -> Option<(Task, Timestamp)> {
        self.tracker.probes_lost
    }

    /// How many hits have found their ring full.
    pub fn losses(&self) -> io::Result<u64> {
        syscall::lookup(self.maps.losses.as_fd(), 0)
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.await_removals();
    }
}

/// Its own path could lead to another file by now, or be in another mount namespace.
pub(crate) fn path_of(file: &File) -> io::Result<CString> {
    Ok(CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
}
