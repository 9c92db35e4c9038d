//! Sampling with events that belong to CPUs, whose samples a BPF program takes.
//!
//! The events cost the target nothing between samples, however many threads it has. But they interrupt whoever runs on
//! their CPU. So they are confined to the target's cgroup, and are off on the CPUs where it may not run. The program
//! rings its doorbell when the target oversteps either limit, and a thread of ours then lifts it.

mod setup;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::fstat;
use rustix::thread::{CpuSet, sched_getaffinity};
use stallscope_bpf::BpfError;
use stallscope_bpf::sampler::{self, AllocatorProgram, Feedback, Kept, Links, Program, RingReader, Survey};
use stallscope_host::Host;
use stallscope_perf::live::{CpuEvents, CpuRing};
use stallscope_session::Target;
use stallscope_types::{Cpu, Pid, Tid};

pub(crate) use setup::unfit;

use super::plan::Plan;
use super::shared::Shared;
use crate::attach::open_directory;
use crate::error::MeasureError;
use crate::target_set::{self, family_of, own_thread};
use crate::worker::{Stop, Worker, go_first};

/// A CPU is taken to be online once none has taken a step towards that for so long.
const HOTPLUG_CALM: Duration = Duration::from_millis(30);
const SHORTEST_SURVEY_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_SURVEY_PAUSE: Duration = Duration::from_secs(1);

struct State {
    plan: Plan,
    program: Program,
    rings: Vec<CpuRing>,
    events: (Links, CpuEvents),
    /// The cgroup that the events are confined to.
    cgroup: Option<OwnedFd>,
    /// Whether the target may leave that.
    is_confined: bool,
    /// The CPUs whose events stay off.
    spared: Vec<Cpu>,
    is_sampling: bool,
}

/// Open events with their program. Dropping it leaves nothing in the kernel.
pub(crate) struct PerCpuSampler {
    state: Arc<Mutex<State>>,
    steward: Option<Worker<Result<(), MeasureError>>>,
    /// Runs the surveys of waits.
    surveyor: Option<Worker<Result<(), BpfError>>>,
}

/// The parts of the program that other threads use.
pub(crate) struct Readers {
    pub(crate) rings: RingReader,
    pub(crate) feedback: Feedback,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn threads_of(host: &Host, processes: &[Pid]) -> Vec<(Pid, Tid)> {
    let threads =
        |&pid: &Pid| host.process(pid).threads().unwrap_or_default().into_iter().map(move |tid| (pid, tid));
    processes.iter().flat_map(threads).collect()
}

/// Those of `cpus` on which none of `threads` may run.
fn unreachable(cpus: &[Cpu], threads: &[(Pid, Tid)]) -> Vec<Cpu> {
    let mut unreachable: Vec<Cpu> =
        cpus.iter().copied().filter(|cpu| (cpu.0 as usize) < CpuSet::MAX_CPU).collect();
    for (_, tid) in threads {
        match sched_getaffinity(rustix::process::Pid::from_raw(tid.0.cast_signed())) {
            Ok(allowed) => unreachable.retain(|cpu| !allowed.is_set(cpu.0 as usize)),
            Err(rustix::io::Errno::SRCH) => {}
            Err(_) => unreachable.clear(),
        }
    }
    unreachable
}

impl PerCpuSampler {
    /// Opens the events of `plan` for the `target`, which named `roots`. They write to `rings` only if they are throttled.
    pub(crate) fn open(
        host: &Host,
        (target, roots): (&Target, &[Pid]),
        plan: &Plan,
        rings: Vec<CpuRing>,
        shared: Arc<Shared>,
    ) -> Result<(Self, Readers), MeasureError> {
        let family = family_of(host, roots)?;
        let named = match target {
            Target::Cgroup(path) => Some(open_directory(&host.cgroup_directory(path)?)?),
            _ => None,
        };
        let (kept, threads) = match (target, &named) {
            (Target::Processes(_) | Target::Launched, _) => {
                (Kept::Family(target_set::room_for(&family)), threads_of(host, &family).len())
            }
            (_, Some(cgroup)) => {
                (Kept::Cgroup(fstat(cgroup).map_err(io::Error::from)?.st_ino), host.thread_count())
            }
            _ => (Kept::Everything, host.thread_count()),
        };
        let (mut program, reader, feedback) = sampler::load(&setup::setup(host, plan, kept, threads)?)?;
        let open = |cgroup| {
            CpuEvents::open(plan.support.capabilities, (&plan.groups, plan.sampling), &rings, cgroup)
        };
        let (mut spared, mut confined) = (Vec::new(), None);
        if !target.is_system_wide() {
            // The program watches the limits before they are read, so that no change falls in between.
            program.watch_cgroups()?;
            plan.support.cpus.iter().try_for_each(|cpu| program.set_spared(*cpu, true))?;
            let threads = match target {
                Target::Launched => vec![(Pid(std::process::id()), own_thread())],
                _ => threads_of(host, &target_set::add_roots(host, program.target(), roots, family)?),
            };
            spared = unreachable(&plan.support.cpus, &threads);
            let mut reachable = plan.support.cpus.iter().filter(|cpu| !spared.contains(cpu));
            reachable.try_for_each(|cpu| program.set_spared(*cpu, false))?;
            confined = host.common_perf_cgroup(&threads).and_then(|path| open_directory(&path).ok());
        }
        let (events, is_confined, cgroup) = match confined.as_ref().map(|cgroup| open(Some(cgroup))) {
            Some(Ok(events)) => (events, true, confined),
            // The kernel may have been built without events for cgroups.
            _ => (open(named.as_ref())?, false, named),
        };
        let (events, doorbell) =
            ((program.attach(&events)?, events), program.doorbell().try_clone_to_owned()?);
        let state = State {
            plan: plan.clone(),
            program,
            rings,
            events,
            cgroup,
            is_confined,
            spared,
            is_sampling: false,
        };
        let state = Arc::new(Mutex::new(state));
        let own_state = Arc::clone(&state);
        let steward = Worker::spawn("steward", move |stop| tend(&own_state, &shared, &doorbell, stop))?;
        Ok((Self { state, steward: Some(steward), surveyor: None }, Readers { rings: reader, feedback }))
    }

