//! Choosing functions from the samples: the hot ones, and then their main callers.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::find::Finder;
use stallscope_binaries::whole_of;
use stallscope_recording::{
    BLOCKED_EVENT, FrameId, Module, ModuleId, ModuleKind, PREEMPTED_EVENT, Recording, StackId, Symbol,
};
use stallscope_types::{ElfAddress, FileOffset, Pid, ProbeMethod, Tid};

use super::MOST_PROCESSES;
use super::governor::Limits;
use super::image::Image;
use super::lineup::Lineup;

/// A function is hot with this share of the samples in its own code.
const HOT_SHARE: f64 = 0.01;
/// A caller counts with this share of the samples under it.
const CALLER_SHARE: f64 = 0.05;
/// These are entered once in a thread's life.
const ROOTS: [&str; 10] = [
    "main",
    "_start",
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "runtime.goexit",
    "runtime.main",
    "main.main",
];

/// A function's part in the samples. Time in the kernel counts for the function that called it.
#[derive(Clone, Copy, Default)]
struct Heat {
    frame: FrameId,
    /// The thread that was last sampled in its commonest stack, and that stack's samples.
    witness: (u64, Tid),
    own: f64,
    total: f64,
    /// Like `total`, but a sample counts for less the further below the function it was taken.
    nearness: f64,
    last_counted: Option<StackId>,
}

pub(super) fn choose(finder: &Arc<Finder>, recording: &Recording, method: ProbeMethod) -> Lineup {
    let (heats, processes) = measure(recording);
    let mut lineup = Lineup::new(Image::of_processes(finder, &processes), false);
    for Heat { frame, witness: (_, witness), .. } in rank(recording, heats, Limits::of(method).candidates) {
        if !add(finder, &mut lineup, recording, frame, witness)
            && let Symbol::Named(name) = recording.symbols[frame]
        {
            let module = &recording.modules[recording.frames[frame].module];
            let reason = match module.kind {
                ModuleKind::File { .. } if module.path.starts_with('/') => {
                    "its file is no longer mapped, or cannot be opened"
                }
                _ => "its code is in no file, and only a file can be probed",
            };
            lineup.add_skipped(recording.text(name.name), module.name(), reason);
        }
    }
    for id in lineup.active().into_iter().filter(|id| !lineup.functions[*id].can_return()).collect::<Vec<_>>()
    {
        lineup.skip(id, "it never returns".to_owned());
    }
    lineup
}

/// The functions with their shares of the samples, and the busiest processes.
fn measure(recording: &Recording) -> (Vec<Heat>, Vec<Pid>) {
    let is_on_cpu =
        recording.events.map(|event| ![BLOCKED_EVENT, PREEMPTED_EVENT].contains(&event.name.as_str()));
    let (mut stacks, mut processes) =
        (recording.stacks.map(|_| (0u64, Tid::default())), FxHashMap::<Pid, u64>::default());
    for pass in &recording.passes {
        pass.for_each_sample(|sample| {
            let pid = recording.threads[sample.thread].pid;
            if is_on_cpu[sample.event] && pid != Pid(std::process::id()) {
                stacks[sample.stack] = (stacks[sample.stack].0 + 1, recording.threads[sample.thread].tid);
                *processes.entry(pid).or_default() += 1;
            }
        });
    }
    let all = stacks.values().iter().map(|(samples, _)| samples).sum::<u64>() as f64;
    let mut heats: FxHashMap<(ModuleId, Symbol), Heat> = FxHashMap::default();
    for (stack, &witness) in stacks.iter().filter(|(_, (samples, _))| *samples > 0) {
        let share = witness.0 as f64 / all;
        let in_user_mode = recording
            .frames_of(stack)
            .filter(|frame| !recording.modules[recording.frames[*frame].module].is_kernel());
        for (distance, frame) in in_user_mode.enumerate() {
            let heat = heats
                .entry((recording.frames[frame].module, recording.symbols[frame]))
                .or_insert(Heat { frame, ..Heat::default() });
            if heat.last_counted.replace(stack) != Some(stack) {
                heat.own += if distance == 0 { share } else { 0.0 };
                heat.total += share;
                heat.witness = heat.witness.max(witness);
                heat.nearness += share / (distance + 1) as f64;
            }
        }
    }
    let mut processes: Vec<(Pid, u64)> = processes.into_iter().collect();
    processes.sort_unstable_by_key(|(pid, samples)| (Reverse(*samples), *pid));
    (heats.into_values().collect(), processes.into_iter().take(MOST_PROCESSES).map(|(pid, _)| pid).collect())
}

/// Each function that is worth tracing, most wanted first. The hottest are often called too
/// often, so half of the places are kept for callers.
fn rank(recording: &Recording, mut heats: Vec<Heat>, places: usize) -> Vec<Heat> {
    heats.retain(|heat| match recording.symbols[heat.frame] {
        Symbol::Named(name) => {
            !ROOTS.contains(&recording.text(name.name)) && !recording.text(name.name).ends_with("@plt")
        }
        Symbol::Unnamed { start, .. } => start.is_some(),
    });
    heats.sort_by(|a, b| b.own.total_cmp(&a.own).then(a.frame.cmp(&b.frame)));
    let mut rest = heats.split_off(heats.partition_point(|heat| heat.own >= HOT_SHARE).min(places / 2));
    rest.retain(|heat| heat.total >= CALLER_SHARE || heat.own >= HOT_SHARE);
    rest.sort_by(|a, b| b.nearness.total_cmp(&a.nearness));
    heats.iter().chain(&rest).take(places).copied().collect()
}

/// Adds the function that holds `frame`. Returns whether its code is still there.
fn add(finder: &Finder, lineup: &mut Lineup, recording: &Recording, frame: FrameId, witness: Tid) -> bool {
    let frame = recording.frames[frame];
    let Module { path, build_id, .. } = &recording.modules[frame.module];
    let found = lineup
        .images
        .iter()
        .position(|image| image.path == *path && image.binary.build_id() == build_id.as_ref());
    let found =
        found.and_then(|index| Some((index, function_at(&lineup.images[index], FileOffset(frame.offset))?)));
    found
        .map(|(index, (start, name))| lineup.add(finder.host(), index, start, &name, Some(witness)))
        .is_some()
}

/// The start and the linker's name of the function that the code at `offset` is a part of.
fn function_at(image: &Image, offset: FileOffset) -> Option<(ElfAddress, String)> {
    let binary = &image.binary;
    let mut start = binary.function_around(binary.address_of(offset)?).ok()?.start;
    let Ok(name) = binary.name(Some(start)) else {
        return Some((start, format!("{}+{:#x}", image.name(), start.0)));
    };
    let Some(whole) = whole_of(&name) else { return Some((start, name.into_owned())) };
    binary.for_each_function(|function| start = if function.name == whole { function.start } else { start });
    Some((start, whole.to_owned()))
}
