//! Finding the files that ran, and the debug files that belong to them.
//!
//! A path is only a hint. A file is accepted on its build id, on the checksum in a debug link, or
//! on being the very inode that was mapped. Failing all three it is accepted only from a directory
//! that the user named, and then with a warning.

mod debug;
mod debuginfod;
mod live;
mod root;
mod search;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use stallscope_host::{FileKey, Host};
use stallscope_types::{BuildId, FileOffset, MissReason, Segment};

pub(crate) use debug::Program;
pub use debuginfod::Debuginfod;
pub use live::LiveFile;
pub(crate) use root::Root;
pub use root::open_as;
pub(crate) use search::{Rejection, Search, describe, same_build};

use crate::elf::Elf;

pub(crate) const VDSO: &str = "[vdso]";
/// Between the path of an archive and the name of a library in it, as Android writes that.
pub(crate) const MEMBER_SEPARATOR: &str = "!/";
const SYSTEM_DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// A `--symbols` directory is searched through only so far, in case it is something like `/`.
const MAX_FILES_INDEXED: usize = 200_000;

/// Where to look, besides the usual places.
#[derive(Debug, Default)]
pub struct Places {
    /// Directories of programs and debug files, searched by build id and by name.
    pub symbols: Vec<PathBuf>,
    /// A copy of the recorded machine's file system.
    pub sysroot: Option<PathBuf>,
    /// A copy of the recorded machine's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// The recorded kernel's image, with symbols.
    pub vmlinux: Option<PathBuf>,
    /// perf's cache of the files that it has recorded.
    pub perf_cache: Option<PathBuf>,
    /// Servers to download from.
    pub debuginfod: Option<Debuginfod>,
}

impl Places {
    /// Whether the user has named any place.
    pub fn any_given(&self) -> bool {
        let files = [&self.sysroot, &self.kallsyms, &self.vmlinux];
        !self.symbols.is_empty() || files.iter().any(|file| file.is_some()) || self.debuginfod.is_some()
    }
}

/// A file as a recording describes it.
#[derive(Clone, Copy, Debug)]
pub struct RecordedFile<'a> {
    /// Its path on the recorded machine.
    pub path: &'a Path,
    /// Its build id.
    pub build_id: Option<&'a BuildId>,
    /// Its device and inode, and a time after the recording ended, if that may have been on this machine.
    pub inode: Option<(FileKey, SystemTime)>,
    /// Its code segments, if the recorder saw the file.
    pub segments: &'a [Segment],
    /// Where in the file the mapping of its code began.
    pub mapped_from: FileOffset,
}

/// Looks for files.
#[derive(Debug)]
pub struct Finder {
    pub(crate) host: Host,
    pub(crate) places: Places,
    index: OnceLock<Index>,
}

/// The files under the `--symbols` directories.
#[derive(Debug, Default)]
struct Index {
    by_build: Vec<(BuildId, PathBuf)>,
    by_name: HashMap<OsString, Vec<PathBuf>>,
}

impl Finder {
    /// A finder that looks on `host` and in `places`.
    pub fn new(host: Host, places: Places) -> Arc<Self> {
        Arc::new(Self { host, places, index: OnceLock::new() })
    }

    /// The machine that it looks on.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Where it looks.
    pub fn places(&self) -> &Places {
        &self.places
    }

    /// Looks for a file that a recording names.
    pub(crate) fn search_recorded(&self, file: RecordedFile<'_>) -> Search {
        let mut search = Search { mapped_from: file.mapped_from, ..Search::default() };
        match file.build_id {
            Some(id) => self.program_by_build_id(&mut search, file.path, id),
            None => self.program_by_path(&mut search, file),
        }
        search
    }

    pub(crate) fn sysroot(&self) -> Option<Root> {
        Root::at(self.places.sysroot.as_deref()?).ok()
    }

    fn program_by_build_id(&self, search: &mut Search, path: &Path, id: &BuildId) {
        let check = |elf: &Elf| {
            same_build(elf, id)?;
            if elf.has_code() { Ok(()) } else { Err(Rejection::lacking("a debug file, without the code")) }
        };
        let ours = Root::default();
        if path == Path::new(VDSO) {
            search.try_with("this machine's vDSO", || {
                self.own_vdso().and_then(|elf| check(&elf).map(|()| elf))
            });
        }
        if path.is_absolute() {
            let archive = path.to_str().and_then(|path| path.split_once(MEMBER_SEPARATOR));
            let file = archive.map_or(path, |(archive, _)| Path::new(archive));
            self.sysroot().inspect(|sysroot| search.try_path(sysroot, file, check));
            search.try_path(&ours, file, check);
        }
        if let Some(cached) = self.in_perf_cache(id) {
            search.try_path(&ours, &cached.join(if path == Path::new(VDSO) { "vdso" } else { "elf" }), check);
        }
        self.try_symbol_directories(search, path.file_name(), Some(id), check);
        self.try_debuginfod(search, id, "executable", check);
    }

