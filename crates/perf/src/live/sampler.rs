//! The events of one recording, and the rings that they write to.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_types::{Cpu, Pid, Tid};

use super::attr::{Capabilities, Sampling, reader_of};
use super::drain::Drain;
use super::holder::{Holders, Request};
use super::ring::Ring;
use super::scope::Scope;
use super::spe::Spe;
use super::syscall::{self, Subject};
use crate::event::{Encoding, Event, Group};
use crate::{ByteOrder, Decoder, EventFormat, Rate};

const TASK_RING_BYTES: usize = 256 << 10;
/// What every user may lock for each CPU by default. A second ring would halve the first.
const UNPRIVILEGED_RING_BYTES: usize = 512 << 10;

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

/// Where one CPU's records go.
struct Lane {
    cpu: Cpu,
    sample_ring: RawFd,
    task_ring: RawFd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Tag {
    /// Its index in the decoder, where the event for task records comes last.
    event: usize,
    /// The thread that it was opened for, if new threads do not inherit it.
    only: Option<Tid>,
}

/// A set of open events. Dropping it closes them and leaves nothing in the kernel.
pub struct Sampler {
    holders: Holders<Tag>,
    groups: Vec<Group>,
    sampling: Sampling,
    capabilities: Capabilities,
    /// The index of the event for task records.
    tasks: usize,
    lanes: Vec<Lane>,
    rings: Vec<Ring>,
    ring_bytes: usize,
    decoder: Arc<RwLock<Decoder>>,
    followed: FxHashSet<Tid>,
    lost_by_closed_events: u64,
    /// Its index in the decoder follows that of the task records.
    spe: Option<Spe>,
}

impl Sampler {
    /// Prepares to sample `groups` on `cpus`. The rings get `ring_bytes` each, rounded up to a power
    /// of two, or as much as fits into `most_locked` bytes in all and into the limit on locked memory.
    pub fn new(
        capabilities: Capabilities,
        groups: &[Group],
        sampling: Sampling,
        cpus: &[Cpu],
        ring_bytes: usize,
        most_locked: usize,
    ) -> Result<Self, RingError> {
        let members = groups.iter().flat_map(|group| (0..group.len()).map(move |index| (group, index)));
        let attrs = members.map(|(group, index)| {
            capabilities.member_attr(
                group,
                index,
                group[index].encodings.first().unwrap_or(&Encoding::default()),
                sampling,
            )
        });
        let mut decoder = Decoder::new(ByteOrder::NATIVE);
        for attr in attrs.chain([capabilities.task_attr()]) {
            decoder.add_event(
                EventFormat::parse(syscall::attr_bytes(&attr), ByteOrder::NATIVE)
                    .map_err(io::Error::other)?,
            );
        }
        let smallest =
            (2 * sampling.stack_bytes as usize).max(rustix::param::page_size()).next_power_of_two();
        let wanted = ring_bytes.next_power_of_two().max(smallest);
        let mut ring_bytes = wanted;
        let map = |ring_bytes: usize, task_rings: bool| {
            let page = rustix::param::page_size();
            let each = ring_bytes + page + if task_rings { TASK_RING_BYTES + page } else { 0 };
            if each * cpus.len() > most_locked && (task_rings || ring_bytes > smallest) {
                return Err(Errno::PERM.into());
            }
            map_rings(capabilities, cpus, ring_bytes, task_rings)
        };
        let (lanes, rings) = loop {
            let task_rings = ring_bytes == wanted || ring_bytes > UNPRIVILEGED_RING_BYTES;
            let mapped = map(ring_bytes, task_rings).or_else(|error: io::Error| {
                let worth_sharing = task_rings && ring_bytes <= UNPRIVILEGED_RING_BYTES;
                if worth_sharing { map(ring_bytes, false) } else { Err(error) }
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
        Ok(Self {
            holders: Holders::new(),
            groups: groups.to_vec(),
            sampling,
            capabilities,
            tasks: decoder.events().len() - 1,
            lanes,
            rings,
            ring_bytes,
            decoder: Arc::new(RwLock::new(decoder)),
            followed: FxHashSet::default(),
            lost_by_closed_events: 0,
            spe: None,
        })
    }

    /// Adds an event of Arm's statistical profiler. Call it before attaching.
    pub fn add_spe(&mut self, host: &Host, event: &Event) -> io::Result<()> {
        let spe = Spe::new(host, self.capabilities, event, self.lanes.iter().map(|lane| lane.cpu));
        let format =
            EventFormat::parse(syscall::attr_bytes(spe.attr().ok_or(Errno::NODEV)?), ByteOrder::NATIVE);
        self.decoder
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .add_event(format.map_err(io::Error::other)?);
        self.spe = Some(spe);
        Ok(())
    }

    /// The size that each CPU's sample ring got.
    pub fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    /// Whether new threads must be given their events with [`follow`](Self::follow), because this
    /// kernel does not let them inherit a group that is read with each sample.
    pub fn must_follow(&self) -> bool {
        !self.capabilities.inherited_reads && self.groups.iter().any(|group| reader_of(group).is_some())
    }

    fn sample_requests(&self, scope: Scope<'_>, only: Option<Tid>) -> Vec<Request<Tag>> {
        let mut requests = Vec::new();
        for lane in &self.lanes {
            let mut first_event = 0;
            for group in &self.groups {
                let exists = group.first().is_some_and(|leader| leader.on(lane.cpu).is_some());
                for (index, encoding) in group
                    .iter()
                    .enumerate()
                    .filter_map(|(index, event)| Some((index, event.on(lane.cpu).filter(|_| exists)?)))
                {
                    let attr = self.capabilities.member_attr(group, index, encoding, self.sampling);
                    requests.push(Request {
                        tag: Tag { event: first_event + index, only },
                        attr: if only.is_some() { attr } else { scope.adapt(attr) },
                        subject: scope.subject(),
                        cpu: Some(lane.cpu),
                        is_member: index > 0,
                        ring: Some(lane.sample_ring),
                    });
                }
                first_event += group.len();
            }
        }
        requests
    }

    fn task_requests(
        &self,
        attr: perf_event_open_sys::bindings::perf_event_attr,
        subject: Subject,
    ) -> Vec<Request<Tag>> {
        let tag = Tag { event: self.tasks, only: None };
        self.lanes
            .iter()
            .map(|lane| Request {
                tag,
                attr,
                subject,
                cpu: Some(lane.cpu),
                is_member: false,
                ring: Some(lane.task_ring),
            })
            .collect()
    }

    /// Opens events for `scope` on every CPU. They stay silent until they are started.
    pub fn attach(&mut self, scope: Scope<'_>) -> io::Result<()> {
        // A process in a cgroup may have mapped its files before it joined.
        let watched = if scope.follows_threads() { scope.subject() } else { Subject::Everything };
        let mut task_attr = scope.adapt(self.capabilities.task_attr());
        task_attr.set_mmap_data(self.sampling.memory.into());
        let mut requests = self.task_requests(task_attr, watched);
        match scope {
            Scope::Launched if self.must_follow() => {}
            Scope::Thread(tid) if self.must_follow() => {
                self.followed.insert(tid);
                requests.extend(self.sample_requests(scope, Some(tid)));
            }
            _ => requests.extend(self.sample_requests(scope, None)),
        }
        self.open(&requests)?;
        for id in self.spe.as_mut().map(|spe| spe.attach(scope)).transpose()?.into_iter().flatten() {
            self.decoder.write().unwrap_or_else(PoisonError::into_inner).add_id(id, self.tasks + 1);
        }
        Ok(())
    }

    /// Starts sampling a thread that was born without events. Returns false if that had been done.
    pub fn follow(&mut self, tid: Tid) -> io::Result<bool> {
        if self.followed.contains(&tid) {
            return Ok(false);
        }
        self.open_alone(tid, false)?;
        self.holders.set_enabled(move |tag| tag.only == Some(tid), true).map(|()| true)
    }

    /// Gives events to a process that is [held](super::spawn_held). It switches them on by itself, at exec.
    pub fn follow_from_exec(&mut self, pid: Pid) -> io::Result<()> {
        self.open_alone(pid.main_thread(), true)
    }

    fn open_alone(&mut self, tid: Tid, starts_at_exec: bool) -> io::Result<()> {
        let open = |this: &mut Self| {
            let mut requests = this.sample_requests(Scope::Thread(tid), Some(tid));
            for leader in requests.iter_mut().filter(|request| !request.is_member) {
                leader.attr.set_enable_on_exec(starts_at_exec.into());
            }
            this.open(&requests)
        };
        open(self).or_else(|_| {
            self.lower_frequencies();
            open(self)
        })?;
        self.followed.insert(tid);
        Ok(())
    }

    /// The kernel lowers its limit when interrupts are slow, and then refuses what it allowed at the start.
    fn lower_frequencies(&mut self) {
        let limit = Host::system().permissions().max_sample_rate.unwrap_or(u64::MAX);
        self.sampling.frequency = self.sampling.frequency.min(limit);
        for event in self.groups.iter_mut().flatten() {
            if let Some(Rate::Frequency(hertz)) = &mut event.rate {
                *hertz = limit.min(*hertz);
            }
        }
    }

    /// Closes the events of a followed thread that has ended.
    pub fn forget(&mut self, tid: Tid) -> io::Result<()> {
        if self.followed.remove(&tid) {
            let is_its_own = move |tag: Tag| tag.only == Some(tid);
            self.lost_by_closed_events += self.lost(is_its_own)?;
            self.holders.close(is_its_own)?;
        }
        Ok(())
    }

    /// Starts a record of each BPF program that anyone loads. The events of a thread hear only of
    /// its own, yet it runs those of others.
    pub fn watch_kernel_code(&mut self) -> io::Result<()> {
        self.open(&self.task_requests(self.capabilities.kernel_code_attr(), Subject::Everything))
    }

    fn open(&mut self, requests: &[Request<Tag>]) -> io::Result<()> {
        let ids = self.holders.open(requests)?;
        let mut decoder = self.decoder.write().unwrap_or_else(PoisonError::into_inner);
        ids.iter().zip(requests).for_each(|(id, request)| decoder.add_id(*id, request.tag.event));
        Ok(())
    }

    /// Hands over the reading side. Call it once.
    pub fn drain(&mut self) -> Drain {
        let traces = self.spe.as_mut().map(|spe| std::mem::take(&mut spe.rings)).unwrap_or_default();
        Drain::new(std::mem::take(&mut self.rings), traces, Arc::clone(&self.decoder))
    }

    /// Starts the records of mappings and tasks.
    pub fn start_task_records(&self) -> io::Result<()> {
        let tasks = self.tasks;
        self.holders.set_enabled(move |tag| tag.event == tasks, true)
    }

    /// Starts the samples, or restarts a trace that has stopped for lack of room.
    pub fn start_samples(&self) -> io::Result<()> {
        let tasks = self.tasks;
        self.spe.iter().try_for_each(|spe| spe.set_enabled(true))?;
        self.holders.set_enabled(move |tag| tag.event != tasks, true)
    }

    fn lost(&self, chosen: impl Fn(Tag) -> bool + Copy + Send + 'static) -> io::Result<u64> {
        Ok(if self.capabilities.lost_count { self.holders.lost(chosen)? } else { 0 })
    }

    /// Stops everything, and gives the kernel's totals of lost records if it keeps them. A ring
    /// reports a loss only with the next record that fits, so the last loss shows only here.
    pub fn stop(&self) -> io::Result<Option<Loss>> {
        let tasks = self.tasks;
        self.spe.iter().try_for_each(|spe| spe.set_enabled(false))?;
        self.holders.set_enabled(|_| true, false)?;
        let samples = self.lost_by_closed_events + self.lost(move |tag| tag.event != tasks)?;
        let loss = Loss { samples, task_records: self.lost(move |tag| tag.event == tasks)? };
        Ok(self.capabilities.lost_count.then_some(loss))
    }
}

/// The rings belong to disabled events on our own thread, so that they outlive any thread of the target.
fn map_rings(
    capabilities: Capabilities,
    cpus: &[Cpu],
    ring_bytes: usize,
    task_rings: bool,
) -> io::Result<(Vec<Lane>, Vec<Ring>)> {
    let (mut lanes, mut rings) = (Vec::new(), Vec::new());
    let mut map = |cpu: Cpu, size: usize, watermark: usize| -> io::Result<RawFd> {
        let attr = capabilities.ring_attr(u32::try_from(watermark).unwrap_or(u32::MAX));
        let ring = Ring::map(syscall::open(attr, Subject::ThisThread, Some(cpu), None)?, size)?;
        let fd = ring.as_fd().as_raw_fd();
        rings.push(ring);
        Ok(fd)
    };
    for &cpu in cpus {
        let sample_ring = map(cpu, ring_bytes, ring_bytes / 4)?;
        let task_ring = if task_rings { map(cpu, TASK_RING_BYTES, 1)? } else { sample_ring };
        lanes.push(Lane { cpu, sample_ring, task_ring });
    }
    Ok((lanes, rings))
}
