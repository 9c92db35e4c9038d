//! A recording in memory: the passes of one or more files, under one set of ids.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_types::{Address, CutReason, Miss, MissReason, Owner, Runtime, Timestamp};

use crate::table::{Id, IdMap, Interner};
use crate::{
    Accesses, Caller, Code, CodeLines, CoreCounters, Declaration, Definition, Entry, Event, EventId, Frame,
    FrameId, FunctionName, Gap, Gpu, Hit, Hits, Location, MachineCode, MemorySetup, MissId, Module, ModuleId,
    ModuleKind, Names, Note, Rate, Region, RegionId, Reuses, Run, Sample, Sched, Setup, Stack, StackId,
    Symbol, Table, TextId, Thread, ThreadId, Times, TraceSetup, Unit, Usage, Watches,
};
use crate::{chunk, migration};

const UNKNOWN: &str = "[unknown]";

/// One stretch of sampling.
#[derive(Clone, Debug, Default)]
pub struct Pass {
    /// Its circumstances.
    pub setup: Setup,
    /// When it began.
    pub start: Timestamp,
    /// When it ended, or the time of its last sample.
    pub end: Timestamp,
    /// Whether its recorder ended without saying that it was done.
    pub cut_short: bool,
    /// What it lacks.
    pub gaps: Vec<Gap>,
    /// How it collected accesses to memory, if it did.
    pub memory: Option<MemorySetup>,
    /// How it traced functions, if it did.
    pub trace: Option<TraceSetup>,
    /// What its hardware breakpoints watched.
    pub watches: Watches,
    /// The run of the command that it sampled, if it launched one.
    pub run: Option<Run>,
    /// The CPU time of its processes, if it followed threads.
    pub usage: Option<Usage>,
    /// Where the time of its threads went, a stretch at a time.
    pub times: Vec<Times<ThreadId>>,
    /// Its samples, in the order of recording.
    pub batches: Vec<Batch>,
    pub(crate) accesses: Vec<Box<[u8]>>,
    pub(crate) hits: Vec<Box<[u8]>>,
    pub(crate) sched: Vec<Box<[u8]>>,
    pub(crate) gpu: Vec<Box<[u8]>>,
    pub(crate) ids: PassIds,
}

/// Samples that were written together. They stay compressed, and are decoded whenever they are wanted.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The time of the earliest.
    pub earliest: Timestamp,
    pub(crate) payload: Box<[u8]>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PassIds {
    pub(crate) events: IdMap<EventId>,
    pub(crate) threads: IdMap<ThreadId>,
    pub(crate) modules: IdMap<ModuleId>,
    pub(crate) frames: IdMap<FrameId>,
    pub(crate) stacks: IdMap<StackId>,
    pub(crate) regions: IdMap<RegionId>,
}

impl Pass {
    /// How long it lasted.
    pub fn duration(&self) -> Duration {
        self.end.since(self.start)
    }

    /// Its accesses to memory, a batch at a time.
    pub fn accesses(&self) -> impl DoubleEndedIterator<Item = Accesses> {
        self.accesses.iter().filter_map(|batch| chunk::unpack::<Accesses>(batch)).map(|mut batch| {
            batch.blanks.iter_mut().for_each(|blank| blank.thread = self.ids.threads.get(blank.thread));
            for access in &mut batch.found {
                (access.thread, access.stack) =
                    (self.ids.threads.get(access.thread), self.ids.stacks.get(access.stack));
                access.region = self.ids.regions.get(access.region);
            }
            batch
        })
    }

    /// Its waits for a CPU, a stretch at a time.
    pub fn sched(&self) -> impl DoubleEndedIterator<Item = Sched> {
        self.sched.iter().filter_map(|stretch| chunk::unpack(stretch))
    }

    /// Its GL frames and the use of GPUs, a stretch at a time.
    pub fn gpu(&self) -> impl DoubleEndedIterator<Item = Gpu> {
        self.gpu.iter().filter_map(|stretch| chunk::unpack(stretch))
    }

    /// The hits of its probes, in order of time. Those of a damaged batch count among the `losses` of later ones.
    pub fn hits(&self) -> impl Iterator<Item = Hit> {
        let is_known =
            |hit: &Hit| self.trace.as_ref().is_some_and(|trace| trace.functions.get(hit.function).is_some());
        let batches = self.hits.iter().filter_map(|batch| chunk::unpack::<Hits>(batch));
        let mut read = 0;
        batches
            .flat_map(move |batch| batch.into_hits(&mut read))
            .filter(is_known)
            .map(|hit| Hit { thread: self.ids.threads.get(hit.thread), ..hit })
    }

