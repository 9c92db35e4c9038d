//! Symbols for the frames of one segment after another.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::Binary;
use stallscope_recording::{Append, Frame, FrameId, ModuleId, Note, Owners};
use stallscope_types::ElfAddress;

use super::batch::Batch;
use super::lines::LineRequest;
use crate::interner::Interned;
use crate::name_source::NameSource;

/// Names the frames of the modules that it has been told about.
#[derive(Default)]
pub struct Namer {
    pub(super) sources: FxHashMap<ModuleId, NameSource>,
    /// Those of the modules that it has forgotten.
    earlier_warnings: BTreeSet<String>,
}

impl Namer {
    /// Adds new entries of the tables to `out`, and then their symbols. Returns what to ask for their lines.
    pub fn append(&mut self, interned: Interned, out: &mut impl Append) -> Vec<LineRequest> {
        let Interned { tables, sources, names, closed, .. } = interned;
        let owner = |(module, source): &(ModuleId, NameSource)| match source {
            NameSource::File(binary) => Some((*module, binary.owner()?)),
            _ => None,
        };
        let owners = Owners(sources.iter().filter_map(owner).collect());
        self.sources.extend(sources);
        let mut symbols = Batch::default();
        for (id, frame) in tables.frames.iter() {
            match self.sources.get(&frame.module).and_then(|source| source.symbol(frame.offset)) {
                Some(Ok(symbol)) => symbols.name(id, &symbol),
                Some(Err((miss, start))) => symbols.names.unnamed(id, &miss, start),
                None => {}
            }
        }
        let requests = self.line_requests(tables.frames.iter());
        out.append(tables);
        out.append(owners);
        out.append(symbols.take());
        out.append(names);
        closed.into_iter().for_each(|module| self.forget(module));
        requests
    }

    /// Lets go of a module's file.
    fn forget(&mut self, module: ModuleId) {
        let source = self.sources.remove(&module);
        self.earlier_warnings.extend(source.iter().flat_map(NameSource::warnings).map(str::to_owned));
    }

    /// Forgets the modules and their [warnings](Self::warnings), which it returns.
    pub fn end_segment(&mut self) -> Vec<Note> {
        std::mem::take(self).warnings()
    }

    /// The file of a module, if it is one.
    pub fn binary(&self, module: ModuleId) -> Option<&Arc<Binary>> {
        if let NameSource::File(binary) = self.sources.get(&module)? { Some(binary) } else { None }
    }

    /// The file that may have DWARF for `frame`, and the address to ask it about.
    pub fn place(&self, frame: Frame) -> Option<(&Arc<Binary>, ElfAddress)> {
        self.sources.get(&frame.module)?.place(frame.offset)
    }

    /// What to ask for the lines of those of `frames` that can have any.
    pub(super) fn line_requests<'a>(
        &self,
        frames: impl Iterator<Item = (FrameId, &'a Frame)>,
    ) -> Vec<LineRequest> {
        let request = |(id, frame): (FrameId, &Frame)| {
            let (binary, address) = self.place(*frame)?;
            Some(LineRequest { frame: id, module: frame.module, binary: Arc::clone(binary), address })
        };
        frames.filter_map(request).collect()
    }

    /// Takes the pages of its files out of this process's memory. They are read again if they are needed.
    pub fn release_pages(&self) {
        self.sources
            .keys()
            .filter_map(|module| self.binary(*module))
            .for_each(|binary| binary.release_pages());
    }

    /// What the user should know about the files that names came from.
    pub fn warnings(&self) -> Vec<Note> {
        let mut warnings = self.earlier_warnings.clone();
        warnings.extend(self.sources.values().flat_map(NameSource::warnings).map(str::to_owned));
        warnings.into_iter().map(Note::Warning).collect()
    }
}
