//! Lines and inlined functions for frames.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_binaries::{Binary, FunctionSymbol, Lines};
use stallscope_recording::{Declaration, FrameId, Location, ModuleId, Names, Note};
use stallscope_types::ElfAddress;

use super::Batch;

/// A frame whose lines are wanted.
pub(crate) struct LineRequest {
    pub(crate) frame: FrameId,
    pub(crate) module: ModuleId,
    pub(crate) binary: Arc<Binary>,
    pub(crate) address: ElfAddress,
}

/// Keeps the DWARF of each module that it has been asked about.
#[derive(Default)]
pub(crate) struct LineReader {
    open: FxHashMap<ModuleId, Option<Lines>>,
    warned: FxHashSet<ModuleId>,
    batch: Batch,
}

impl LineReader {
    pub(super) fn lines_of(&mut self, module: ModuleId, binary: &Arc<Binary>) -> Option<&Lines> {
        self.open.entry(module).or_insert_with(|| Lines::open(Arc::clone(binary))).as_ref()
    }

    pub(crate) fn read(&mut self, request: &LineRequest) {
        let Some(lines) = self.lines_of(request.module, &request.binary) else { return };
        let mut levels = lines.at(request.address);
        if levels.is_empty() || request.binary.changed() {
            return;
        }
        // Folded code has the DWARF of one of its functions, and must have that one's name or no inlined frames.
        if let Some(symbol) =
            request.binary.function(Some(request.address)).ok().filter(FunctionSymbol::is_folded)
        {
            match levels.last().and_then(|outermost| symbol.described_as(outermost)) {
                Some(symbol) => self.batch.name(request.frame, &symbol),
                None => _ = levels.drain(..levels.len() - 1),
            }
        }
        let (mut locations, mut declarations) = (Vec::new(), Vec::new());
        for (depth, level) in levels.iter().enumerate() {
            let is_inlined = depth + 1 < levels.len();
            locations.push(Location {
                inlined: is_inlined
                    .then(|| self.batch.function(level.function.as_deref().unwrap_or_default())),
                file: self.batch.names.text(level.file.as_deref().unwrap_or_default()),
                line: level.line.unwrap_or(0),
            });
            let declared = &level.declaration;
            declarations.push(Declaration {
                file: self.batch.names.text(declared.file.as_deref().unwrap_or_default()),
                line: declared.line.unwrap_or(0),
                entry: declared.entry.filter(|_| declared.line.is_none()),
            });
        }
        self.batch.names.lines(request.frame, locations);
        self.batch.names.declared(request.frame, declarations);
    }

    /// Removes what has been read, with the warnings that arose.
    pub(crate) fn take(&mut self) -> (Names, Vec<Note>) {
        let shortfalls =
            self.open.iter().filter_map(|(module, lines)| Some((*module, lines.as_ref()?.shortfall()?)));
        let notes = shortfalls.filter(|(module, _)| self.warned.insert(*module)).map(|(_, (path, cause))| {
            Note::PartialLines { module: path.to_string_lossy().into_owned(), cause: cause.to_owned() }
        });
        (self.batch.take(), notes.collect())
    }
}

/// Answers every request, one module at a time so that only one module's DWARF is in memory.
pub(crate) fn all_lines(mut requests: Vec<LineRequest>, mut deliver: impl FnMut(ModuleId, Names, Vec<Note>)) {
    requests.sort_by_key(|request| request.module);
    for module in requests.chunk_by(|a, b| a.module == b.module) {
        let mut reader = LineReader::default();
        module.iter().for_each(|request| reader.read(request));
        let (names, notes) = reader.take();
        deliver(module[0].module, names, notes);
    }
}