    /// Passes each of its samples to `visit`, in the order of recording.
    pub fn for_each_sample(&self, mut visit: impl FnMut(Sample<'_>)) {
        self.batches.iter().for_each(|batch| self.for_each_sample_in(batch, &mut visit));
    }

    /// The same for one of its batches.
    pub fn for_each_sample_in(&self, batch: &Batch, mut visit: impl FnMut(Sample<'_>)) {
        let mut samples = migration::samples(&batch.payload).unwrap_or_default();
        samples.counters.iter_mut().for_each(|(event, _)| *event = self.ids.events.get(*event));
        for sample in samples.iter() {
            visit(Sample {
                event: self.ids.events.get(sample.event),
                thread: self.ids.threads.get(sample.thread),
                stack: self.ids.stacks.get(sample.stack),
                ..sample
            });
        }
    }
}

/// A profile. Every id in it is valid: entry zero of each table stands for whatever was damaged.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The passes that make up its profile, in the order of reading.
    pub passes: Vec<Pass>,
    /// The passes that looked closer at one thing, and add no samples.
    pub refinements: Vec<Pass>,
    /// Its events. Passes that sampled an event of the same name share its entry.
    pub events: Table<EventId, Event>,
    /// Its threads.
    pub threads: Table<ThreadId, Thread>,
    /// When their numbers were given out again.
    pub reuses: Reuses,
    /// Its modules.
    pub modules: Table<ModuleId, Module>,
    /// The user of the process that ran each module, where that is known.
    pub owners: FxHashMap<ModuleId, Owner>,
    /// What generated the code of each `Jit` module, where that is known.
    pub runtimes: FxHashMap<ModuleId, Runtime>,
    /// Its frames.
    pub frames: Table<FrameId, Frame>,
    /// Its stacks.
    pub stacks: Table<StackId, Stack>,
    /// The function of each frame.
    pub symbols: Table<FrameId, Symbol>,
    /// The source locations of each frame; none if they are unknown.
    pub lines: Table<FrameId, Box<[Location]>>,
    /// Which function of its name each frame is in, if that is known.
    pub definitions: Table<FrameId, Option<Definition>>,
    /// Where the function of each of those locations is declared; none if that is unknown.
    pub declarations: Table<FrameId, Box<[Declaration]>>,
    /// What its accesses touched.
    pub regions: Table<RegionId, Region>,
    /// The variable and member at an address.
    pub members: FxHashMap<(RegionId, Address), String>,
    /// The type and member that an instruction reaches through a pointer.
    pub pointees: FxHashMap<FrameId, String>,
    /// The machine code of its hot functions.
    pub code: BTreeMap<Entry, MachineCode>,
    /// The lines of those.
    pub code_lines: BTreeMap<Entry, CodeLines>,
    /// The top-down counters of each kind of core.
    pub cores: Vec<CoreCounters>,
    /// What its reader should know.
    pub notes: Vec<Note>,
    noted: FxHashSet<Note>,
    texts: Interner<TextId, String>,
    misses: Interner<MissId, Miss>,
}

impl Default for Recording {
    fn default() -> Self {
        let event = Event {
            name: UNKNOWN.into(),
            unit: Unit::Count,
            rate: Rate::Period(1),
            user_only: false,
            has_stacks: true,
            stack_bytes: 0,
        };
        let thread = Thread { name: UNKNOWN.into(), process_name: UNKNOWN.into(), ..Thread::default() };
        let module = Module { kind: ModuleKind::Unmapped, path: UNKNOWN.into(), build_id: None };
        let stack = Stack { frame: FrameId::default(), caller: Caller::Cut(CutReason::Damaged) };
        let mut empty = Self {
            passes: Vec::new(),
            refinements: Vec::new(),
            regions: Table::from_iter([Region { mapping: UNKNOWN.into(), ..Region::default() }]),
            members: FxHashMap::default(),
            pointees: FxHashMap::default(),
            events: Table::from_iter([event]),
            threads: Table::from_iter([thread]),
            modules: Table::from_iter([module]),
            owners: FxHashMap::default(),
            frames: Table::default(),
            stacks: Table::from_iter([stack]),
            symbols: Table::default(),
            lines: Table::default(),
            definitions: Table::default(),
            declarations: Table::default(),
            reuses: Reuses::default(),
            runtimes: FxHashMap::default(),
            code: BTreeMap::new(),
            code_lines: BTreeMap::new(),
            cores: Vec::new(),
            notes: Vec::new(),
            noted: FxHashSet::default(),
            texts: Interner::default(),
            misses: Interner::default(),
        };
        empty.texts.intern("");
        empty.misses.intern(&MissReason::Damaged.into());
        empty.add_frame(Frame { module: ModuleId::default(), offset: 0 });
        empty
    }
}

impl Recording {
    /// A name or a path.
    pub fn text(&self, id: TextId) -> &str {
        &self.texts.table[id]
    }

