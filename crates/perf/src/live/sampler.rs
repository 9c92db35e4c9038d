//! The events of one recording, and the rings that they write to.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use perf_event_open_sys::bindings::perf_event_attr;
use rustix::io::Errno;
use stallscope_types::{Cpu, Tid};

use super::attr::{Capabilities, EventSpec};
use super::drain::Drain;
use super::holder::{Holder, Request, Role};
use super::ring::Ring;
use super::syscall::{self, Subject};
use crate::{ByteOrder, Decoder, EventFormat};

const TASK_RING_BYTES: usize = 256 << 10;
/// What every user may lock for each CPU by default. A second ring would halve the first.
const UNPRIVILEGED_RING_BYTES: usize = 512 << 10;

/// Whom to sample.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// A thread, and the threads and processes that it makes from now on.
    Thread(Tid),
    /// The programs that the calling thread launches, from the moment that they start.
    Launched,
    /// The members of a cgroup and of those below it. The directory must outlive the sampler and
    /// be opened before it.
    Cgroup(&'a OwnedFd),
    /// Every process.
    Everything,
}

/// Totals of the records that did not fit in the rings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// Samples.
    pub samples: u64,
    /// Records of mappings and tasks.
    pub task_records: u64,
}

/// Why there are no rings.
#[derive(Debug, thiserror::Error)]
pub enum RingError {
    /// Not even the smallest fit in the memory that this user may lock.
    #[error(
        "cannot lock even {} KiB for each CPU's sample buffer; end this user's other profilers, \
         or raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb", .0 >> 10
    )]
    LockedMemory(usize),
    /// Anything else.
    #[error("cannot set up the sample buffers: {0}")]
    Other(#[from] io::Error),
}

/// What one CPU samples, and where its records go.
struct Lane {
    cpu: Cpu,
    event: usize,
    sample_ring: RawFd,
    task_ring: RawFd,
}

/// A set of open events. Dropping it closes them and leaves nothing in the kernel.
pub struct Sampler {
    holders: Vec<Holder>,
    /// The sampling events, and after them the one for task records.
    attrs: Vec<perf_event_attr>,
    lanes: Vec<Lane>,
    rings: Vec<Ring>,
    ring_bytes: usize,
    decoder: Decoder,
    capabilities: Capabilities,
}

impl Sampler {
    /// Prepares to sample each of `events` on its CPUs. The rings get `ring_bytes` each, rounded up
    /// to a power of two, or as much as the limit on locked memory allows.
    pub fn new(
        capabilities: Capabilities,
        events: &[(EventSpec, Vec<Cpu>)],
        ring_bytes: usize,
    ) -> Result<Self, RingError> {
        let mut attrs: Vec<_> = events.iter().map(|(event, _)| capabilities.sample_attr(event)).collect();
        attrs.push(capabilities.task_attr());
        let mut decoder = Decoder::new(ByteOrder::NATIVE);
        for attr in &attrs {
            let format = EventFormat::parse(syscall::attr_bytes(attr), ByteOrder::NATIVE);
            decoder.add_event(format.map_err(io::Error::other)?);
        }
        let largest_copy = events.iter().map(|(event, _)| event.stack_bytes as usize).max().unwrap_or(0);
        let smallest = (2 * largest_copy).max(rustix::param::page_size()).next_power_of_two();
        let wanted = ring_bytes.next_power_of_two().max(smallest);
        let mut ring_bytes = wanted;
        let (lanes, rings) = loop {
            let task_rings = ring_bytes == wanted || ring_bytes > UNPRIVILEGED_RING_BYTES;
            let mapped = map_rings(capabilities, events, ring_bytes, task_rings).or_else(|error| {
                let worth_sharing = task_rings && ring_bytes <= UNPRIVILEGED_RING_BYTES;
                if worth_sharing { map_rings(capabilities, events, ring_bytes, false) } else { Err(error) }
            });
            match mapped {
                Ok(mapped) => break mapped,
                Err(error) if !matches!(Errno::from_io_error(&error), Some(Errno::PERM | Errno::NOMEM)) => {
                    return Err(error.into());
                }
                Err(_) if ring_bytes == smallest => return Err(RingError::LockedMemory(smallest)),
                Err(_) => ring_bytes /= 2,
            }
        };
        Ok(Self { holders: vec![Holder::start()?], attrs, lanes, rings, ring_bytes, decoder, capabilities })
    }

