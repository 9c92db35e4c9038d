//! From records, in order of time, to the tables and samples of a recording.
//!
//! The pipeline keeps a picture of every process's mappings, so that each sample can be unwound at
//! once and its stack copy dropped. What comes out refers to code by module and offset. Naming
//! those is left to a later stage, except in generated code, where a name depends on the moment.

mod counters;
mod cpus;
mod files;
mod frames;
mod jit;
mod kernel;
mod memory;
mod multiplexing;
mod ranges;
mod regions;
mod stack;
mod switches;
mod tasks;
mod waits;
mod world;

use std::io;

use rustc_hash::FxHashMap;
use stallscope_perf::{Mmap, Mode, Record, Switch, Task, tracepoint};
use stallscope_recording::{
    Accesses, Caller, Data, EventId, FrameId, Gap, GapKind, ModuleId, Names, Sample, Samples, Table, Tables,
    Thread, Times, Writer,
};
use stallscope_types::{MissReason, Pid, Timestamp};

pub(crate) use counters::CounterRole;
pub(crate) use memory::Memory;
pub(crate) use switches::Switches;
pub(crate) use world::{KernelSnapshot, Mapped, Snapshot, World};

use crate::naming::{Namer, Source, VariableRequests};
use counters::Totals;
use cpus::Occupants;
use files::Files;
use frames::Frames;
use jit::Jits;
use kernel::KernelSpace;
use multiplexing::Multiplexing;
use regions::Regions;
use tasks::{Mapping, Phase, Tasks};
use waits::Waits;

/// What the pipeline has produced since it was last asked.
pub(crate) struct Output {
    pub(crate) tables: Tables,
    /// How to name the frames of each new module.
    pub(crate) sources: Vec<(ModuleId, Source)>,
    pub(crate) names: Names,
    pub(crate) samples: Samples,
    /// How many of them each frame is the innermost of.
    pub(crate) own: FxHashMap<stallscope_recording::Frame, u64>,
    pub(crate) times: Vec<Times<Thread>>,
    pub(crate) data: Data,
    pub(crate) accesses: Accesses,
    /// The data to name, in the last output.
    pub(crate) variables: VariableRequests,
}

impl Output {
    /// Writes all but the requests for variables, each part before those that refer to it.
    pub(crate) fn write(&mut self, writer: &mut Writer<impl io::Write>, namer: &mut Namer) -> io::Result<()> {
        let owner = |(module, source): &(ModuleId, Source)| match source {
            Source::File(binary) => Some((*module, binary.owner()?)),
            _ => None,
        };
        let owners: Vec<_> = self.sources.iter().filter_map(owner).collect();
        namer.add_sources(self.sources.drain(..));
        writer.tables(&self.tables)?;
        writer.owners(&owners)?;
        writer.names(&namer.symbols(self.tables.frames.iter()))?;
        writer.names(&self.names)?;
        writer.samples(&self.samples)?;
        self.times.iter().try_for_each(|times| writer.times(times))?;
        writer.data(&self.data)?;
        writer.accesses(&self.accesses)
    }
}

#[derive(Default)]
pub(crate) struct Pipeline {
    tasks: Tasks,
    files: Files,
    jits: Jits,
    kernel: KernelSpace,
    frames: Frames,
    unplaced: FxHashMap<MissReason, ModuleId>,
    events: FxHashMap<usize, EventId>,
    events_by_name: FxHashMap<String, EventId>,
    totals: Totals,
    multiplexing: Multiplexing,
    samples: Samples,
    latest: Timestamp,
    /// Set it before the first record to collect accesses.
    pub(crate) memory: Option<Memory>,
    regions: Regions,
    occupants: Occupants,
    waits: Option<Waits>,
    /// Set it before the first record to account for the time of threads by their switches.
    pub(crate) switches: Option<Switches>,
    // Kept between samples for their memory.
    walked: Vec<FrameId>,
    counts: Vec<(EventId, u64)>,
}

impl Pipeline {
    /// Says that the records from now on left the rings at `time`.
    pub(crate) fn begin_batch(&mut self, time: Timestamp) {
        self.jits.batch = time;
    }

