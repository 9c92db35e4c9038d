//! Interning the modules, frames and stacks of one segment.
//!
//! Ids count from zero in each segment, and all of its tables are dropped when it ends. What lives longer, such as a
//! mapped file, holds a [`KnownModule`], which is entered anew in each segment that has a frame in it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use stallscope_binaries::unwind::Rule;
use stallscope_recording::{
    Caller, Frame, FrameId, Id, MISSING_FRAMES, Module, ModuleId, ModuleKind, ModuleSerial, Names,
    NamesBuilder, SegmentNumber, Stack, StackId, Table, Tables,
};
use stallscope_types::{Language, Miss, MissReason, Runtime};

use crate::managed_names;
use crate::name_source::NameSource;

/// A body of code that frames may lie in.
pub(crate) struct KnownModule {
    module: Module,
    source: RefCell<NameSource>,
    runtime: Option<Runtime>,
    /// Its id in the last segment that had it.
    id: Cell<Option<(SegmentNumber, ModuleId)>>,
    serial: OnceCell<ModuleSerial>,
}

impl KnownModule {
    pub(crate) fn new(module: Module, source: NameSource, runtime: Option<Runtime>) -> Rc<Self> {
        Rc::new(Self { module, source: source.into(), runtime, id: Cell::new(None), serial: OnceCell::new() })
    }

    /// One that is no file.
    pub(crate) fn named(kind: ModuleKind, name: &str, source: NameSource) -> Rc<Self> {
        Self::new(Module { kind, path: name.to_owned(), build_id: None }, source, None)
    }

    /// Call it before the module is first interned. A module that has no serial by then gets the next free one.
    pub(crate) fn set_serial(&self, serial: ModuleSerial) {
        self.serial.get_or_init(|| serial);
    }

    /// A build id already identifies a module. Generated code, which the interner names, must not be merged across
    /// segments, because its addresses are reused.
    fn needs_serial(&self) -> bool {
        let is_managed = matches!(self.module.kind, ModuleKind::Managed(_));
        self.module.build_id.is_none()
            && (is_managed || !matches!(*self.source.borrow(), NameSource::Interner))
    }
}

/// What a frame in generated code is called, or why that is not known.
pub(crate) type GivenName = Result<Rc<str>, Rc<Miss>>;

/// A frame, and how to unwind from it once that has been needed.
pub(crate) struct Site {
    pub(crate) frame: FrameId,
    pub(crate) rule: Option<Rule>,
}

/// Generated code reuses addresses, so there a frame is also known by the function that it was in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteKey {
    frame: Frame,
    function: u32,
}

/// The entries that the tables have gained.
pub struct Interned {
    pub(crate) tables: Tables,
    /// How to name the frames of each new module.
    pub(crate) sources: Vec<(ModuleId, NameSource)>,
    pub(crate) names: Names,
    /// The modules whose files are to be closed, since they will get no more frames.
    pub(crate) closed: Vec<ModuleId>,
    /// Names that runtimes have published only now, for frames of segments that have ended.
    pub late_names: Vec<(SegmentNumber, Names)>,
}

/// The tables of a segment that has ended, from which stacks can be [carried](crate::Stacks::carry) into the next.
pub struct EndedSegment(Interner);

#[derive(Default)]
pub(crate) struct Interner {
    pub(crate) segment: SegmentNumber,
    last_serial: ModuleSerial,
    /// The entries since the last [`take`](Self::take).
    pub(crate) tables: Tables,
    sources: Vec<(ModuleId, NameSource)>,
    closed: Vec<ModuleId>,
    pub(crate) names: NamesBuilder,
    modules: Table<ModuleId, Rc<KnownModule>>,
    frames: Table<FrameId, SiteKey>,
    given_names: FxHashMap<FrameId, GivenName>,
    stacks: Table<StackId, Stack>,
    /// How often each stack has been asked for.
    uses: Table<StackId, u32>,
    sites: FxHashMap<SiteKey, Site>,
    stack_ids: FxHashMap<Stack, StackId>,
    /// The frames that runtimes have named, by their ids and by their offsets, and the modules of those.
    managed: FxHashMap<FrameId, stallscope_runtimes::Frame>,
    managed_ids: FxHashMap<u64, FrameId>,
    managed_modules: FxHashMap<(Language, String), Rc<KnownModule>>,
    /// The modules for addresses in no known code, by the reason, and for callers that are not known.
    unknown: FxHashMap<(Option<MissReason>, bool), Rc<KnownModule>>,
}

/// The sites in files and the stacks that a segment has so far.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    sites: &'a FxHashMap<SiteKey, Site>,
    stack_ids: &'a FxHashMap<Stack, StackId>,
}

