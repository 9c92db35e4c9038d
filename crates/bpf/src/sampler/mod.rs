//! Sampling with events that belong to CPUs: the program that keeps the target's samples and copies their stacks.
//!
//! The same object samples the target's waits and allocations, and reports the starts and ends of its processes.
//!
//! [`load`] gives three parts, for three threads. The [`Program`] is attached to events and told who the target is. The
//! [`RingReader`] turns what it writes into [`Captures`]. [`Feedback`] takes back what the unwinder has learnt.

mod allocator;
mod awaited;
mod captures;
mod cgroups;
mod heap;
mod layout;
mod processes;
mod python;
mod rings;
mod tops;
mod waits;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::maps::{MapData, RingBuf};
use stallscope_perf::live::CpuEvents;
use stallscope_types::Cpu;

pub use allocator::{AllocatorProbe, AllocatorProgram, AllocatorSite, HeapCall};
pub use awaited::{Awaited, AwaitedObject, Socket};
pub use captures::{Capture, Captures, Occasion};
pub use cgroups::{CgroupId, Cgroups};
pub use heap::HeapEntry;
pub use layout::SampledEvent;
pub use processes::{ProgramStart, ThreadExit};
pub use python::{PythonLayout, Pythons};
pub use rings::RingReader;
pub use tops::Tops;
pub use waits::{Blocking, Survey, Wait, WaitSetup, Waker};

use crate::object::KernelTypes;
use crate::syscall::MapKind;
use crate::target::{HAS_CPU_COME_ONLINE, IS_IN_ONE_CGROUP, RINGS, SURVEY, TargetSet, WANTS_MORE_RINGS};
use crate::{BpfError, Loader, Object, possible_cpus, probe, syscall};
use rings::RingWriter;

/// The most events that can be open at once.
pub const MAX_EVENTS: usize = 64;
/// The largest cap on a copy.
pub const MAX_STACK_BYTES: u32 = 8 << 20;

#[cfg(target_arch = "x86_64")]
const OBJECT: Option<&[u8]> = Some(include_bytes!("x86_64.bpf.o"));
#[cfg(target_arch = "aarch64")]
const OBJECT: Option<&[u8]> = Some(include_bytes!("aarch64.bpf.o"));
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const OBJECT: Option<&[u8]> = None;

/// They tell when the target oversteps the limits of its events.
const LIMIT_HOOKS: [&str; 3] = ["cgroup_attach_task", "sched_migrate_task", "sched_wakeup_new"];
/// The threads whose counts are kept between their turns on a CPU.
const THREADS_WITH_SUMS: u32 = 4096;

/// Whose samples to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// Those of the processes in its [`TargetSet`], to which at most so many roots are added.
    Family(u32),
    /// All, from events that are confined to the cgroup with this id.
    Cgroup(u64),
    /// All.
    Everything,
}

/// What the program is to do.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Whose samples to keep.
    pub kept: Kept,
    /// The inode of our pid namespace, unless that is the initial one.
    pub pid_namespace: Option<u32>,
    /// Each event, in the order of their indices.
    pub events: Vec<SampledEvent>,
    /// The most that a sample copies.
    pub stack_bytes: u32,
    /// The size of a ring, a power of two of pages.
    pub ring_bytes: u32,
    /// How many rings there are at first.
    pub rings: u32,
    /// How many there may be.
    pub most_rings: u32,
    /// How to sample waits, if at all.
    pub waits: Option<WaitSetup>,
    /// How allocators are to be probed, if at all.
    pub probes: Option<probe::Support>,
    /// Whether the start of a program is reported with its arguments.
    pub keeps_arguments: bool,
}

/// The loaded program. Dropping it detaches its hooks one by one, which can take the kernel half a second.
pub struct Program {
    object: Object,
    sample: OwnedFd,
    /// The map of counters, and how many of them each CPU has.
    counters: (OwnedFd, u32),
    rings: RingWriter,
    doorbell: RingBuf<MapData>,
    /// The part that is for probes, if that was asked for.
    pub allocator: Option<AllocatorProgram>,
}

/// What the program is told about the target's processes while it runs, and what it is asked.
pub struct Feedback {
    /// Where their stacks end.
    pub tops: Tops,
    /// Where their Python frames are.
    pub pythons: Pythons,
    /// What their cgroups are called.
    pub cgroups: Cgroups,
}