    pub(crate) fn handle(&mut self, world: &mut impl World, time: Timestamp, record: Record<'_>) {
        self.latest = self.latest.max(time);
        if self.switches.as_ref().is_some_and(|switches| switches.is_due(time)) {
            self.cut_switches(world);
        }
        if let Some(switches) = &mut self.switches {
            switches.follow(world, &mut self.tasks, time, &record);
        }
        if self.follow_waits(world, time, &record) {
            return;
        }
        match record {
            Record::Sample(sample) => {
                self.sample(world, &sample);
                if world.gives_accesses(sample.event) {
                    self.memory_sample(world, &sample);
                }
            }
            Record::Operation(operation) => self.operation(world, time, &operation),
            Record::Runs(task, cpu) | Record::Switch { task, cpu: Some(cpu), direction: Switch::In } => {
                self.occupants.switch(cpu, time, task)
            }
            Record::TraceWritten { truncated, collided } => {
                self.gap(GapKind::TraceTruncated, truncated.into());
                self.gap(GapKind::TraceCollided, collided.into());
            }
            // Tasks outside our pid namespace all have the number zero, and must not be taken for one process.
            Record::Mmap(Mmap { pid: Pid(0), mode: Mode::User, .. })
            | Record::Comm { task: Task { pid: Pid(0), .. }, .. } => {}
            Record::Mmap(mmap) => match mmap.mode {
                Mode::Kernel => self.kernel.map(&mmap),
                Mode::User if mmap.executable || self.memory.is_some() => {
                    let mapped =
                        Mapped::new(mmap.pid, mmap.start..mmap.end, mmap.offset, mmap.identity, mmap.path);
                    let mapped = Mapped { time: Some(time), shared: mmap.shared, ..mapped };
                    if self.memory.is_some() {
                        self.map_data(mapped.clone());
                    }
                    if mmap.executable {
                        self.map(world, mapped);
                    }
                }
                Mode::User | Mode::OtherMachine => {}
            },
            Record::Comm { task, name, exec } => {
                if exec {
                    self.tasks.exec(task.pid);
                }
                self.tasks
                    .process(task.pid)
                    .name_thread(task.tid, String::from_utf8_lossy(name).into_owned());
            }
            Record::Fork { child, parent, synthetic } => {
                if !synthetic && self.tasks.is_reuse(child.tid) {
                    self.frames.tables.reuses.push((child.tid, time));
                }
                self.tasks.fork(child, parent, synthetic);
            }
            Record::Exit(task) => {
                self.tasks.exit(task, time, self.memory.as_ref().is_some_and(Memory::is_traced));
                self.totals.forget(task.tid);
                self.multiplexing.forget(task.tid);
            }
            Record::Lost { count, samples } => {
                self.gap(if samples { GapKind::LostSamples } else { GapKind::LostTaskRecords }, count);
                self.tasks.doubt_everything();
                self.occupants.lose_track(time);
            }
            Record::Dropped(count) => self.gap(GapKind::LostSamples, count),
            Record::Throttle => self.gap(GapKind::Throttled, 1),
            Record::KernelSymbol { start, size, name, bpf, removed } => {
                self.kernel.generate(start, size, name, bpf, removed)
            }
            Record::Switch { .. } | Record::Other => {}
        }
    }

    /// Accounts for the time up to the latest record, on a CPU and in waits.
    pub(crate) fn cut_switches(&mut self, world: &mut impl World) {
        if let Some(switches) = &mut self.switches {
            switches.cut(world, &mut self.tasks, self.latest);
            self.cut_waits(self.latest);
        }
    }

    pub(crate) fn gap(&mut self, kind: GapKind, count: u64) {
        if count > 0 {
            self.samples.push_gap(Gap { time: self.latest, kind, count });
        }
    }

    fn map(&mut self, world: &mut impl World, mapped: Mapped) {
        let (pid, start, end, offset) = (mapped.pid, mapped.start, mapped.end, mapped.offset);
        if stallscope_binaries::jit::is_dump(&mapped.path) {
            self.tasks.process(pid).jit_dump = Some(mapped.path);
        } else if mapped.is_anonymous() {
            self.tasks.process(pid).map(start, end, Mapping::Anonymous);
        } else {
            let file = self.files.map(world, mapped);
            self.tasks.process(pid).map(start, end, Mapping::of(file, start, offset));
        }
    }

    /// For a process whose events switch on at exec. The kernel does that before it reports the exec.
    pub(crate) fn expect_exec(&mut self, pid: Pid) {
        self.tasks.process(pid).phase = Phase::Starting;
    }

