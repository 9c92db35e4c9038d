//! Frames in code that processes generated.

use stallscope_binaries::jit::{JitSymbols, runtime_of};
use stallscope_binaries::unwind::{Rule, Trampoline};
use stallscope_recording::{FrameId, Module, ModuleId, ModuleKind, NamesBuilder, Table};
use stallscope_types::{Address, Arch, Pid, Runtime, Timestamp};

use super::files::{Files, MappedFile};
use super::frames::{Frames, Site};
use super::tasks::{Mapping, Process};
use super::world::World;
use crate::naming::Source;

stallscope_recording::id! {
    /// Refers to the generated code of one process.
    pub(super) JitKey
}

struct GeneratedCode {
    module: ModuleId,
    symbols: JitSymbols,
    runtime: Option<Runtime>,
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
        (frames, files): (&'a mut Frames, &Files),
        (pid, process): (Pid, &mut Process),
        address: Address,
        time: Timestamp,
    ) -> &'a mut Site {
        let key = process.jit.unwrap_or_else(|| {
            let runtime = runtime(world, files, process, time);
            let (symbols, pid) = world.jit(pid);
            let module = Module { kind: ModuleKind::Jit { pid }, path: "[jit]".to_owned(), build_id: None };
            let module = frames.add_module(module, Source::Pipeline);
            frames.tables.runtimes.extend(runtime.map(|runtime| (module, runtime)));
            self.processes.push(GeneratedCode {
                module,
                runtime,
                symbols,
                has_dump: false,
                read_for: None,
                unnamed: Vec::new(),
            })
        });
        let code = &mut self.processes[*process.jit.insert(key)];
        if let Some(path) = process.jit_dump.as_deref().filter(|_| !code.has_dump) {
            world.add_jit_dump(&mut code.symbols, path);
            (code.has_dump, code.read_for) = (true, None);
        }
        if code.read_for.replace(self.batch) != Some(self.batch) {
            code.symbols.refresh(self.batch);
        }
        let found = code.symbols.find(address, time);
        let function = found.map_or(0, |(index, _)| index as u32 + 1);
        let site = frames.generated_site(code.module, address.0, function, |frame, names| match found {
            Some((_, name)) => name_frame(names, frame, name),
            None => {
                names.unnamed(frame, &code.symbols.miss(), None);
                code.unnamed.push((frame, address, time));
            }
        });
        site.rule.get_or_insert_with(|| {
            let arch = world.machine().map_or(Arch::Other, Arch::from_machine);
            let published = found.and_then(|(function, _)| code.symbols.rule(arch, function, address));
            let known =
                || (code.runtime == Some(Runtime::Python)).then(|| trampoline(world, arch, pid, address))?;
            published.or_else(known).unwrap_or(Rule::TRY_FRAME_POINTER)
        });
        site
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

fn runtime(world: &mut impl World, files: &Files, process: &Process, time: Timestamp) -> Option<Runtime> {
    let program = process.program.as_ref().and_then(Mapping::file);
    let is_library = |file: &&MappedFile| program.is_none_or(|program| !std::ptr::eq(program, *file));
    let libraries = process.mappings.values().filter_map(Mapping::file).filter(is_library);
    let program = program.map(|file| (file.mapped_path(), &**files.binary(world, file, time)));
    runtime_of(program, libraries.map(MappedFile::mapped_path))
}

/// The rule at `address` if that is in one of CPython's trampolines. None crosses a page.
fn trampoline(world: &mut impl World, arch: Arch, pid: Pid, address: Address) -> Option<Rule> {
    const PAGE: usize = 4096;
    let in_page = address.0 as usize % PAGE;
    let (before, after) = (in_page.min(Trampoline::LONGEST), (PAGE - in_page).min(Trampoline::LONGEST));
    let mut code = vec![0; before + after];
    world.read_code(pid, Address(address.0 - before as u64), &mut code)?;
    Trampoline::rule(arch, &code, before)
}

pub(super) fn name_frame(names: &mut NamesBuilder, frame: FrameId, name: &str) {
    let function = names.function(name, "");
    names.named(frame, function);
}
