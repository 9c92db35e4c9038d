//! Keeping the machine code of hot functions.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::find::Finder;
use stallscope_binaries::{Binary, demangle};
use stallscope_disasm::disassemble;
use stallscope_recording::{Code, Entry, Frame, FrameId, MachineCode, ModuleKind, Recording};
use stallscope_types::ElfAddress;

use super::lines::{CodeRequest, LineReader};
use super::namer::Namer;
use super::refine::recorded_file;

/// A function is hot once it has one in so many of the samples so far, and at least a few.
const HOT_PART: u64 = 200;
const MIN_SAMPLES: u64 = 3;
const LARGEST_FUNCTION: u64 = 256 << 10;
const MAX_BYTES: u64 = 2 << 20;

/// Counts the samples in each function, and picks each once.
#[derive(Default)]
pub struct HotFunctions {
    /// `None` once it has been picked.
    samples: FxHashMap<Entry, Option<u64>>,
    total: u64,
    bytes: u64,
}

impl HotFunctions {
    /// Takes in more samples, by their innermost frames, and returns the functions that have become hot.
    pub fn add(&mut self, namer: &Namer, samples: &FxHashMap<Frame, u64>) -> (Code, Vec<CodeRequest>) {
        self.total += samples.values().sum::<u64>();
        self.pick(namer, samples, MIN_SAMPLES.max(self.total / HOT_PART))
    }

    fn pick(
        &mut self,
        namer: &Namer,
        samples: &FxHashMap<Frame, u64>,
        least: u64,
    ) -> (Code, Vec<CodeRequest>) {
        let (mut code, mut requests) = (Code::default(), Vec::new());
        for (frame, count) in samples {
            let Some((binary, address)) = namer.place(*frame) else {
                continue;
            };
            let Ok(bounds) = binary.function_around(address) else { continue };
            let (entry, size) = (
                (frame.module, frame.offset.wrapping_sub(address.0.wrapping_sub(bounds.start.0))),
                bounds.end.0.wrapping_sub(bounds.start.0),
            );
            let sum = self.samples.entry(entry).or_insert(Some(0));
            *sum = sum.map(|sum| sum + count);
            if sum.take_if(|sum| *sum >= least).is_none()
                || size > LARGEST_FUNCTION.min(MAX_BYTES - self.bytes)
            {
                continue;
            }
            let Some((arch, bytes)) = binary.bytes(bounds.clone()) else { continue };
            let instructions = disassemble(arch, bounds.start, &bytes);
            let mut targets: Vec<ElfAddress> = instructions
                .iter()
                .filter_map(|it| it.target)
                .filter(|target| !bounds.contains(target))
                .collect();
            targets.sort_unstable();
            targets.dedup();
            let targets =
                targets.into_iter().filter_map(|target| Some((target, name(binary, target)?))).collect();
            self.bytes += size;
            code.functions.push((entry, MachineCode { arch, address: bounds.start, bytes, targets }));
            requests.push(CodeRequest {
                entry,
                binary: Arc::clone(binary),
                start: bounds.start,
                instructions: instructions.iter().map(|it| it.address).collect(),
            });
        }
        (code, requests)
    }
}

fn name(binary: &Binary, address: ElfAddress) -> Option<String> {
    if let Ok(function) = binary.name(Some(address)) {
        return Some(demangle(&function).name);
    }
    let (bounds, variable) = binary.variable(address)?;
    let offset =
        Some(address.0 - bounds.start.0).filter(|offset| *offset > 0).map(|offset| format!("+{offset:#x}"));
    Some(demangle(&variable).name + &offset.unwrap_or_default())
}

/// Adds the code of the functions around `frames` to a finished recording, where it lacks that or its lines.
pub fn add_code(recording: &mut Recording, frames: &[FrameId], finder: &Arc<Finder>) {
    let is_whole = |frame: &Frame| {
        recording.code_around(*frame).is_some_and(|(entry, _)| recording.code_lines.contains_key(&entry))
    };
    let wanted: FxHashMap<Frame, u64> = frames
        .iter()
        .map(|id| recording.frames[*id])
        .filter(|frame| !is_whole(frame))
        .map(|frame| (frame, 1))
        .collect();
    let mut namer = Namer::default();
    for id in wanted.keys().map(|frame| frame.module) {
        if let (module, ModuleKind::File { segments, mapped_from }) =
            (&recording.modules[id], &recording.modules[id].kind)
        {
            namer.sources.entry(id).or_insert_with(|| recorded_file(finder, module, segments, *mapped_from));
        }
    }
    let ((mut code, requests), mut reader) =
        (HotFunctions::default().pick(&namer, &wanted, 1), LineReader::default());
    code.lines.extend(requests.iter().filter_map(|request| reader.read_code(request)));
    recording.add_code(code);
}