    /// Replaces the picture of a process with what it is now, unless that would add nothing.
    /// Returns whether it did.
    pub(crate) fn look_at_process(&mut self, world: &mut impl World, pid: Pid) -> bool {
        let process = self.tasks.process(pid);
        let is_known = std::mem::replace(&mut process.is_known, true);
        let Some(snapshot) = (!is_known).then(|| world.snapshot(pid)).flatten() else { return false };
        // The old mappings keep their files open until the new ones have taken them over.
        let _old = std::rc::Rc::clone(&process.mappings);
        process.forget_mappings();
        snapshot.threads.into_iter().for_each(|(tid, name)| process.name_thread(tid, name));
        snapshot.data.into_iter().for_each(|mapped| self.map_data(mapped));
        snapshot.mappings.into_iter().for_each(|mapped| self.map(world, mapped));
        true
    }

    /// The recording's entry for an event. Events of one name, such as cycles on two kinds of core, share it.
    pub(crate) fn event(&mut self, world: &impl World, index: usize) -> Option<EventId> {
        if let Some(id) = self.events.get(&index) {
            return Some(*id);
        }
        let event = world.event(index)?;
        let id = *self
            .events_by_name
            .entry(event.name.clone())
            .or_insert_with(|| self.frames.tables.events.push(event));
        Some(*self.events.entry(index).or_insert(id))
    }

    fn sample(&mut self, world: &mut impl World, sample: &stallscope_perf::Sample<'_>) {
        let Some(event) = self.event(world, sample.event) else { return };
        let mut weight = sample.period;
        self.counts.clear();
        let mut totals = std::mem::take(&mut self.totals);
        for &(index, growth) in totals.charge(world, sample) {
            match self.event(world, index) {
                Some(counted) if counted != event => self.counts.push((counted, growth)),
                _ => weight = growth,
            }
        }
        self.totals = totals;
        let factor =
            world.follows_threads().map_or(1.0, |follows| self.multiplexing.factor(sample, event, follows));
        if factor > 1.0 {
            let counts = self.counts.iter_mut().map(|(_, growth)| growth);
            counts.chain([&mut weight]).for_each(|count| *count = (*count as f64 * factor) as u64);
        }
        let mut walked = std::mem::take(&mut self.walked);
        walked.clear();
        let end = self.walk(world, sample, &mut walked).map_or_else(Caller::Cut, |()| Caller::Root);
        if let Some(stack) = self.frames.stack(&walked, end) {
            self.frames.count_own(walked[0]);
            let thread = self.tasks.thread(world, &mut self.frames.tables, sample.task, sample.time);
            let (time, cpu, counters) = (sample.time, sample.cpu, &self.counts);
            let fields = &tracepoint::render(world.tracepoint_fields(sample.event), sample.raw);
            self.samples.push(Sample { time, thread, cpu, event, weight, stack, counters, fields });
        }
        self.walked = walked;
    }

    /// Whether enough has gathered to be worth a chunk, however little time has passed.
    pub(crate) fn is_full(&self) -> bool {
        const SAMPLES_IN_A_CHUNK: usize = 32_768;
        const FIELD_BYTES_IN_A_CHUNK: usize = 8 << 20;
        let accesses = self
            .memory
            .as_ref()
            .map_or(0, |memory| memory.accesses.found.len() + memory.accesses.blanks.len());
        let intervals = self.switches.as_ref().map_or(0, |switches| switches.done.len());
        intervals > 0
            || self.samples.count().max(accesses) >= SAMPLES_IN_A_CHUNK
            || self.samples.field_bytes() >= FIELD_BYTES_IN_A_CHUNK
    }

    /// How many samples each frame has been in.
    pub(crate) fn heat(&self) -> &Table<FrameId, u32> {
        &self.frames.heat
    }

    pub(crate) fn take(&mut self) -> Output {
        self.tasks.forget_exited(self.latest);
        Output {
            tables: self.frames.tables.take(),
            sources: std::mem::take(&mut self.frames.sources),
            names: self.frames.names.take(),
            samples: std::mem::take(&mut self.samples),
            own: self.frames.take_own(),
            times: self
                .switches
                .as_mut()
                .map(|switches| std::mem::take(&mut switches.done))
                .unwrap_or_default(),
            data: self.regions.data.take(),
            accesses: self
                .memory
                .as_mut()
                .map(|memory| std::mem::take(&mut memory.accesses))
                .unwrap_or_default(),
            variables: VariableRequests::default(),
        }
    }

    /// The last output, once there are no more records.
    pub(crate) fn finish(&mut self) -> Output {
        self.settle(true);
        self.jits.finish(&mut self.frames.names);
        let variables =
            self.memory.as_ref().map(|memory| memory.wanted.requests(self.frames.all())).unwrap_or_default();
        Output { variables, ..self.take() }
    }
}
