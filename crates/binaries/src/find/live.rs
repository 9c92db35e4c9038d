//! Opening the files of a running process, whatever has become of their paths.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use stallscope_host::{FileKey, MapsEntry, Process, without_deleted};
use stallscope_types::{Address, FileOffset, MissReason};

use super::{Finder, Rejection, Root, Search, VDSO};
use crate::elf::{Elf, ElfError, contents, memory};

/// A file that a process has mapped.
#[derive(Clone, Copy, Debug)]
pub struct LiveFile<'a> {
    /// The process, if `/proc` can show it.
    pub process: Option<&'a Process>,
    /// The file's path in that process's view.
    pub path: &'a Path,
    /// Its device and inode, if the kernel reported those.
    pub inode: Option<FileKey>,
    /// The mapping's first address.
    pub start: Address,
    /// The address after its last.
    pub end: Address,
    /// Where in the file it starts.
    pub offset: FileOffset,
    /// When it was made, if we saw that happen.
    pub mapped_at: Option<SystemTime>,
}

impl Finder {
    /// Looks for the file behind a mapping, and also returns the process's view of the file system. `keep` is
    /// given each file that is opened.
    pub(crate) fn search_live(&self, file: LiveFile<'_>, keep: impl Fn(&File)) -> (Search, Root) {
        let directory = file.process.and_then(Process::live_directory);
        let root = directory.as_deref().and_then(|directory| Root::of_process(directory).ok());
        let ours = Root::default();
        let mut search = Search::default();
        let try_path = |search: &mut Search, root: &Root, path: &Path| {
            search.try_with(&root.show(path).to_string_lossy(), || self.open_mapped(root, path, file, &keep));
        };
        if let Some(directory) = &directory {
            try_path(
                &mut search,
                &ours,
                &directory.join(format!("map_files/{:x}-{:x}", file.start.0, file.end.0)),
            );
            let program = directory.join("exe");
            let is_program = program.read_link().is_ok_and(|target| {
                target.as_os_str().as_encoded_bytes().starts_with(file.path.as_os_str().as_encoded_bytes())
            });
            if is_program {
                try_path(&mut search, &ours, &program);
            }
        }
        root.iter().for_each(|root| try_path(&mut search, &root.with_our_rights(), file.path));
        try_path(&mut search, &ours, file.path);
        self.own_descriptor(file.path).iter().for_each(|path| try_path(&mut search, &ours, path));
        if search.found.is_some() {
            search.attempts.clear();
        } else if let Some((process, directory)) = file.process.zip(directory) {
            let place = directory.join("mem");
            search.try_with(&place.to_string_lossy(), || read_from_memory(process, &place, file));
            search.from_memory = search.found.is_some();
        }
        (search, root.unwrap_or_default())
    }

    /// Where we hold the anonymous file with this `path`, as we do the libraries that we have a command load.
    fn own_descriptor(&self, path: &Path) -> Option<PathBuf> {
        path.as_os_str()
            .as_encoded_bytes()
            .starts_with(stallscope_types::PRELOADED_PREFIX.as_bytes())
            .then_some(())?;
        let descriptors = self.host.own_process().live_directory()?.join("fd").read_dir().ok()?;
        let is_it =
            |link: &PathBuf| link.read_link().is_ok_and(|it| without_deleted(&it) == without_deleted(path));
        descriptors.filter_map(|entry| Some(entry.ok()?.path())).find(is_it)
    }

    fn open_mapped(
        &self,
        root: &Root,
        path: &Path,
        file: LiveFile<'_>,
        keep: impl Fn(&File),
    ) -> Result<Elf, Rejection> {
        let opened = root.open(path).map_err(ElfError::Io)?;
        let modified = opened.metadata().and_then(|status| status.modified()).map_err(ElfError::Io)?;
        let rewritten =
            file.mapped_at.is_some_and(|mapped| mapped < modified && modified <= SystemTime::now());
        if rewritten || !file.inode.is_some_and(|key| self.is_inode(&opened, key)) {
            return Err(Rejection::new(MissReason::BuildIdMismatch, "not the file that was mapped"));
        }
        keep(&opened);
        Ok(Elf::open_mapped(opened, file.path.to_owned(), file.offset)?)
    }

    /// On overlayfs and btrfs, `stat` and mappings give different numbers for one file. Mapping the
    /// file ourselves gets the numbers that can be compared.
    pub(super) fn is_inode(&self, file: &File, key: FileKey) -> bool {
        let device = rustix::fs::makedev(key.major, key.minor);
        file.metadata().is_ok_and(|status| (status.dev(), status.ino()) == (device, key.inode))
            || contents::map(file).is_ok_and(|map| {
                let start = Address(map.as_ptr().addr() as u64);
                let maps = self.host.own_process().maps().unwrap_or_default();
                maps.iter().any(|entry| entry.start <= start && start < entry.end && entry.file == key)
            })
    }

    pub(crate) fn own_vdso(&self) -> Result<Elf, Rejection> {
        let process = self.host.own_process();
        let maps = process.maps().unwrap_or_default();
        let entry =
            maps.iter().find(|entry| entry.path == Path::new(VDSO)).ok_or(Rejection::lacking("not found"))?;
        let mut image = vec![0; (entry.end.0 - entry.start.0) as usize];
        let memory =
            File::open(process.live_directory().unwrap_or_default().join("mem")).map_err(ElfError::Io)?;
        std::os::unix::fs::FileExt::read_exact_at(&memory, &mut image, entry.start.0)
            .map_err(ElfError::Io)?;
        Ok(Elf::parse(image.into(), VDSO.into())?)
    }
}

fn read_from_memory(process: &Process, memory: &Path, file: LiveFile<'_>) -> Result<Elf, Rejection> {
    let maps = process.maps().unwrap_or_default();
    let is_it =
        |entry: &&MapsEntry| entry.start <= file.start && file.start < entry.end && entry.file.inode != 0;
    let key = maps
        .iter()
        .find(is_it)
        .map(|entry| entry.file)
        .filter(|key| file.inode.is_none_or(|inode| inode == *key));
    let key = key.ok_or(Rejection::lacking("no longer mapped"))?;
    let pieces: Vec<&MapsEntry> = maps.iter().filter(|entry| entry.file == key).collect();
    Ok(memory::read_image(&File::open(memory).map_err(ElfError::Io)?, &pieces, file.path.to_owned())?)
}
