//! The files whose code can be probed, and the processes that run it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use stallscope_binaries::Binary;
use stallscope_binaries::code::Probe;
use stallscope_binaries::find::{Finder, LiveFile};
use stallscope_host::{FileKey, Host, MapsEntry};
use stallscope_types::{Address, ElfAddress, FileOffset, Pid, Segment};

pub(crate) struct Image {
    /// Its path, as its processes see it.
    pub(crate) path: String,
    pub(crate) binary: Arc<Binary>,
    /// The very file that `binary` was read from. Probes are set in this.
    pub(crate) file: File,
    pub(crate) users: Vec<Pid>,
    mappings: Vec<(Pid, MapsEntry)>,
}

impl Image {
    fn new(path: &Path, (binary, file): (Binary, File)) -> Self {
        let path = stallscope_host::without_deleted(path).to_string_lossy().into_owned();
        Self { path, binary: Arc::new(binary), file, users: Vec::new(), mappings: Vec::new() }
    }

    /// The files with code that `processes` have mapped now.
    pub(crate) fn of_processes(finder: &Arc<Finder>, processes: &[Pid]) -> Vec<Self> {
        let mut images: Vec<(FileKey, Self)> = Vec::new();
        for &pid in processes {
            let process = finder.host().process(pid);
            for entry in process
                .maps()
                .unwrap_or_default()
                .into_iter()
                .filter(|entry| entry.executable && !entry.shared && entry.file.inode != 0)
            {
                let holds = |(key, image): &(FileKey, Self)| *key == entry.file && image.may_hold(&entry);
                if !images.iter().any(holds) {
                    let MapsEntry { start, end, offset, file, ref path, .. } = entry;
                    let live = LiveFile {
                        process: Some(&process),
                        path,
                        inode: Some(file),
                        start,
                        end,
                        offset,
                        mapped_at: None,
                    };
                    images.extend(finder.live_and_open(live).map(|opened| (file, Self::new(path, opened))));
                }
                if let Some((_, image)) = images.iter_mut().find(|image| holds(image)) {
                    image.users.push(pid);
                    image.users.dedup();
                    image.mappings.push((pid, entry));
                }
            }
        }
        images.into_iter().map(|(_, image)| image).collect()
    }

    /// The program at `path`, and the libraries that its own loader says it will get.
    pub(crate) fn of_program(finder: &Arc<Finder>, path: &Path) -> Option<Vec<Self>> {
        let open = |path: &Path| {
            let path = path.canonicalize().ok()?;
            finder.upcoming(&path).map(|opened| Self::new(&path, opened))
        };
        let program = open(path)?;
        let list = program.binary.interpreter().and_then(|loader| {
            Command::new(OsStr::from_bytes(loader))
                .args(["--list", &program.path])
                .stdin(Stdio::null())
                .output()
                .ok()
        });
        let list = String::from_utf8_lossy(&list.map(|list| list.stdout).unwrap_or_default()).into_owned();
        let libraries =
            list.lines().filter_map(|line| line.trim().rsplit_once(" (0x")?.0.rsplit(" => ").next());
        let mut paths: Vec<PathBuf> = libraries
            .filter(|path| path.contains('/'))
            .filter_map(|path| Path::new(path).canonicalize().ok())
            .collect();
        paths.sort();
        paths.dedup();
        Some(std::iter::once(program).chain(paths.iter().filter_map(|path| open(path))).collect())
    }

    /// Whether `entry`, which maps its file, is of this image and not of another in the same archive.
    fn may_hold(&self, entry: &MapsEntry) -> bool {
        let end = entry.offset.0.saturating_add(entry.end.0 - entry.start.0);
        let overlaps =
            |code: &Segment| code.offset.0 < end && entry.offset.0 < code.offset.0.saturating_add(code.size);
        self.binary.in_archive().is_none() || self.binary.segments().iter().any(overlaps)
    }

    /// What the kernel knows its file by, if a process has mapped it.
    pub(crate) fn key(&self) -> Option<FileKey> {
        self.mappings.first().map(|(_, entry)| entry.file)
    }

    pub(crate) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether running it gives a process privileges.
    pub(crate) fn is_set_id(&self) -> bool {
        self.file.metadata().is_ok_and(|status| status.mode() & 0o6000 != 0)
            || rustix::fs::fgetxattr(&self.file, "security.capability", &mut [0u8; 0][..]).is_ok()
    }

    /// Takes its users and their mappings afresh, from the `maps` of some processes.
    pub(crate) fn find_in(&mut self, maps: &[(Pid, Vec<MapsEntry>)]) {
        // On an overlay file system the device of a mapping is not that of its file.
        let inode = self.key().map(|key| key.inode);
        let is_own = |entry: &&MapsEntry| {
            entry.executable
                && !entry.shared
                && inode.is_none_or(|inode| inode == entry.file.inode)
                && stallscope_host::without_deleted(&entry.path).to_string_lossy() == self.path
        };
        let own = maps
            .iter()
            .flat_map(|(pid, entries)| entries.iter().filter(is_own).map(|entry| (*pid, entry.clone())));
        self.mappings = own.collect();
        self.users = self.mappings.iter().map(|(pid, _)| *pid).collect();
        self.users.dedup();
    }

    /// Whether the code at `address` can be written to. The kernel sets no probe there.
    pub(crate) fn is_writable(&self, address: ElfAddress) -> bool {
        let is_writable_in =
            |user: &Pid| self.locate(*user, address).is_some_and(|(entry, _)| entry.writable);
        self.binary.is_writable(address) || self.users.iter().any(is_writable_in)
    }

    /// Each mapping in which `user` has the code at `offset`, and the place there. V8 maps its built-in code twice.
    pub(crate) fn places(
        &self,
        user: Pid,
        offset: FileOffset,
    ) -> impl Iterator<Item = (&MapsEntry, Address)> {
        self.mappings.iter().filter(move |(pid, _)| *pid == user).filter_map(move |(_, entry)| {
            let place = Address(entry.start.0 + offset.0.checked_sub(entry.offset.0)?);
            (place < entry.end).then_some((entry, place))
        })
    }

    fn locate(&self, user: Pid, address: ElfAddress) -> Option<(&MapsEntry, Address)> {
        self.places(user, self.binary.offset_of(address)?).next()
    }

    /// Whether every process runs the code around `probes` as the file has it. The kernel takes the
    /// instruction to run from the file, and puts that back afterwards, so it would undo any patch.
    pub(crate) fn runs_unchanged(&self, host: &Host, probes: &[Probe]) -> bool {
        let mut parts: Vec<_> =
            probes.iter().filter_map(|probe| self.binary.function_around(probe.address).ok()).collect();
        parts.dedup();
        self.users.iter().all(|user| {
            parts.iter().all(|part| {
                let Some((code, (_, address))) =
                    self.binary.code(part.clone()).zip(self.locate(*user, part.start))
                else {
                    return false;
                };
                let mut running = vec![0; code.len()];
                // A process that has ended, or whose memory is closed to us, gives no cause for doubt.
                host.process(*user).read_memory(address, &mut running).is_err() || running == code
            })
        })
    }
}
