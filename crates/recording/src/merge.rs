//! Adding the tables of a segment to those of a recording.
//!
//! Each segment of a long pass states its threads, modules, frames and stacks anew. Those that an earlier segment had
//! are entered once, so that memory follows what ran and not for how long. A module is recognised by its build id
//! or its serial. Generated code has neither, because its addresses are reused, and keeps an entry for each segment.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Caller, Frame, Module, Stack, Tables};
use crate::payload::SegmentIds;
use crate::recording::Recording;
use crate::table::{FrameId, ModuleId, ModuleSerial, StackId, ThreadId};
use crate::task::Thread;

/// Twice the tracepoints of a large kernel, and every event of its PMUs.
pub(crate) const MAX_EVENTS: usize = 10_000;

/// The entries of the segments of one pass.
#[derive(Clone, Default)]
pub(crate) struct DedupIndex {
    threads: FxHashMap<Thread, ThreadId>,
    modules: FxHashMap<Identity, ModuleId>,
    /// The modules in which an offset means the same code in every segment.
    stable: FxHashSet<ModuleId>,
    frames: FxHashMap<Frame, FrameId>,
    stacks: FxHashMap<Stack, StackId>,
}

/// What two segments must agree on for their modules to be one. The module has a build id or a serial.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity(Module, Option<ModuleSerial>);

impl Identity {
    fn of(module: &Module, serial: Option<ModuleSerial>) -> Option<Self> {
        (module.build_id.is_some() || serial.is_some()).then(|| Self(module.clone(), serial))
    }
}

impl DedupIndex {
    /// Those of the segment with these `ids`.
    pub(crate) fn of(recording: &Recording, ids: &SegmentIds) -> Self {
        let thread = |id| (Thread { generations: (0, 0), ..recording.threads[id].clone() }, id);
        let identified =
            |id| Some((Identity::of(&recording.modules[id], ids.serials.get(&id).copied())?, id));
        let modules: FxHashMap<_, _> = ids.modules.values().filter_map(identified).collect();
        let stable: FxHashSet<_> = modules.values().copied().collect();
        let frames = ids.frames.values().map(|id| (recording.frames[id], id));
        Self {
            threads: ids.threads.values().map(thread).collect(),
            modules,
            frames: frames.filter(|(frame, _)| stable.contains(&frame.module)).collect(),
            stacks: ids.stacks.values().map(|id| (recording.whole_stacks()[id], id)).collect(),
            stable,
        }
    }
}

/// The id that `index` has for `entry`, or else that which `add` gives it.
fn enter<T: Clone + Eq + Hash, I: Copy>(
    index: Option<&mut FxHashMap<T, I>>,
    entry: &T,
    add: impl FnOnce(T) -> I,
) -> I {
    match index {
        Some(index) => *index.entry(entry.clone()).or_insert_with(|| add(entry.clone())),
        None => add(entry.clone()),
    }
}

/// Adds `tables`, and defines their `ids`. Without `dedup`, every entry is new.
pub(crate) fn add_tables(
    recording: &mut Recording,
    tables: &Tables,
    ids: &mut SegmentIds,
    mut dedup: Option<&mut DedupIndex>,
) {
    for (local, event) in tables.events.iter().take(MAX_EVENTS + 1) {
        let same = recording.events.iter().find(|(_, other)| other.name == event.name).map(|(id, _)| id);
        ids.events.define(local, same.unwrap_or_else(|| recording.events.push(event.clone())));
    }
    let cgroups: FxHashMap<_, _> = tables.cgroups.iter().map(|(thread, path)| (*thread, path)).collect();
    for (local, thread) in tables.threads.iter() {
        let cgroup = cgroups.get(&local).map(|path| (*path).clone()).unwrap_or_default();
        let thread = &Thread { cgroup, ..thread.clone() };
        let index = dedup.as_mut().map(|dedup| &mut dedup.threads);
        ids.threads.define(local, enter(index, thread, |thread| recording.threads.push(thread)));
    }
    let serials: FxHashMap<_, _> = tables.serials.iter().copied().collect();
    for (local, module) in tables.modules.iter() {
        let serial = serials.get(&local).copied();
        let mut add = || recording.modules.push(module.clone());
        let id = match dedup.as_mut().zip(Identity::of(module, serial)) {
            Some((dedup, identity)) => {
                let id = *dedup.modules.entry(identity).or_insert_with(add);
                dedup.stable.insert(id);
                id
            }
            None => add(),
        };
        ids.modules.define(local, id);
        ids.serials.extend(serial.map(|serial| (id, serial)));
    }
    recording
        .runtimes
        .extend(tables.runtimes.iter().map(|(module, runtime)| (ids.modules.get(*module), *runtime)));
    tables.reuses.iter().for_each(|(tid, time)| recording.reuses.add(*tid, *time));
    for (local, frame) in tables.frames.iter() {
        let frame = Frame { module: ids.modules.get(frame.module), ..*frame };
        let index = dedup
            .as_mut()
            .filter(|dedup| dedup.stable.contains(&frame.module))
            .map(|dedup| &mut dedup.frames);
        ids.frames.define(local, enter(index, &frame, |frame| recording.add_frame(frame)));
    }
    for (local, stack) in tables.stacks.iter() {
        // Only earlier stacks are defined by now, so no file can make a stack its own caller.
        let caller = match stack.caller {
            Caller::Stack(caller) => Caller::Stack(ids.stacks.get(caller)),
            end => end,
        };
        let stack = Stack { frame: ids.frames.get(stack.frame), caller };
        let index = dedup.as_mut().map(|dedup| &mut dedup.stacks);
        ids.stacks.define(local, enter(index, &stack, |stack| recording.add_stack(stack)));
    }
}
