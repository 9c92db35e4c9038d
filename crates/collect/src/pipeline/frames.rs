//! Interning modules, frames and stacks.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use stallscope_binaries::unwind::Rule;
use stallscope_recording::{
    Caller, Frame, FrameId, MISSING_FRAMES, Module, ModuleId, ModuleKind, NamesBuilder, Stack, StackId,
    Table, Tables,
};

use super::jit::name_frame;
use crate::naming::Source;

/// Past this many stacks the index starts afresh, so that memory stays flat. A stack that is seen
/// again afterwards is merely written a second time.
const MOST_STACKS_INDEXED: usize = 400_000;

/// A frame, and how to unwind from it once that has been needed.
pub(super) struct Site {
    pub(super) frame: FrameId,
    pub(super) rule: Option<Rule>,
}

/// Generated code reuses addresses, so there a frame is also known by the function that it was in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteKey {
    frame: Frame,
    function: u32,
}

#[derive(Default)]
pub(super) struct Frames {
    pub(super) tables: Tables,
    pub(super) sources: Vec<(ModuleId, Source)>,
    /// The names that only the pipeline can know, because they depend on the moment.
    pub(super) names: NamesBuilder,
    /// How many samples each frame has been in.
    pub(super) heat: Table<FrameId, u32>,
    /// The samples that each frame was the innermost of, since they were last taken.
    own: FxHashMap<FrameId, u64>,
    all: Table<FrameId, Frame>,
    missing: Option<FrameId>,
    sites: FxHashMap<SiteKey, Site>,
    stacks: FxHashMap<Stack, StackId>,
    /// The last stack, from its root. The next one usually shares most of it.
    previous: Vec<(Stack, StackId)>,
}

impl Frames {
    pub(super) fn add_module(&mut self, module: Module, source: Source) -> ModuleId {
        let id = self.tables.modules.push(module);
        self.sources.push((id, source));
        id
    }

    pub(super) fn site(&mut self, module: ModuleId, offset: u64) -> &mut Site {
        self.generated_site(module, offset, 0, |_, _| {})
    }

    /// The frame that stands for callers in the middle of a stack which are not known.
    pub(super) fn missing(&mut self) -> FrameId {
        self.missing.unwrap_or_else(|| {
            let module = Module { kind: ModuleKind::Unmapped, path: "[unknown]".to_owned(), build_id: None };
            let module = self.add_module(module, Source::Pipeline);
            let site =
                self.generated_site(module, 0, 0, |frame, names| name_frame(names, frame, MISSING_FRAMES));
            let frame = site.frame;
            *self.missing.insert(frame)
        })
    }

    pub(super) fn count_own(&mut self, frame: FrameId) {
        *self.own.entry(frame).or_default() += 1;
    }

    pub(super) fn take_own(&mut self) -> FxHashMap<Frame, u64> {
        self.own.drain().map(|(id, count)| (self.all[id], count)).collect()
    }

    /// Every frame so far.
    pub(super) fn all(&self) -> impl Iterator<Item = (FrameId, Frame)> {
        self.all.iter().map(|(id, frame)| (id, *frame))
    }

    /// A site in generated code. If it is new, `name` is called to name it.
    pub(super) fn generated_site(
        &mut self,
        module: ModuleId,
        offset: u64,
        function: u32,
        name: impl FnOnce(FrameId, &mut NamesBuilder),
    ) -> &mut Site {
        let key = SiteKey { frame: Frame { module, offset }, function };
        match self.sites.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let frame = self.tables.frames.push(key.frame);
                self.heat.push(0);
                self.all.push(key.frame);
                name(frame, &mut self.names);
                new.insert(Site { frame, rule: None })
            }
        }
    }

    /// Interns `frames`, innermost first, beyond which lies `end`. There must be at least one.
    pub(super) fn stack(&mut self, frames: &[FrameId], end: Caller) -> Option<StackId> {
        if self.stacks.len() > MOST_STACKS_INDEXED {
            self.stacks.clear();
        }
        let (mut caller, mut innermost) = (end, None);
        for (depth, &frame) in frames.iter().rev().enumerate() {
            self.heat[frame] = self.heat[frame].saturating_add(1);
            let stack = Stack { frame, caller };
            let id = match self.previous.get(depth) {
                Some((same, id)) if *same == stack => *id,
                _ => {
                    let id = *self.stacks.entry(stack).or_insert_with(|| self.tables.stacks.push(stack));
                    self.previous.truncate(depth);
                    self.previous.push((stack, id));
                    id
                }
            };
            (caller, innermost) = (Caller::Stack(id), Some(id));
        }
        innermost
    }
}