/// What ties the program to a set of events. Dropping it undoes that.
pub struct Links(#[expect(dead_code, reason = "they are only held")] Vec<OwnedFd>);

/// Loads the program, and has it follow forks from now on.
pub fn load(setup: &Setup) -> Result<(Program, RingReader, Feedback), BpfError> {
    let elf = OBJECT.ok_or_else(|| BpfError::missing("code for", std::env::consts::ARCH))?;
    let (cpus, events) = (possible_cpus()?, setup.events.len() as u32);
    let has_groups = setup.events.iter().any(|event| event.counters > 0);
    let counters = if has_groups || setup.events.iter().any(|event| event.turns != 0) { events } else { 0 };
    let roots = if let Kept::Family(roots) = setup.kept { Some(roots) } else { None };
    let mut object = Loader::new(elf)
        .waits(setup.waits.as_ref())
        .allocator(setup.probes.is_some())
        .constant("target_cgroup", if let Kept::Cgroup(id) = setup.kept { id } else { 0 })
        .constant("keeps_arguments", u32::from(setup.keeps_arguments))
        .constant("reads_groups", u32::from(has_groups))
        .target_set(roots, setup.pid_namespace)
        .constant("stack_bytes", setup.stack_bytes.min(MAX_STACK_BYTES))
        .constant("counters_per_cpu", counters)
        .max_entries("spared_cpus", cpus)
        .max_entries("events", events.max(1))
        .max_entries("sums", if has_groups && roots.is_some() { THREADS_WITH_SUMS } else { 1 })
        .max_entries("rings", setup.most_rings)
        .load()?;
    (0..).zip(&setup.events).try_for_each(|(index, event)| object.set("events", index, *event))?;
    let sample = object.event_program("sample")?;
    let has_waits = setup.waits.is_some();
    let mut hooks = vec!["sched_process_exec", "sched_process_exit"];
    hooks.extend((roots.is_some() || has_waits).then_some("sched_process_fork"));
    hooks.extend(roots.iter().flat_map(|_| LIMIT_HOOKS));
    hooks.extend((cpus > 1).then_some("cpuhp_exit"));
    hooks.extend((has_groups || has_waits).then_some("sched_switch"));
    KernelTypes::with(|types| {
        setup.waits.iter().try_for_each(|waits| waits::attach(&mut object, types, waits))?;
        object.attach_tracepoints_with(types, &hooks)
    })?;
    let allocator =
        setup.probes.map(|support| AllocatorProgram::load(&mut object, elf, support)).transpose()?;

    let (rings, reader) = rings::pair(&mut object, setup)?;
    let array = syscall::create_map(MapKind::PerfEvents, (cpus * counters).max(1))?;
    if counters > 0 {
        syscall::set_descriptor(object.descriptor("counters")?.as_fd(), 0, array.as_fd())?;
    }
    let (counters, tops) = ((array, counters), Tops::new(&mut object, setup.stack_bytes)?);
    let feedback =
        Feedback { tops, pythons: Pythons::new(&mut object)?, cgroups: Cgroups::new(&mut object)? };
    let mut program =
        Program { doorbell: object.take("doorbell")?, object, sample, counters, rings, allocator };
    program.add_rings(setup.rings)?;
    Ok((program, reader, feedback))
}

impl Program {
    /// Has it take the samples of `events`, and read their counts in place of those of any earlier ones.
    pub fn attach(&self, events: &CpuEvents) -> Result<Links, BpfError> {
        let (counters, per_cpu) = &self.counters;
        for event in events.iter().filter(|_| *per_cpu > 0) {
            syscall::set_descriptor(
                counters.as_fd(),
                event.cpu.0 * per_cpu + event.index as u32,
                event.as_fd(),
            )?;
        }
        let sampling = events.iter().filter(|event| event.samples);
        let links =
            sampling.map(|event| syscall::link_event(self.sample.as_fd(), event.as_fd(), event.index as u64));
        Ok(Links(links.collect::<Result<_, _>>()?))
    }

    /// Reports the waits that are still going on. No wait is sampled before the first survey or after the last.
    pub fn survey(&mut self, survey: Survey) -> Result<(), BpfError> {
        self.object.set("controls", SURVEY, survey as u64)?;
        self.object.iterate_tasks(waits::SURVEY_PROGRAM)?;
        match survey {
            Survey::Interim => Ok(()),
            Survey::Last => self.object.set("controls", SURVEY, waits::NOT_SAMPLING),
        }
    }

    /// Whose samples it keeps, with [`Kept::Family`].
    pub fn target(&mut self) -> TargetSet<'_> {
        TargetSet(&mut self.object)
    }

    /// Says whether the events of `cpu` are off. If a task of the target is moved there, it is no longer spared, and
    /// the doorbell rings.
    pub fn set_spared(&mut self, cpu: Cpu, is_spared: bool) -> Result<(), BpfError> {
        self.object.set("spared_cpus", cpu.0, u32::from(is_spared))
    }

    /// Whether `cpu` is still spared.
    pub fn is_spared(&mut self, cpu: Cpu) -> Result<bool, BpfError> {
        Ok(self.object.get::<u32>("spared_cpus", cpu.0)? != 0)
    }

    /// Has the doorbell ring once a task of the target changes its cgroup.
    pub fn watch_cgroups(&mut self) -> Result<(), BpfError> {
        self.object.set("controls", IS_IN_ONE_CGROUP, 1u64)
    }

    /// Whether one has done so.
    pub fn has_changed_cgroup(&mut self) -> Result<bool, BpfError> {
        Ok(self.object.get::<u64>("controls", IS_IN_ONE_CGROUP)? == 0)
    }

    /// Whether a CPU has been coming online since this was last asked. The doorbell rings at the first such step.
    pub fn take_cpu_arrival(&mut self) -> Result<bool, BpfError> {
        let has_come = self.object.get::<u64>("controls", HAS_CPU_COME_ONLINE)? != 0;
        if has_come {
            self.object.set("controls", HAS_CPU_COME_ONLINE, 0u64)?;
        }
        Ok(has_come)
    }

    /// A descriptor that is readable when the program wants something, until [`silence`](Self::silence) is called.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    /// Call it before looking at what is wanted.
    pub fn silence(&mut self) {
        while self.doorbell.next().is_some() {}
    }

    /// Doubles the number of rings, as far as that is allowed, if one has been half full.
    pub fn grow_if_wanted(&mut self) -> Result<(), BpfError> {
        if self.object.get::<u64>("controls", WANTS_MORE_RINGS)? != 0 && self.add_rings(self.rings.count())? {
            self.object.set("controls", WANTS_MORE_RINGS, 0u64)?;
        }
        Ok(())
    }

    /// Returns whether there may be yet more.
    fn add_rings(&mut self, count: u32) -> Result<bool, BpfError> {
        let has_room = self.rings.add(count)?;
        self.object.set("controls", RINGS, u64::from(self.rings.count()))?;
        Ok(has_room)
    }
}
