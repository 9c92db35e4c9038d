//! Trying events on ourselves, before anything depends on them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use perf_event_open_sys::bindings::perf_event_attr;
use rustix::thread::{CpuSet, sched_setaffinity};
use stallscope_types::Cpu;

use super::attr::{Capabilities, Sampling};
use super::syscall::{self, Subject};
use crate::event::Event;

/// Long enough for the kernel to rotate a group in, if the counters are multiplexed.
const SCHEDULING_TIMEOUT: Duration = Duration::from_millis(30);

fn open_group(
    attrs: impl Iterator<Item = perf_event_attr>,
    subject: Subject,
    cpu: Cpu,
) -> io::Result<Vec<OwnedFd>> {
    let mut members: Vec<OwnedFd> = Vec::new();
    for attr in attrs {
        members.push(syscall::open(attr, subject, Some(cpu), members.first().map(AsFd::as_fd))?);
    }
    Ok(members)
}

impl Capabilities {
    /// Whether the kernel accepts `group` for sampling on `cpu`.
    pub fn can_sample(&self, group: &[Event], sampling: Sampling, cpu: Cpu) -> io::Result<()> {
        let attrs = group
            .iter()
            .enumerate()
            .filter_map(|(index, event)| Some(self.member_attr(group, index, event.on(cpu)?, sampling)));
        open_group(attrs, Subject::ThisThread, cpu).map(drop)
    }

    fn open_counting(&self, group: &[Event], subject: Subject, cpu: Cpu) -> io::Result<Vec<OwnedFd>> {
        let attrs = group
            .iter()
            .enumerate()
            .filter_map(|(index, event)| Some(self.counting_attr(event, event.on(cpu)?, index == 0)));
        open_group(attrs, subject, cpu)
    }

    /// Whether the kernel accepts `group` for counting on `cpu`, for a thread or for the `whole_cpu`.
    pub fn can_count(&self, group: &[Event], whole_cpu: bool, cpu: Cpu) -> io::Result<()> {
        self.open_counting(group, if whole_cpu { Subject::Everything } else { Subject::ThisThread }, cpu)
            .map(drop)
    }

    /// Whether `group` ever gets the counters of one of `cpus`. A group can open and never run, as
    /// when the watchdog holds a counter or a hypervisor has fewer than it says.
    pub fn runs(&self, group: &[Event], cpus: &[Cpu]) -> bool {
        let move_to = |cpu: &&Cpu| {
            let mut only = CpuSet::new();
            (cpu.0 as usize) < CpuSet::MAX_CPU && {
                only.set(cpu.0 as usize);
                sched_setaffinity(None, &only).is_ok()
            }
        };
        let trial = || -> io::Result<bool> {
            let Some(cpu) = cpus.iter().find(move_to) else {
                // We may not run there, so we can only check that the kernel accepts the group.
                return Ok(cpus.first().is_some_and(|cpu| self.can_count(group, false, *cpu).is_ok()));
            };
            let members = self.open_counting(group, Subject::ThisThread, *cpu)?;
            let Some(leader) = members.first() else { return Ok(false) };
            syscall::set_enabled(leader.as_fd(), true)?;
            let started = Instant::now();
            while started.elapsed() < SCHEDULING_TIMEOUT {
                if matches!(syscall::read(leader.as_fd())?[..], [_, _, running] if running > 0) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        // On a thread of its own, so that ours keeps its CPUs.
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, trial);
            thread.is_ok_and(|thread| matches!(thread.join(), Ok(Ok(true))))
        })
    }
}
