//! The events of one recording, and the rings that they write to.

use std::io;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_types::{Cpu, Pid, Tid};

use super::attr::{Capabilities, Sampling, sampling_member_of};
use super::cpu_events::{CpuRing, is_offline};
use super::drain::Drain;
use super::event_set::{EventRequest, EventSet};
use super::ring_set::{RingError, RingSet, RingSpec, first_that_fits, halvings, lacks_memory};
use super::scope::Scope;
use super::spe::Spe;
use super::syscall::Subject;
use crate::event::{Event, Group};

/// Each CPU's ring for task records has a share of the first size, within the other two.
const ALL_TASK_RINGS: usize = 8 << 20;
const SMALLEST_TASK_RING: usize = 64 << 10;
const LARGEST_TASK_RING: usize = 256 << 10;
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

#[derive(Clone, Copy, PartialEq, Eq)]
struct Tag {
    /// Its index in the decoder, where the event for task records comes last.
    event: usize,
    /// The thread that it was opened for, if new threads do not inherit it.
    only: Option<Tid>,
}

/// A set of open events. Dropping it closes them and leaves nothing in the kernel.
pub struct Sampler {
    events: EventSet<Tag>,
    groups: Vec<Group>,
    sampling: Sampling,
    capabilities: Capabilities,
    /// The index of the event for task records.
    tasks: usize,
    rings: RingSet,
    ring_bytes: usize,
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
        Self::with_rings(capabilities, groups, sampling, cpus, (ring_bytes, most_locked), true)
    }

    /// With `wakes_at_once`, each task record wakes the reader.
    fn with_rings(
        capabilities: Capabilities,
        groups: &[Group],
        sampling: Sampling,
        cpus: &[Cpu],
        (ring_bytes, most_locked): (usize, usize),
        wakes_at_once: bool,
    ) -> Result<Self, RingError> {
        let attrs = capabilities.member_attrs(groups, sampling);
        let mut rings = RingSet::new(attrs.into_iter().chain([capabilities.task_attr()]))?;
        let tasks = rings.decoder().events().len() - 1;
        let page = rustix::param::page_size();
        let smallest = (2 * sampling.stack_bytes as usize).max(page).next_power_of_two();
        let wanted = ring_bytes.next_power_of_two().max(smallest);
        let task_ring_bytes =
            (ALL_TASK_RINGS / cpus.len().next_power_of_two()).clamp(SMALLEST_TASK_RING, LARGEST_TASK_RING);
        let mut map = |bytes: usize, has_task_ring: bool| {
            let each = bytes + page + if has_task_ring { task_ring_bytes + page } else { 0 };
            if each * cpus.len() > most_locked && (has_task_ring || bytes > smallest) {
                return Err(Errno::PERM.into());
            }
            // The rings belong to disabled events on our own thread, so that they outlive any thread of the target.
            let spec = |bytes, watermark| RingSpec {
                owner: capabilities.ring_attr(watermark),
                subject: Subject::ThisThread,
                bytes,
            };
            let task_ring = has_task_ring
                .then(|| spec(task_ring_bytes, if wakes_at_once { 1 } else { task_ring_bytes / 4 }));
            rings.map_per_cpu(cpus, spec(bytes, bytes / 4), task_ring).map(|()| bytes)
        };
        let ring_bytes = first_that_fits(halvings(wanted, smallest), |bytes| match bytes {
            _ if bytes > UNPRIVILEGED_RING_BYTES => map(bytes, true),
            _ if bytes == wanted => map(bytes, true).or_else(|_| map(bytes, false)),
            _ => map(bytes, false),
        })
        .map_err(|error| {
            if lacks_memory(&error) { RingError::LockedMemory(smallest) } else { error.into() }
        })?;
        Ok(Self {
            events: EventSet::new(),
            groups: groups.to_vec(),
            sampling,
            capabilities,
            tasks,
            rings,
            ring_bytes,
            followed: FxHashSet::default(),
            lost_by_closed_events: 0,
            spe: None,
        })
    }

    /// One that samples nothing, and has the task records of the whole machine. They wake the reader only in bulk,
    /// because a wakeup would add half to the time that any process takes to start a thread.
    pub fn for_task_records(capabilities: Capabilities, cpus: &[Cpu]) -> Result<Self, RingError> {
        let sampling = Sampling { frequency: 1, stack_bytes: 0, memory: false };
        let mut sampler = Self::with_rings(capabilities, &[], sampling, cpus, (0, usize::MAX), false)?;
        sampler.attach(Scope::Everything)?;
        Ok(sampler)
    }

    /// Replaces the events of [`for_task_records`](Self::for_task_records), which end when their CPU goes offline.
    pub fn reopen_task_records(&mut self) -> io::Result<()> {
        self.events.close(|_| true)?;
        for request in self.task_requests(self.capabilities.task_attr(), Subject::Everything) {
            self.open(&[request]).or_else(|error| if is_offline(&error) { Ok(()) } else { Err(error) })?;
        }
        self.start_task_records()
    }

    /// Each CPU's ring for samples, for other events to be redirected into. They last as long as the [`Drain`].
    pub fn rings(&self) -> Vec<CpuRing> {
        self.rings.cpus().iter().map(|rings| CpuRing { cpu: rings.cpu, descriptor: rings.samples }).collect()
    }

    /// Adds an event of Arm's statistical profiler. Call it before attaching.
    pub fn add_spe(&mut self, host: &Host, event: &Event) -> io::Result<()> {
        let spe = Spe::new(host, self.capabilities, event, self.rings.cpus().iter().map(|rings| rings.cpu));
        self.rings.add_attr(spe.attr().ok_or(Errno::NODEV)?)?;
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
        !self.capabilities.inherited_reads
            && self.groups.iter().any(|group| sampling_member_of(group).is_some())
    }

    fn sample_requests(&self, scope: Scope<'_>, only: Option<Tid>) -> Vec<EventRequest<Tag>> {
        let mut requests = Vec::new();
        for rings in self.rings.cpus() {
            let mut first_event = 0;
            for group in &self.groups {
                let exists = group.first().is_some_and(|leader| leader.on(rings.cpu).is_some());
                for (index, encoding) in group
                    .iter()
                    .enumerate()
                    .filter_map(|(index, event)| Some((index, event.on(rings.cpu).filter(|_| exists)?)))
                {
                    let attr = self.capabilities.member_attr(group, index, encoding, self.sampling);
                    requests.push(EventRequest {
                        tag: Tag { event: first_event + index, only },
                        attr: if only.is_some() { attr } else { scope.adapt(attr) },
                        subject: scope.subject(),
                        cpu: Some(rings.cpu),
                        is_member: index > 0,
                        ring: Some(rings.samples),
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
    ) -> Vec<EventRequest<Tag>> {
        let tag = Tag { event: self.tasks, only: None };
        self.rings
            .cpus()
            .iter()
            .map(|rings| EventRequest {
                tag,
                attr,
                subject,
                cpu: Some(rings.cpu),
                is_member: false,
                ring: Some(rings.task_records),
            })
            .collect()
    }

    /// Opens events for `scope` on every CPU. They are disabled until they are started.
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
        if let Some(spe) = &mut self.spe {
            self.rings.add_ids(spe.attach(scope)?.into_iter().map(|id| (id, self.tasks + 1)));
        }
        Ok(())
    }

    /// Starts sampling a thread that was created without events. Returns false if that had been done.
    pub fn follow(&mut self, tid: Tid) -> io::Result<bool> {
        if self.followed.contains(&tid) {
            return Ok(false);
        }
        self.open_alone(tid, false)?;
        self.events.set_enabled(move |tag| tag.only == Some(tid), true).map(|()| true)
    }

    /// Gives events to a process that is [paused](super::spawn_paused). The kernel enables them at its exec.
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
            self.sampling.lower_to_limit(&mut self.groups);
            open(self)
        })?;
        self.followed.insert(tid);
        Ok(())
    }

    /// Closes the events of a followed thread that has ended.
    pub fn forget(&mut self, tid: Tid) -> io::Result<()> {
        if self.followed.remove(&tid) {
            let is_its_own = move |tag: Tag| tag.only == Some(tid);
            self.lost_by_closed_events += self.lost(is_its_own)?;
            self.events.close(is_its_own)?;
        }
        Ok(())
    }

    /// Starts a record of each BPF program that anyone loads. A thread's events report only the programs
    /// that it loads itself, yet it also runs those of others.
    pub fn watch_kernel_code(&mut self) -> io::Result<()> {
        self.open(&self.task_requests(self.capabilities.kernel_code_attr(), Subject::Everything))
    }

    fn open(&mut self, requests: &[EventRequest<Tag>]) -> io::Result<()> {
        let ids = self.events.open(requests)?;
        self.rings.add_ids(ids.iter().zip(requests).map(|(id, request)| (*id, request.tag.event)));
        Ok(())
    }

    /// Hands over the reading side. Call it once.
    pub fn drain(&mut self) -> Drain {
        let aux_rings = self.spe.as_mut().map(|spe| std::mem::take(&mut spe.rings)).unwrap_or_default();
        Drain::new(self.rings.split_off_rings(), aux_rings)
    }

    /// Starts the records of mappings and tasks.
    pub fn start_task_records(&self) -> io::Result<()> {
        let tasks = self.tasks;
        self.events.set_enabled(move |tag| tag.event == tasks, true)
    }

    /// Starts the samples, or restarts an SPE event that has stopped because its AUX buffer was full.
    pub fn start_samples(&self) -> io::Result<()> {
        let tasks = self.tasks;
        self.spe.iter().try_for_each(|spe| spe.set_enabled(true))?;
        self.events.set_enabled(move |tag| tag.event != tasks, true)
    }

    fn lost(&self, chosen: impl Fn(Tag) -> bool + Copy + Send + 'static) -> io::Result<u64> {
        Ok(if self.capabilities.lost_count { self.events.lost(chosen)? } else { 0 })
    }

    /// Stops everything, and gives the kernel's totals of lost records if it keeps them. A ring
    /// reports a loss only with the next record that fits, so the last loss shows only here.
    pub fn stop(&self) -> io::Result<Option<Loss>> {
        let tasks = self.tasks;
        self.spe.iter().try_for_each(|spe| spe.set_enabled(false))?;
        self.events.set_enabled(|_| true, false)?;
        let samples = self.lost_by_closed_events + self.lost(move |tag| tag.event != tasks)?;
        let loss = Loss { samples, task_records: self.lost(move |tag| tag.event == tasks)? };
        Ok(self.capabilities.lost_count.then_some(loss))
    }
}
