//! A recording that has been opened: the passes of one or more files, under one set of ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_types::{Address, CutReason, Miss, MissReason, Owner, Runtime};

use crate::code::{Code, CodeLines, Entry, MachineCode};
use crate::counters::CoreCounters;
use crate::memory::Region;
use crate::model::{Caller, Event, Frame, Module, ModuleKind, Rate, Stack, Unit};
use crate::names::{Declaration, Definition, FunctionName, Location, Names, Symbol};
use crate::pass::Pass;
use crate::setup::{Note, PassKind};
use crate::store::{Store, Vanished};
use crate::table::{
    EventId, FrameId, Id, Interner, MissId, ModuleId, RegionId, StackId, Table, TextId, ThreadId,
};
use crate::task::{Reuses, Thread};

const UNKNOWN: &str = "[unknown]";

/// A profile. Every id in it is valid: entry zero of each table stands for whatever was damaged.
#[derive(Clone, Debug)]
pub struct Recording {
    /// Its passes of every kind, in the order of reading.
    pub all_passes: Vec<Pass>,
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
    /// What generated the code of each `Jit` module, where that is known, and which runtime a `File` is.
    pub runtimes: FxHashMap<ModuleId, Runtime>,
    /// Its frames.
    pub frames: Table<FrameId, Frame>,
    /// Its stacks, without the plumbing of runtimes. Two ids may have the same.
    pub stacks: Table<StackId, Stack>,
    /// The same with that, if there is any.
    pub(crate) unfolded: Option<Table<StackId, Stack>>,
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
    /// What those are called from the type of the array element that they lie in.
    pub fields: FxHashMap<String, String>,
    /// The machine code of its hot functions.
    pub code: BTreeMap<Entry, MachineCode>,
    /// The lines of those.
    pub code_lines: BTreeMap<Entry, CodeLines>,
    /// The top-down counters of each kind of core.
    pub cores: Vec<CoreCounters>,
    /// What its reader should know.
    pub notes: Vec<Note>,
    pub(crate) stores: Vec<Arc<Store>>,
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
            all_passes: Vec::new(),
            stores: Vec::new(),
            regions: Table::from_iter([Region { mapping: UNKNOWN.into(), ..Region::default() }]),
            members: FxHashMap::default(),
            fields: FxHashMap::default(),
            pointees: FxHashMap::default(),
            events: Table::from_iter([event]),
            threads: Table::from_iter([thread]),
            modules: Table::from_iter([module]),
            owners: FxHashMap::default(),
            frames: Table::default(),
            stacks: Table::from_iter([stack]),
            unfolded: None,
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
    /// Its passes of one kind.
    pub fn passes_of(&self, kind: PassKind) -> impl DoubleEndedIterator<Item = &Pass> + Clone {
        self.all_passes.iter().filter(move |pass| pass.setup.kind == kind)
    }

    /// The passes whose samples make up its profile.
    pub fn cpu_passes(&self) -> impl DoubleEndedIterator<Item = &Pass> + Clone {
        self.passes_of(PassKind::CPU)
    }

    /// Whether a filter by time has left some of its segments unread.
    pub fn is_read_in_part(&self) -> bool {
        self.all_passes.iter().any(|pass| pass.part_read.is_some())
    }

    /// Fails if any of the measurements that have been streamed so far could not be read. Call it after using them.
    pub fn check_streams(&self) -> Result<(), Vanished> {
        self.stores.iter().find_map(|store| store.failure.get().cloned()).map_or(Ok(()), Err)
    }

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
        frames_in(&self.stacks, stack)
    }

    /// The same with the plumbing of runtimes.
    pub fn all_frames_of(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        frames_in(self.whole_stacks(), stack)
    }

    /// The offset of `frame` for other tools, or zero if that is no place in any code.
    pub fn address_of(&self, frame: Frame) -> u64 {
        if self.modules[frame.module].language().is_managed() { 0 } else { frame.offset }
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
                // Another segment may have had the file at hand.
                Symbol::Unnamed { .. } if matches!(self.symbols[frame], Symbol::Named(_)) => continue,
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

fn frames_in(stacks: &Table<StackId, Stack>, stack: StackId) -> impl Iterator<Item = FrameId> {
    let outward = |stack: &StackId| match stacks[*stack].caller {
        Caller::Stack(caller) => Some(caller),
        Caller::Root | Caller::Cut(_) => None,
    };
    std::iter::successors(Some(stack), outward).map(|stack| stacks[stack].frame)
}

/// The `statements` whose frames are `known`, under the ids that gives.
fn about<T>(
    statements: &[(FrameId, T)],
    known: impl Fn(FrameId) -> Option<FrameId>,
) -> impl Iterator<Item = (FrameId, &T)> {
    statements.iter().filter_map(move |(frame, statement)| Some((known(*frame)?, statement)))
}
