//! Frames in code that processes generated.

use stallscope_binaries::jit::JitSymbols;
use stallscope_recording::{FrameId, Module, ModuleId, ModuleKind, NamesBuilder, Table};
use stallscope_types::{Address, Pid, Timestamp};

use super::frames::{Frames, Site};
use super::tasks::Process;
use super::world::World;
use crate::naming::Source;

stallscope_recording::id! {
    /// Refers to the generated code of one process.
    pub(super) JitKey
}

struct GeneratedCode {
    module: ModuleId,
    symbols: JitSymbols,
    has_dump: bool,
    /// The batch of records for which its files were last read.
    read_for: Option<Timestamp>,
    /// Frames that had no name when they were first seen. Runtimes may write theirs late.
    unnamed: Vec<(FrameId, Address, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Jits {
    processes: Table<JitKey, GeneratedCode>,
    /// When the current batch of records left the rings.
    pub(super) batch: Timestamp,
}

impl Jits {
    pub(super) fn site<'a>(
        &mut self,
        world: &mut impl World,
        frames: &'a mut Frames,
        (pid, process): (Pid, &mut Process),
        address: Address,
        time: Timestamp,
    ) -> &'a mut Site {
        let key = *process.jit.get_or_insert_with(|| {
            let (symbols, pid) = world.jit(pid);
            let module = Module { kind: ModuleKind::Jit { pid }, path: "[jit]".to_owned(), build_id: None };
            let module = frames.add_module(module, Source::Pipeline);
            self.processes.push(GeneratedCode {
                module,
                symbols,
                has_dump: false,
                read_for: None,
                unnamed: Vec::new(),
            })
        });
        let code = &mut self.processes[key];
        if let Some(path) = process.jit_dump.as_deref().filter(|_| !code.has_dump) {
            world.add_jit_dump(&mut code.symbols, path);
            (code.has_dump, code.read_for) = (true, None);
        }
        if code.read_for.replace(self.batch) != Some(self.batch) {
            code.symbols.refresh(self.batch);
        }
        let found = code.symbols.find(address, time);
        let function = found.map_or(0, |(index, _)| index as u32 + 1);
        frames.generated_site(code.module, address.0, function, |frame, names| match found {
            Some((_, name)) => name_frame(names, frame, name),
            None => {
                names.unnamed(frame, &code.symbols.miss(), None);
                code.unnamed.push((frame, address, time));
            }
        })
    }

    /// Reads the files a last time, for the frames that still have no name.
    pub(super) fn finish(&mut self, names: &mut NamesBuilder) {
        for code in self.processes.values_mut().iter_mut().filter(|code| !code.unnamed.is_empty()) {
            code.symbols.refresh(self.batch);
            let miss = code.symbols.miss();
            for (frame, address, time) in code.unnamed.drain(..) {
                match code.symbols.find(address, time) {
                    Some((_, name)) => name_frame(names, frame, name),
                    None => names.unnamed(frame, &miss, None),
                }
            }
        }
    }
}

pub(super) fn name_frame(names: &mut NamesBuilder, frame: FrameId, name: &str) {
    let function = names.function(name, "");
    names.named(frame, function);
}