impl<'a> Known<'a> {
    pub(crate) fn site(self, frame: Frame) -> Option<&'a Site> {
        self.sites.get(&SiteKey { frame, function: 0 })
    }

    pub(crate) fn stack(self, frame: FrameId, caller: Caller) -> Option<StackId> {
        self.stack_ids.get(&Stack { frame, caller }).copied()
    }
}

pub(crate) fn state_name(names: &mut NamesBuilder, frame: FrameId, name: &GivenName) {
    match name {
        Ok(name) => {
            let function = names.function(name, "");
            names.named(frame, function);
        }
        Err(miss) => names.unnamed(frame, miss, None),
    }
}

impl Interner {
    pub(crate) fn module(&mut self, known: &Rc<KnownModule>) -> ModuleId {
        if let Some(id) = self.id_of(known) {
            return id;
        }
        let id = self.tables.modules.push(known.module.clone());
        self.modules.push(Rc::clone(known));
        self.sources.push((id, known.source.borrow().clone()));
        self.tables.runtimes.extend(known.runtime.map(|runtime| (id, runtime)));
        if known.needs_serial() {
            let serial = known.serial.get_or_init(|| {
                self.last_serial.0 += 1;
                self.last_serial
            });
            self.tables.serials.push((id, *serial));
        }
        known.id.set(Some((self.segment, id)));
        id
    }

    /// Lets go of the file of a module that no process maps.
    pub(crate) fn close(&mut self, known: &KnownModule) {
        known.source.replace(NameSource::Missing(MissReason::FileMissing.into()));
        self.closed.extend(self.id_of(known));
    }

    pub(crate) fn site(&mut self, module: &Rc<KnownModule>, offset: u64) -> &mut Site {
        let module = self.module(module);
        self.site_of(Frame { module, offset })
    }

    /// The same in a module that has been interned.
    pub(crate) fn site_of(&mut self, frame: Frame) -> &mut Site {
        self.enter_site(SiteKey { frame, function: 0 }, |_| None)
    }

    /// A site in generated code. If it is new, `name` is called with its frame.
    pub(crate) fn generated_site(
        &mut self,
        module: &Rc<KnownModule>,
        (offset, function): (u64, u32),
        name: impl FnOnce(FrameId) -> GivenName,
    ) -> &mut Site {
        let module = self.module(module);
        self.enter_site(SiteKey { frame: Frame { module, offset }, function }, |frame| Some(name(frame)))
    }

