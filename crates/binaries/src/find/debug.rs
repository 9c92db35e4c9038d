//! Finding the files that hold a program's debug information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stallscope_types::{BuildId, MissReason};

use super::{Finder, Rejection, Root, SYSTEM_DEBUG_DIRECTORY, Search, by_build_id, same_build};
use crate::elf::Elf;

/// The program whose debug files are searched for.
#[derive(Clone, Copy)]
pub(crate) struct Program<'a> {
    pub(crate) path: &'a Path,
    pub(crate) build_id: Option<&'a BuildId>,
    /// The program file itself, if it was found.
    pub(crate) elf: Option<&'a Elf>,
    /// The file system that `path` is in.
    pub(crate) root: &'a Root,
}

impl Finder {
    /// The separate debug file of `program`. One with DWARF is preferred to one with only symbols.
    pub(crate) fn debug_file(&self, program: Program<'_>) -> Search {
        let with_dwarf = self.debug_file_with(program, Elf::has_dwarf, "it has no debug information");
        let has_symbols = program.elf.is_some_and(Elf::has_symbol_table);
        let saw_one = with_dwarf.attempts.iter().any(|attempt| attempt.outcome.starts_with("it has no"));
        if with_dwarf.found.is_some() || has_symbols || !saw_one {
            return with_dwarf;
        }
        self.debug_file_with(program, Elf::has_symbol_table, "it has no symbol table")
    }

    fn debug_file_with(&self, program: Program<'_>, has: fn(&Elf) -> bool, lack: &str) -> Search {
        let link = program.elf.and_then(Elf::debug_link);
        let check = |elf: &Elf| {
            match (program.build_id, link) {
                (Some(id), _) => same_build(elf, id)?,
                (None, Some((_, checksum))) if crc32fast::hash(elf.bytes()) == checksum => {}
                _ => {
                    return Err(Rejection::new(
                        MissReason::BuildIdMismatch,
                        "another build (its checksum differs)",
                    ));
                }
            }
            if has(elf) { Ok(()) } else { Err(Rejection::lacking(lack)) }
        };
        let name = link.and_then(|(name, _)| Path::new(OsStr::from_bytes(name)).file_name());
        let mut search = Search::default();
        if program.build_id.is_some() || link.is_some() {
            self.try_symbol_directories(
                &mut search,
                name.or(program.path.file_name()),
                program.build_id,
                check,
            );
        }
        if let Some(id) = program.build_id {
            self.try_system_directories(&mut search, program.root, id, check);
        }
        if let Some((name, directory)) = name.zip(program.path.parent()) {
            let mirror =
                Path::new(SYSTEM_DEBUG_DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory));
            for place in [directory, &directory.join(".debug"), &mirror] {
                search.try_path(program.root, &place.join(name), check);
            }
        }
        if let Some(id) = program.build_id {
            if let Some(cached) = self.in_perf_cache(id) {
                search.try_path(&Root::default(), &cached.join("debug"), check);
            }
            self.try_debuginfod(&mut search, id, "debuginfo", check);
        }
        search
    }

    /// A container's own debug packages come first, and then the host's.
    pub(crate) fn try_system_directories(
        &self,
        search: &mut Search,
        root: &Root,
        id: &BuildId,
        check: impl Fn(&Elf) -> Result<(), Rejection>,
    ) {
        let path = by_build_id(Path::new(SYSTEM_DEBUG_DIRECTORY), id, ".debug");
        search.try_path(root, &path, &check);
        if !root.is_ours() {
            search.try_path(&Root::default(), &path, &check);
        }
    }

    /// The file into which `dwz` moved what `debug_file` shares with others, if it refers to one.
    pub(crate) fn supplement(&self, program: Program<'_>, debug_file: &Elf) -> Option<(PathBuf, Search)> {
        let (path, id) = debug_file.supplement_link()?;
        let path = Path::new(OsStr::from_bytes(path));
        let check = |elf: &Elf| same_build(elf, &id);
        let mut search = Search::default();
        // A relative path starts from the debug file's real place, not from a link to it.
        let real_place = debug_file.path.canonicalize().ok().filter(|_| program.root.is_ours());
        for place in [real_place.as_deref(), Some(&debug_file.path), Some(program.path)].into_iter().flatten()
        {
            search.try_path(program.root, &place.with_file_name("").join(path), check);
        }
        self.try_symbol_directories(&mut search, path.file_name(), Some(&id), check);
        self.try_system_directories(&mut search, program.root, &id, check);
        self.try_debuginfod(&mut search, &id, "debuginfo", |_| Ok(()));
        Some((path.to_owned(), search))
    }

    /// A `.dwo` or `.dwp` file of split DWARF, at `path` or under that name beside the program.
    pub(crate) fn split_file(
        &self,
        program: Program<'_>,
        path: &Path,
        check: impl Fn(&Elf) -> Result<(), Rejection>,
    ) -> Search {
        let mut search = Search::default();
        search.try_path(program.root, path, &check);
        if let Some(name) = path.file_name() {
            search.try_path(program.root, &program.path.with_file_name(name), &check);
        }
        self.try_symbol_directories(&mut search, path.file_name(), None, check);
        search
    }
}
