//! Adding to a finished recording what its recorder could not find.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::find::{Finder, RecordedFile};
use stallscope_binaries::jit::JitSymbols;
use stallscope_binaries::kernel::{Kernel, RecordedKernel};
use stallscope_recording::{
    FrameId, MachineInfo, Module, ModuleId, ModuleKind, Note, Payload, Recording, Symbol,
};
use stallscope_types::{Address, FileOffset, Miss, MissReason, Segment, Timestamp};

use super::batch::Batch;
use super::lines::all_lines;
use super::namer::Namer;
use crate::name_source::NameSource;

/// How much to find out about each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The function whose machine code it is in.
    Functions,
    /// Its lines and inlined functions too.
    Lines,
}

/// Names the unnamed among `frames`, which were recorded on `machine`. A name is never taken away.
pub fn refine(
    recording: &mut Recording,
    frames: &[FrameId],
    machine: &MachineInfo,
    finder: &Arc<Finder>,
    depth: Depth,
) {
    let is_unnamed = |frame: FrameId| matches!(recording.symbols[frame], Symbol::Unnamed { .. });
    let is_partial = recording
        .modules
        .map(|module| recording.notes.iter().any(|note| is_about_lines_of(note, &module.path)));
    let lacks_lines = |frame: FrameId| {
        depth == Depth::Lines
            && (recording.lines[frame].is_empty() || is_partial[recording.frames[frame].module])
    };
    let mut wanting: FxHashMap<ModuleId, Vec<FrameId>> = FxHashMap::default();
    for &frame in frames.iter().filter(|frame| is_unnamed(**frame) || lacks_lines(**frame)) {
        wanting.entry(recording.frames[frame].module).or_default().push(frame);
    }
    // Modules of the kernel are named from the symbols that fit its image.
    let image = frames
        .iter()
        .map(|frame| &recording.modules[recording.frames[*frame].module])
        .find(|module| matches!(module.kind, ModuleKind::Kernel { .. }));
    let mut kernel = None;
    let (mut namer, mut batch) = (Namer::default(), Batch::default());
    for (&id, frames) in &wanting {
        let module = &recording.modules[id];
        let unnamed = frames.iter().copied().filter(|frame| is_unnamed(*frame));
        let worth_seeking = unnamed.clone().next().is_some() || finder.places().vmlinux.is_some();
        let mut kernel = || Arc::clone(kernel.get_or_insert_with(|| find_kernel(finder, image, machine)));
        let source = match &module.kind {
            ModuleKind::File { segments, mapped_from } => {
                recorded_file(finder, module, segments, *mapped_from)
            }
            ModuleKind::Kernel { .. } if worth_seeking => NameSource::KernelImage(kernel()),
            ModuleKind::KernelModule if worth_seeking => {
                NameSource::KernelModule(kernel(), module.path.trim_matches(['[', ']']).to_owned())
            }
            ModuleKind::Jit { pid } => {
                let mut symbols = JitSymbols::recorded(finder, *pid, None);
                symbols.add_dump(finder, Path::new(&format!("jit-{pid}.dump")), false);
                symbols.refresh(Timestamp::MAX);
                for frame in unnamed {
                    if let Some((_, name)) =
                        symbols.find(Address(recording.frames[frame].offset), Timestamp::MAX)
                    {
                        let function = batch.names.function(name, "");
                        batch.names.named(frame, function);
                    }
                }
                continue;
            }
            _ => continue,
        };
        unnamed.for_each(|frame| rename(recording, frame, &source, &mut batch));
        namer.sources.insert(id, source);
    }
    let without_lines = wanting.values().flatten().filter(|frame| lacks_lines(**frame));
    let requests = namer.line_requests(without_lines.map(|frame| (*frame, &recording.frames[*frame])));
    recording.add_names(&batch.take());
    all_lines(requests, |module, names, notes| {
        if !names.is_empty() {
            let path = &recording.modules[module].path;
            recording.notes.retain(|note| !is_about_lines_of(note, path));
        }
        recording.add_names(&names);
        notes.into_iter().for_each(|note| recording.add_note(note));
    });
    namer.warnings().into_iter().for_each(|note| recording.add_note(note));
}

pub(super) fn recorded_file(
    finder: &Arc<Finder>,
    module: &Module,
    segments: &[Segment],
    mapped_from: FileOffset,
) -> NameSource {
    let (path, build_id) = (Path::new(&module.path), module.build_id.as_ref());
    NameSource::File(Arc::new(finder.recorded(RecordedFile {
        path,
        build_id,
        inode: None,
        segments,
        mapped_from,
    })))
}

fn is_about_lines_of(note: &Note, path: &str) -> bool {
    matches!(note, Note::PartialLines { module, .. } if module == path)
}

fn find_kernel(finder: &Arc<Finder>, image: Option<&Module>, machine: &MachineInfo) -> Arc<Kernel> {
    let text = image.and_then(|module| match &module.kind {
        ModuleKind::Kernel { text } => text.as_ref(),
        _ => None,
    });
    let build_id = image.and_then(|module| module.build_id.as_ref());
    let (release, hostname) = (machine.kernel_release.as_deref(), machine.hostname.as_deref());
    Arc::new(Kernel::recorded(finder, RecordedKernel { text, build_id, release, hostname }))
}

fn rename(recording: &Recording, frame: FrameId, source: &NameSource, batch: &mut Batch) {
    let Symbol::Unnamed { miss: earlier, start: earlier_start } = recording.symbols[frame] else { return };
    match source.symbol(recording.frames[frame].offset) {
        Some(Ok(symbol)) => batch.name(frame, &symbol),
        Some(Err((miss, start))) => {
            batch.names.unnamed(frame, &combine(recording.miss(earlier), &miss), start.or(earlier_start))
        }
        None => {}
    }
}

/// That a file is not on this machine either says less than what the recorder found.
fn combine(earlier: &Miss, now: &Miss) -> Miss {
    use MissReason::{FileMissing, FileUnverified, KernelSymbolsMissing};
    let says_less = matches!(now.reason, FileMissing | FileUnverified | KernelSymbolsMissing);
    let new_places = now.searched.iter().filter(|attempt| !earlier.searched.contains(attempt));
    Miss {
        reason: if says_less { earlier.reason } else { now.reason },
        searched: earlier.searched.iter().chain(new_places).cloned().collect(),
    }
}