    pub(super) fn take_allocator_program(&self) -> Option<AllocatorProgram> {
        lock(&self.state).program.allocator.take()
    }

    /// Makes the next program that the calling thread launches the target.
    pub(super) fn expect_launch(&self) -> Result<(), BpfError> {
        lock(&self.state).program.target().expect_launch(own_thread())
    }

    /// Starts sampling, unless it has started. Waits that go on are reported after each `interval`.
    pub(super) fn start(&mut self, interval: Duration) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.is_sampling = true;
        state.enable()?;
        if state.plan.samples_waits && self.surveyor.is_none() {
            state.program.survey(Survey::Interim).map_err(io::Error::other)?;
            let longest = if state.plan.options.is_continuous { interval } else { LONGEST_SURVEY_PAUSE };
            let (state, pause) = (Arc::clone(&self.state), interval.min(longest).max(SHORTEST_SURVEY_PAUSE));
            self.surveyor = Some(Worker::spawn("survey", move |stop| {
                while !stop.sleep(pause) {
                    lock(&state).program.survey(Survey::Interim)?;
                }
                lock(&state).program.survey(Survey::Last)
            })?);
        }
        Ok(())
    }

    /// Whether it can no longer follow the target. Stopping it gives the error.
    pub(super) fn has_failed(&self) -> bool {
        self.steward.as_ref().is_some_and(Worker::is_finished)
            || self.surveyor.as_ref().is_some_and(Worker::is_finished)
    }

    /// Ends sampling at once. The program stays attached until this is dropped, which is too slow to be part of a pass.
    pub(super) fn stop(&mut self) -> Result<(), MeasureError> {
        let (surveyed, tended) =
            (self.surveyor.take().map(Worker::stop), self.steward.take().map(Worker::stop));
        lock(&self.state).events.1.set_enabled(|_| true, false)?;
        surveyed.transpose()?.transpose()?;
        tended.transpose()?.unwrap_or(Ok(()))
    }
}

impl State {
    fn enable(&self) -> io::Result<()> {
        self.events.1.set_enabled(|cpu| self.is_sampling && !self.spared.contains(&cpu), true)
    }

    fn reopen(&mut self) -> Result<(), MeasureError> {
        let (plan, cgroup) = (&mut self.plan, self.cgroup.as_ref());
        plan.sampling.lower_to_limit(&mut plan.groups);
        let events =
            CpuEvents::open(plan.support.capabilities, (&plan.groups, plan.sampling), &self.rings, cgroup)?;
        self.events.1.set_enabled(|_| true, false)?;
        self.events = (self.program.attach(&events)?, events);
        Ok(())
    }

    /// Does what the program has rung for.
    fn answer(&mut self, is_replugged: bool) -> Result<(), MeasureError> {
        let has_left = self.is_confined && self.program.has_changed_cgroup()?;
        if has_left {
            (self.cgroup, self.is_confined) = (None, false);
        }
        if has_left || is_replugged {
            self.reopen()?;
        }
        for cpu in std::mem::take(&mut self.spared) {
            self.spared.extend(self.program.is_spared(cpu)?.then_some(cpu));
        }
        self.enable()?;
        // Without more memory sampling goes on, and what does not fit is counted as lost.
        let _ = self.program.grow_if_wanted();
        Ok(())
    }
}

fn tend(state: &Mutex<State>, shared: &Shared, doorbell: &OwnedFd, stop: &Stop) -> Result<(), MeasureError> {
    go_first();
    while stop.wait_for(doorbell)? {
        lock(state).program.silence();
        let mut is_replugged = false;
        while lock(state).program.take_cpu_arrival()? && !stop.is_requested() {
            is_replugged = !stop.sleep(HOTPLUG_CALM);
        }
        lock(state).answer(is_replugged)?;
        shared.has_replugged_cpu.fetch_or(is_replugged, Relaxed);
    }
    Ok(())
}
