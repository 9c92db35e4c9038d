//! Making a [`Binary`] from what a search finds, or from why it found nothing.

use std::cell::Cell;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use crate::Binary;
use crate::elf::{Elf, ElfError};
use crate::find::{Finder, LiveFile, RecordedFile, Root, Search, VDSO};

impl Finder {
    /// Opens a file that a recording names.
    pub fn recorded(self: &Arc<Self>, file: RecordedFile<'_>) -> Binary {
        let (root, search) = (self.sysroot().unwrap_or_default(), self.search_recorded(file));
        Binary::new(file.path, file.build_id.cloned(), search, root, self)
            .laid_out(file.segments, file.mapped_from)
    }

    /// Opens the file behind a mapping. Call it as soon as the mapping is seen.
    pub fn live(self: &Arc<Self>, file: LiveFile<'_>) -> Binary {
        self.live_with(file, |_| {})
    }

    /// Like [`live`](Self::live), and also returns the open file that was read. `None` if there is no file.
    pub fn live_and_open(self: &Arc<Self>, file: LiveFile<'_>) -> Option<(Binary, File)> {
        let kept = Cell::new(None);
        let binary = self.live_with(file, |opened| kept.set(opened.try_clone().ok()));
        kept.take().filter(|_| binary.is_found() && !binary.program.from_memory).map(|kept| (binary, kept))
    }

    fn live_with(self: &Arc<Self>, file: LiveFile<'_>, keep: impl Fn(&File)) -> Binary {
        let (search, root) = self.search_live(file, keep);
        Binary::new(file.path, None, search, root, self).laid_out(&[], file.offset)
    }

    /// Opens a program or a library that is about to be run.
    pub fn upcoming(self: &Arc<Self>, path: &Path) -> Option<(Binary, File)> {
        let (file, mut search) = (Root::default().open(path).ok()?, Search::default());
        search.try_with(&path.to_string_lossy(), || {
            Ok(Elf::open(file.try_clone().map_err(ElfError::Io)?, path.to_owned())?)
        });
        search.found.is_some().then(|| (Binary::new(path, None, search, Root::default(), self), file))
    }

    /// The vDSO of this machine's 64-bit processes, which is the same in all of them.
    pub fn vdso(self: &Arc<Self>) -> Binary {
        let mut search = Search::default();
        search.try_with("this machine's vDSO", || self.own_vdso());
        Binary::new(Path::new(VDSO), None, search, Root::default(), self)
    }
}