    /// The account of a missing name.
    pub fn miss(&self, id: MissId) -> &Miss {
        &self.misses.table[id]
    }

    /// The frames of a stack, innermost first.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let outward = |stack: &StackId| match self.stacks[*stack].caller {
            Caller::Stack(caller) => Some(caller),
            Caller::Root | Caller::Cut(_) => None,
        };
        std::iter::successors(Some(stack), outward).map(|stack| self.stacks[stack].frame)
    }

    /// Adds a note, unless it is there already.
    pub fn add_note(&mut self, note: Note) {
        if self.noted.insert(note.clone()) {
            self.notes.push(note);
        }
    }

    /// Takes in statements about this recording's frames.
    pub fn add_names(&mut self, names: &Names) {
        self.add_names_of(names, |frame| frame);
    }

    /// Takes in the machine code of functions in this recording's modules.
    pub fn add_code(&mut self, code: Code) {
        self.add_code_of(code, |module| module);
    }

    pub(crate) fn add_code_of(&mut self, code: Code, merged: impl Fn(ModuleId) -> ModuleId) {
        self.code.extend(
            code.functions.into_iter().map(|((module, offset), code)| ((merged(module), offset), code)),
        );
        self.code_lines.extend(
            code.lines.into_iter().map(|((module, offset), lines)| ((merged(module), offset), lines)),
        );
    }

    /// The function whose machine code holds `frame`, if that is known.
    pub fn code_around(&self, frame: Frame) -> Option<(Entry, &MachineCode)> {
        let (entry, code) = self.code.range((frame.module, 0)..=(frame.module, frame.offset)).next_back()?;
        (frame.offset - entry.1 < code.bytes.len() as u64).then_some((*entry, code))
    }

    pub(crate) fn add_frame(&mut self, frame: Frame) -> FrameId {
        self.symbols.push(Symbol::Unnamed { miss: MissId::default(), start: None });
        self.lines.push(Box::default());
        self.definitions.push(None);
        self.declarations.push(Box::default());
        self.frames.push(frame)
    }

    pub(crate) fn add_names_of(&mut self, names: &Names, merged: impl Fn(FrameId) -> FrameId) {
        let texts = names.texts.map(|text| self.texts.intern(text.as_str()));
        let misses = names.misses.map(|miss| self.misses.intern(miss));
        let text = |id: TextId| texts.get(id).copied().unwrap_or_default();
        let function = |f: FunctionName| FunctionName { name: text(f.name), parameters: text(f.parameters) };
        let last = FrameId::at(self.frames.values().len() - 1);
        let known =
            |frame: FrameId| Some(merged(frame)).filter(|id| *id != FrameId::default() && *id <= last);
        for (frame, symbol) in about(&names.symbols, known) {
            self.symbols[frame] = match *symbol {
                Symbol::Named(name) => Symbol::Named(function(name)),
                Symbol::Unnamed { miss, start } => {
                    Symbol::Unnamed { miss: misses.get(miss).copied().unwrap_or_default(), start }
                }
            };
        }
        for (frame, locations) in about(&names.lines, known) {
            let translate =
                |at: &Location| Location { inlined: at.inlined.map(function), file: text(at.file), ..*at };
            self.lines[frame] = locations.iter().map(translate).collect();
        }
        for (frame, definition) in about(&names.definitions, known) {
            let folded = definition.folded.iter().copied().map(text).collect();
            self.definitions[frame] = Some(Definition { unit: text(definition.unit), folded, ..*definition });
        }
        for (frame, declarations) in about(&names.declarations, known) {
            self.declarations[frame] =
                declarations.iter().map(|at| Declaration { file: text(at.file), ..*at }).collect();
        }
    }
}

/// The `statements` whose frames are `known`, under the ids that gives.
fn about<T>(
    statements: &[(FrameId, T)],
    known: impl Fn(FrameId) -> Option<FrameId>,
) -> impl Iterator<Item = (FrameId, &T)> {
    statements.iter().filter_map(move |(frame, statement)| Some((known(*frame)?, statement)))
}
