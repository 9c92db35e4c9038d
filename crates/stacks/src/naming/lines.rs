//! Lines and inlined functions for frames.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::{Binary, FunctionSymbol, Lines};
use stallscope_recording::{CodeLines, Declaration, Entry, FrameId, Location, ModuleId, Names, Note};
use stallscope_types::ElfAddress;

use super::batch::Batch;

/// A frame whose lines are wanted.
pub struct LineRequest {
    /// The frame.
    pub frame: FrameId,
    pub(super) module: ModuleId,
    pub(super) binary: Arc<Binary>,
    pub(super) address: ElfAddress,
}

/// A function whose lines are wanted.
pub struct CodeRequest {
    pub(super) entry: Entry,
    pub(super) binary: Arc<Binary>,
    pub(super) start: ElfAddress,
    pub(super) instructions: Vec<ElfAddress>,
}

struct OpenFile {
    binary: Arc<Binary>,
    lines: Option<Lines>,
    has_warned: bool,
}

/// Keeps the DWARF of each file that it has been asked about, from one segment to the next.
#[derive(Default)]
pub struct LineReader {
    /// By the address of the binary, which the entry keeps from being used again.
    open: FxHashMap<usize, OpenFile>,
    batch: Batch,
}

impl LineReader {
    fn lines_of(&mut self, binary: &Arc<Binary>) -> Option<&Lines> {
        let open = || OpenFile {
            binary: Arc::clone(binary),
            lines: Lines::open(Arc::clone(binary)),
            has_warned: false,
        };
        self.open.entry(Arc::as_ptr(binary).addr()).or_insert_with(open).lines.as_ref()
    }

    /// Reads the lines of one frame, for the next [`take`](Self::take).
    pub fn read(&mut self, request: &LineRequest) {
        let Some(lines) = self.lines_of(&request.binary) else { return };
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
    pub fn take(&mut self) -> (Names, Vec<Note>) {
        let warning = |file: &mut OpenFile| {
            let (path, cause) = file.lines.as_ref()?.shortfall()?;
            let note = || Note::PartialLines {
                module: path.to_string_lossy().into_owned(),
                cause: cause.to_owned(),
            };
            (!std::mem::replace(&mut file.has_warned, true)).then(note)
        };
        (self.batch.take(), self.open.values_mut().filter_map(warning).collect())
    }

    /// Takes the pages of its files out of this process's memory. They are read again if they are needed.
    pub fn release_pages(&self) {
        self.open.values().for_each(|file| file.binary.release_pages());
    }

    /// The lines of a function, if its file has any.
    pub fn read_code(&mut self, request: &CodeRequest) -> Option<(Entry, CodeLines)> {
        let (lines, mut found) = (self.lines_of(&request.binary)?, CodeLines::default());
        for address in &request.instructions {
            let mut index_of = |file: String| {
                let index = found.files.iter().position(|known| *known == file).unwrap_or(found.files.len());
                found.files.resize(found.files.len().max(index + 1), file);
                index as u32
            };
            let places: Vec<_> = lines
                .at(*address)
                .into_iter()
                .filter_map(|level| Some((index_of(level.file?), level.line.unwrap_or(0))))
                .collect();
            if found.rows.last().is_none_or(|(_, last)| *last != places) {
                found.rows.push(((address.0 - request.start.0) as u32, places));
            }
        }
        (!request.binary.changed()).then_some((request.entry, found))
    }
}

/// Answers every request, one module at a time so that only one module's DWARF is in memory.
pub fn all_lines(mut requests: Vec<LineRequest>, mut deliver: impl FnMut(ModuleId, Names, Vec<Note>)) {
    requests.sort_by_key(|request| request.module);
    for module in requests.chunk_by(|a, b| a.module == b.module) {
        let mut reader = LineReader::default();
        module.iter().for_each(|request| reader.read(request));
        let (names, notes) = reader.take();
        deliver(module[0].module, names, notes);
    }
}
