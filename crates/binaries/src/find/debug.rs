//! Finding the files that hold a program's debug information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stallscope_types::{BuildId, MissReason};

use super::{Finder, Refusal, Root, SYSTEM_DEBUG_DIRECTORY, Search, by_build_id, same_build};
use crate::Binary;
use crate::elf::Elf;

impl Finder {
    /// The separate debug file of `binary`. One with DWARF is preferred to one with only symbols.
    pub(crate) fn debug_file(&self, binary: &Binary) -> Search {
        let with_dwarf = self.debug_file_with(binary, Elf::has_dwarf, "it has no debug information");
        let has_symbols = binary.program.found.as_ref().is_some_and(Elf::has_symbol_table);
        let saw_one = with_dwarf.attempts.iter().any(|attempt| attempt.outcome.starts_with("it has no"));
        if with_dwarf.found.is_some() || has_symbols || !saw_one {
            return with_dwarf;
        }
        self.debug_file_with(binary, Elf::has_symbol_table, "it has no symbol table")
    }

    fn debug_file_with(&self, binary: &Binary, has: fn(&Elf) -> bool, lack: &str) -> Search {
        let link = binary.program.found.as_ref().and_then(Elf::debug_link);
        let check = |elf: &Elf| {
            match (&binary.build_id, link) {
                (Some(id), _) => same_build(elf, id)?,
                (None, Some((_, checksum))) if crc32fast::hash(elf.bytes()) == checksum => {}
                _ => {
                    return Err(Refusal::new(
                        MissReason::BuildIdMismatch,
                        "another build (its checksum differs)",
                    ));
                }
            }
            if has(elf) { Ok(()) } else { Err(Refusal::lacking(lack)) }
        };
        let name = link.and_then(|(name, _)| Path::new(OsStr::from_bytes(name)).file_name());
        let mut search = Search::default();
        if binary.build_id.is_some() || link.is_some() {
            self.try_symbol_directories(
                &mut search,
                name.or(binary.path.file_name()),
                binary.build_id(),
                check,
            );
        }
        if let Some(id) = binary.build_id() {
            self.try_system_directories(&mut search, &binary.root, id, check);
        }
        if let Some((name, directory)) = name.zip(binary.path.parent()) {
            let mirror =
                Path::new(SYSTEM_DEBUG_DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory));
            for place in [directory, &directory.join(".debug"), &mirror] {
                search.try_path(&binary.root, &place.join(name), check);
            }
        }
        if let Some(id) = binary.build_id() {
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
        check: impl Fn(&Elf) -> Result<(), Refusal>,
    ) {
        let path = by_build_id(Path::new(SYSTEM_DEBUG_DIRECTORY), id, ".debug");
        search.try_path(root, &path, &check);
        if !root.is_ours() {
            search.try_path(&Root::default(), &path, &check);
        }
    }

    /// The file into which `dwz` moved what `debug_file` shares with others, if it refers to one.
    pub(crate) fn supplement(&self, binary: &Binary, debug_file: &Elf) -> Option<(PathBuf, Search)> {
        let (path, id) = debug_file.supplement_link()?;
        let path = Path::new(OsStr::from_bytes(path));
        let check = |elf: &Elf| same_build(elf, &id);
        let mut search = Search::default();
        // A relative path starts from the debug file's real place, not from a link to it.
        let real_place = debug_file.path.canonicalize().ok().filter(|_| binary.root.is_ours());
        for place in [real_place.as_deref(), Some(&debug_file.path), Some(&binary.path)].into_iter().flatten()
        {
            search.try_path(&binary.root, &place.with_file_name("").join(path), check);
        }
        self.try_symbol_directories(&mut search, path.file_name(), Some(&id), check);
        self.try_system_directories(&mut search, &binary.root, &id, check);
        self.try_debuginfod(&mut search, &id, "debuginfo", |_| Ok(()));
        Some((path.to_owned(), search))
    }

    /// A `.dwo` or `.dwp` file of split DWARF, at `path` or under that name beside the program.
    pub(crate) fn split_file(
        &self,
        binary: &Binary,
        path: &Path,
        check: impl Fn(&Elf) -> Result<(), Refusal>,
    ) -> Search {
        let mut search = Search::default();
        search.try_path(&binary.root, path, &check);
        if let Some(name) = path.file_name() {
            search.try_path(&binary.root, &binary.path.with_file_name(name), &check);
        }
        self.try_symbol_directories(&mut search, path.file_name(), None, check);
        search
    }
}