    fn program_by_path(&self, search: &mut Search, file: RecordedFile<'_>) {
        let is_program = |elf: &Elf| {
            if elf.has_code() { Ok(()) } else { Err(Rejection::lacking("a debug file, without the code")) }
        };
        let same_layout = |elf: &Elf| {
            let code = elf.loads.iter().filter(|load| load.executable).map(|load| load.segment);
            let same = file.segments.is_empty() || code.eq(file.segments.iter().copied());
            if same {
                is_program(elf)
            } else {
                Err(Rejection::new(MissReason::BuildIdMismatch, "another build (its code differs in size)"))
            }
        };
        if file.path.is_absolute() {
            self.sysroot().inspect(|sysroot| search.try_path(sysroot, file.path, same_layout));
        }
        self.try_symbol_directories(search, file.path.file_name(), None, same_layout);
        if let Some(elf) = &search.found {
            search.warning.get_or_insert(format!(
                "The recording has no build id for {}, so nothing shows that the {} you gave is the build that ran.",
                file.path.display(),
                elf.path.file_name().unwrap_or_default().display()
            ));
        } else if file.path.is_absolute() {
            search.try_with(&file.path.to_string_lossy(), || {
                let opened = Root::default().open(file.path).map_err(crate::elf::ElfError::Io)?;
                // Inodes are reused, so the same number counts only if nothing has touched it since.
                let untouched_since = |time: SystemTime| {
                    let changed = opened.metadata().map(|status| (status.ctime(), status.ctime_nsec()));
                    let limit = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                    changed.is_ok_and(|changed| {
                        changed <= (limit.as_secs().cast_signed(), limit.subsec_nanos().into())
                    })
                };
                if !file
                    .inode
                    .is_some_and(|(key, ended)| self.is_inode(&opened, key) && untouched_since(ended))
                {
                    return Err(Rejection::new(
                        MissReason::FileUnverified,
                        "nothing shows that it is the file that ran",
                    ));
                }
                Ok(Elf::open_mapped(opened, file.path.to_owned(), file.mapped_from)?)
            });
        }
    }

    /// The directory in which perf keeps its copies of one build.
    pub(crate) fn in_perf_cache(&self, id: &BuildId) -> Option<PathBuf> {
        Some(by_build_id(self.places.perf_cache.as_deref()?, id, ""))
    }

    /// The files in the `--symbols` directories that have this name.
    pub(crate) fn given_files(&self, name: &std::ffi::OsStr) -> &[PathBuf] {
        self.index
            .get_or_init(|| Index::of(&self.places.symbols))
            .by_name
            .get(name)
            .map_or(&[], Vec::as_slice)
    }

    /// Tries the files in the `--symbols` directories that have this name or this build id.
    pub(crate) fn try_symbol_directories(
        &self,
        search: &mut Search,
        name: Option<&std::ffi::OsStr>,
        id: Option<&BuildId>,
        check: impl Fn(&Elf) -> Result<(), Rejection>,
    ) {
        if search.found.is_some() || self.places.symbols.is_empty() {
            return;
        }
        let index = self.index.get_or_init(|| Index::of(&self.places.symbols));
        let same_build = index.by_build.iter().filter(|(found, _)| id.is_some_and(|id| id.matches(found)));
        let same_name = name.and_then(|name| index.by_name.get(name)).into_iter().flatten();
        for path in same_build.map(|(_, path)| path).chain(same_name) {
            search.try_path(&Root::default(), path, &check);
        }
        for directory in &self.places.symbols {
            search
                .try_with(&directory.to_string_lossy(), || Err(Rejection::lacking("no file in it matches")));
        }
    }

    pub(crate) fn try_debuginfod(
        &self,
        search: &mut Search,
        id: &BuildId,
        artifact: &str,
        check: impl Fn(&Elf) -> Result<(), Rejection>,
    ) {
        if let Some(client) = &self.places.debuginfod {
            client.fetch(search, id, artifact, |elf| same_build(elf, id).and_then(|()| check(elf)));
        }
    }
}

impl Index {
    fn of(directories: &[PathBuf]) -> Self {
        let mut index = Self::default();
        for directory in directories {
            let entries =
                walkdir::WalkDir::new(directory).follow_links(true).sort_by_file_name().into_iter().flatten();
            for entry in entries.filter(|entry| !entry.file_type().is_dir()).take(MAX_FILES_INDEXED) {
                index.by_build.extend(build_id_of(entry.path()).map(|id| (id, entry.path().to_owned())));
                index.by_name.entry(entry.file_name().to_owned()).or_default().push(entry.into_path());
            }
        }
        index
    }
}

/// The build id of the program at `path`.
pub fn build_id_of(path: &Path) -> Option<BuildId> {
    Elf::open(Root::default().open(path).ok()?, PathBuf::new()).ok()?.build_id
}

/// `DIRECTORY/.build-id/ab/cdef...SUFFIX`
pub(crate) fn by_build_id(directory: &Path, id: &BuildId, suffix: &str) -> PathBuf {
    let id = id.to_string();
    let (first, rest) = id.split_at(2);
    directory.join(format!(".build-id/{first}/{rest}{suffix}"))
}