    fn enter_site(&mut self, key: SiteKey, name: impl FnOnce(FrameId) -> Option<GivenName>) -> &mut Site {
        match self.sites.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let frame = self.tables.frames.push(key.frame);
                self.frames.push(key);
                if let Some(name) = name(frame) {
                    state_name(&mut self.names, frame, &name);
                    self.given_names.insert(frame, name);
                }
                new.insert(Site { frame, rule: None })
            }
        }
    }

    pub(crate) fn managed_frame(&mut self, frame: &stallscope_runtimes::Frame) -> FrameId {
        let offset = managed_names::offset_of(frame);
        if let Some(id) = self.managed_ids.get(&offset) {
            return *id;
        }
        let (language, path) = managed_names::module_of(frame);
        let module =
            Rc::clone(self.managed_modules.entry((language, path.to_owned())).or_insert_with(|| {
                let module = KnownModule::named(ModuleKind::Managed(language), path, NameSource::Interner);
                module.set_serial(ModuleSerial::default());
                module
            }));
        let id = self.site(&module, offset).frame;
        managed_names::state(&mut self.names, id, frame);
        self.managed.insert(id, frame.clone());
        *self.managed_ids.entry(offset).or_insert(id)
    }

    /// Replaces what a frame in generated code is called.
    pub(crate) fn give_name(&mut self, frame: FrameId, name: GivenName) {
        state_name(&mut self.names, frame, &name);
        self.given_names.insert(frame, name);
    }

    fn unknown_module(&mut self, reason: Option<MissReason>, is_kernel: bool) -> ModuleId {
        let known = Rc::clone(self.unknown.entry((reason, is_kernel)).or_insert_with(|| {
            let (kind, name) = match reason {
                Some(MissReason::OtherMachine) => (ModuleKind::OtherMachine, "[guest]"),
                _ if is_kernel => (ModuleKind::KernelUnmapped, "[unknown]"),
                _ => (ModuleKind::Unmapped, "[unknown]"),
            };
            let source = reason.map_or(NameSource::Interner, |reason| NameSource::Missing(reason.into()));
            KnownModule::named(kind, name, source)
        }));
        self.module(&known)
    }

    /// A frame at an address that belongs to no known code.
    pub(crate) fn unknown_frame(&mut self, reason: MissReason, is_kernel: bool, address: u64) -> FrameId {
        let frame = Frame { module: self.unknown_module(Some(reason), is_kernel), offset: address };
        self.site_of(frame).frame
    }

    /// The frame that stands for callers in the middle of a stack which are not known.
    pub(crate) fn missing_frames(&mut self) -> FrameId {
        let frame = Frame { module: self.unknown_module(None, false), offset: 0 };
        self.enter_site(SiteKey { frame, function: 0 }, |_| Some(Ok(MISSING_FRAMES.into()))).frame
    }

    pub(crate) fn frame(&self, id: FrameId) -> Frame {
        self.frames[id].frame
    }

    pub(crate) fn stack_count(&self) -> usize {
        self.stacks.values().len()
    }

    /// Interns `frames`, innermost first, beyond which lies `end`. Without any, that must be a stack itself.
    pub(crate) fn stack(&mut self, frames: &[FrameId], end: Caller) -> Option<StackId> {
        let mut caller = end;
        for &frame in frames.iter().rev() {
            let stack = Stack { frame, caller };
            caller = Caller::Stack(*self.stack_ids.entry(stack).or_insert_with(|| {
                self.stacks.push(stack);
                self.uses.push(0);
                self.tables.stacks.push(stack)
            }));
        }
        let Caller::Stack(innermost) = caller else { return None };
        self.uses[innermost] = self.uses[innermost].saturating_add(1);
        Some(innermost)
    }

    pub(crate) fn innermost(&self, stack: StackId) -> FrameId {
        self.stacks[stack].frame
    }

    /// What lies beyond the innermost so many `frames` of `stack`.
    pub(crate) fn beyond(&self, stack: StackId, frames: usize) -> Caller {
        let caller =
            |caller| if let Caller::Stack(stack) = caller { self.stacks[stack].caller } else { caller };
        (0..frames).fold(Caller::Stack(stack), |inner, _| caller(inner))
    }

    /// How many stacks each frame has been in.
    pub(crate) fn heat(&self) -> Table<FrameId, u32> {
        let (mut heat, mut under) = (self.frames.map(|_| 0u32), self.uses.clone());
        // A caller is interned before its callees.
        for id in (0..self.stack_count()).rev().map(StackId::at) {
            let Stack { frame, caller } = self.stacks[id];
            heat[frame] = heat[frame].saturating_add(under[id]);
            if let Caller::Stack(caller) = caller {
                under[caller] = under[caller].saturating_add(under[id]);
            }
        }
        heat
    }

    /// What has been interned, for other threads to look up.
    pub(crate) fn known(&self) -> Known<'_> {
        Known { sites: &self.sites, stack_ids: &self.stack_ids }
    }

    /// The id of `known` in this segment, if it has one.
    pub(crate) fn id_of(&self, known: &KnownModule) -> Option<ModuleId> {
        known.id.get().filter(|(segment, _)| *segment == self.segment).map(|(_, id)| id)
    }

    pub(crate) fn take(&mut self, late_names: Vec<(SegmentNumber, Names)>) -> Interned {
        let (sources, closed) = (std::mem::take(&mut self.sources), std::mem::take(&mut self.closed));
        Interned { tables: self.tables.take(), sources, names: self.names.take(), closed, late_names }
    }

    pub(crate) fn end_segment(&mut self) -> EndedSegment {
        let next = Self {
            segment: SegmentNumber(self.segment.0 + 1),
            last_serial: self.last_serial,
            unknown: std::mem::take(&mut self.unknown),
            ..Self::default()
        };
        EndedSegment(std::mem::replace(self, next))
    }

    /// Interns a `stack` of the `ended` segment again. `unnamed` is told the old and the new id of each frame of
    /// generated code that is entered without a name.
    pub(crate) fn carry(
        &mut self,
        EndedSegment(ended): &EndedSegment,
        stack: StackId,
        mut unnamed: impl FnMut((SegmentNumber, FrameId), (SegmentNumber, FrameId)),
    ) -> Option<StackId> {
        let segment = self.segment;
        let (mut frames, mut next) = (Vec::new(), Caller::Stack(stack));
        while let Caller::Stack(stack) = next {
            let Stack { frame, caller } = ended.stacks[stack];
            next = caller;
            if let Some(managed) = ended.managed.get(&frame) {
                frames.push(self.managed_frame(managed));
                continue;
            }
            let SiteKey { frame: Frame { module, offset }, function } = ended.frames[frame];
            let key =
                SiteKey { frame: Frame { module: self.module(&ended.modules[module]), offset }, function };
            let site = self.enter_site(key, |new| {
                let name = ended.given_names.get(&frame)?;
                if name.is_err() {
                    unnamed((ended.segment, frame), (segment, new));
                }
                Some(name.clone())
            });
            frames.push(site.frame);
        }
        self.stack(&frames, next)
    }
}