    /// The size that each CPU's sample ring got.
    pub fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    /// Opens events for `scope` on every CPU. They stay silent until they are started.
    pub fn attach(&mut self, scope: Scope<'_>) -> io::Result<()> {
        let subject = match scope {
            Scope::Thread(tid) => Subject::Thread(tid),
            Scope::Launched => Subject::Thread(Tid(rustix::thread::gettid().as_raw_pid().cast_unsigned())),
            Scope::Cgroup(directory) => Subject::Cgroup(directory.as_raw_fd()),
            Scope::Everything => Subject::Everything,
        };
        let (mut requests, mut events) = (Vec::new(), Vec::new());
        for lane in &self.lanes {
            let tasks = (self.attrs.len() - 1, Role::Tasks, lane.task_ring);
            for (event, role, ring) in [tasks, (lane.event, Role::Samples, lane.sample_ring)] {
                let mut attr = self.attrs[event];
                attr.set_inherit(matches!(subject, Subject::Thread(_)).into());
                attr.set_enable_on_exec(matches!(scope, Scope::Launched).into());
                // A process in the cgroup may have mapped its files before it joined.
                let watch_all = role == Role::Tasks && matches!(subject, Subject::Cgroup(_));
                let subject = if watch_all { Subject::Everything } else { subject };
                requests.push(Request { attr, role, subject, cpu: lane.cpu, ring });
                events.push(event);
            }
        }
        self.open(requests, events)
    }

    /// Starts a record of each BPF program that anyone loads. The events of a thread hear only of
    /// its own, yet it runs those of others.
    pub fn watch_kernel_code(&mut self) -> io::Result<()> {
        let (attr, role, subject) = (self.capabilities.kernel_code_attr(), Role::Tasks, Subject::Everything);
        let requests = self.lanes.iter().map(|lane| Request {
            attr,
            role,
            subject,
            cpu: lane.cpu,
            ring: lane.task_ring,
        });
        self.open(requests.collect(), vec![self.attrs.len() - 1; self.lanes.len()])
    }

    fn open(&mut self, requests: Vec<Request>, events: Vec<usize>) -> io::Result<()> {
        let ids = match self.holders.last().map(|holder| holder.open(requests.clone())) {
            Some(Ok(ids)) => ids,
            Some(Err(error)) if Errno::from_io_error(&error) != Some(Errno::MFILE) => return Err(error),
            _ => {
                let holder = Holder::start()?;
                let ids = holder.open(requests)?;
                self.holders.push(holder);
                ids
            }
        };
        ids.into_iter().zip(events).for_each(|(id, event)| self.decoder.add_id(id, event));
        Ok(())
    }

    /// Hands over the reading side. Call it once, after the last [`attach`](Self::attach).
    pub fn drain(&mut self) -> Drain {
        Drain::new(std::mem::take(&mut self.rings), self.decoder.clone())
    }

    fn set_enabled(&self, role: Role, enabled: bool) -> io::Result<()> {
        self.holders.iter().try_for_each(|holder| holder.set_enabled(role, enabled))
    }

    /// Starts the records of mappings and tasks.
    pub fn start_task_records(&self) -> io::Result<()> {
        self.set_enabled(Role::Tasks, true)
    }

    /// Starts the samples.
    pub fn start_samples(&self) -> io::Result<()> {
        self.set_enabled(Role::Samples, true)
    }

    /// Stops everything, and gives the kernel's totals of lost records if it keeps them. A ring
    /// reports a loss only with the next record that fits, so the last loss shows only here.
    pub fn stop(&self) -> io::Result<Option<Loss>> {
        self.set_enabled(Role::Samples, false)?;
        self.set_enabled(Role::Tasks, false)?;
        if !self.capabilities.lost_count {
            return Ok(None);
        }
        let lost = |role| self.holders.iter().map(|holder| holder.lost(role)).sum::<io::Result<u64>>();
        Ok(Some(Loss { samples: lost(Role::Samples)?, task_records: lost(Role::Tasks)? }))
    }
}

/// The rings belong to disabled events on our own thread, so that they outlive any thread of the target.
fn map_rings(
    capabilities: Capabilities,
    events: &[(EventSpec, Vec<Cpu>)],
    ring_bytes: usize,
    task_rings: bool,
) -> io::Result<(Vec<Lane>, Vec<Ring>)> {
    let (mut lanes, mut rings) = (Vec::new(), Vec::new());
    let mut map = |cpu: Cpu, size: usize, watermark: usize| -> io::Result<RawFd> {
        let watermark = u32::try_from(watermark).unwrap_or(u32::MAX);
        let ring =
            Ring::map(syscall::open(capabilities.ring_attr(watermark), Subject::ThisThread, cpu)?, size)?;
        let fd = ring.as_fd().as_raw_fd();
        rings.push(ring);
        Ok(fd)
    };
    for (event, (_, cpus)) in events.iter().enumerate() {
        for &cpu in cpus {
            let sample_ring = map(cpu, ring_bytes, ring_bytes / 4)?;
            let task_ring = if task_rings { map(cpu, TASK_RING_BYTES, 1)? } else { sample_ring };
            lanes.push(Lane { cpu, event, sample_ring, task_ring });
        }
    }
    Ok((lanes, rings))
}
