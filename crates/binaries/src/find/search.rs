//! A search for one file, with a record of every place that was tried.

use std::io;
use std::path::Path;

use stallscope_types::{Attempt, BuildId, FileOffset, MissReason};

use super::Root;
use crate::elf::{Elf, ElfError};

/// Why a candidate file was rejected.
pub(crate) struct Rejection {
    pub(crate) reason: Option<MissReason>,
    pub(crate) outcome: String,
}

impl Rejection {
    pub(crate) fn new(reason: MissReason, outcome: impl Into<String>) -> Self {
        Self { reason: Some(reason), outcome: outcome.into() }
    }

    /// The file is the right build, but lacks what is wanted from it.
    pub(crate) fn lacking(outcome: &str) -> Self {
        Self { reason: None, outcome: outcome.to_owned() }
    }
}

impl From<ElfError> for Rejection {
    fn from(error: ElfError) -> Self {
        match error {
            ElfError::Io(error) => Self::lacking(&describe(&error)),
            damage => Self::new(MissReason::FileDamaged, damage.to_string()),
        }
    }
}

pub(crate) fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => "not found".to_owned(),
        io::ErrorKind::PermissionDenied if error.raw_os_error().is_some() => "permission denied".to_owned(),
        _ => error.to_string(),
    }
}

pub(crate) fn same_build(elf: &Elf, wanted: &BuildId) -> Result<(), Rejection> {
    match &elf.build_id {
        Some(id) if id.matches(wanted) => Ok(()),
        Some(id) => Err(Rejection::new(MissReason::BuildIdMismatch, format!("another build ({id})"))),
        None => Err(Rejection::new(MissReason::BuildIdMismatch, "another build (it has no build id)")),
    }
}

#[derive(Default)]
pub(crate) struct Search {
    pub(crate) found: Option<Elf>,
    pub(crate) attempts: Vec<Attempt>,
    /// The reason for which the first file that existed was rejected.
    pub(crate) rejection: Option<MissReason>,
    pub(crate) warning: Option<String>,
    /// Whether the file was rebuilt from a process's memory, and so has no symbol table.
    pub(crate) from_memory: bool,
    /// Where the mapping of its code began, which chooses the member of an archive.
    pub(crate) mapped_from: FileOffset,
}

impl Search {
    /// Tries `path`, unless the file has been found already.
    pub(crate) fn try_path(
        &mut self,
        root: &Root,
        path: &Path,
        check: impl FnOnce(&Elf) -> Result<(), Rejection>,
    ) {
        let (place, offset) = (root.show(path), self.mapped_from);
        self.try_with(&place.to_string_lossy(), || {
            let elf = Elf::open_mapped(root.open(path).map_err(ElfError::Io)?, path.to_owned(), offset)?;
            check(&elf).map(|()| elf)
        });
    }

    pub(crate) fn try_with(&mut self, place: &str, open: impl FnOnce() -> Result<Elf, Rejection>) {
        if self.found.is_some() || self.attempts.iter().any(|attempt| attempt.place == place) {
            return;
        }
        match open() {
            Ok(elf) => {
                if let Some(damage) = &elf.damage {
                    self.warning = Some(format!("{place} is used as far as it goes: {damage}."));
                    self.attempts.push(Attempt { place: place.to_owned(), outcome: damage.to_string() });
                }
                self.found = Some(elf);
            }
            Err(rejection) => {
                self.rejection = self.rejection.or(rejection.reason);
                self.attempts.push(Attempt { place: place.to_owned(), outcome: rejection.outcome });
            }
        }
    }
}
