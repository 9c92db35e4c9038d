//! The program files that processes have mapped.
//!
//! A file stays open while some process maps it. It becomes a module of the recording, and stays
//! open to the end of the segment or until it is taken away, only once a sample lands in it.

use std::cell::{Cell, OnceCell};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use stallscope_binaries::{Binary, Stamp};
use stallscope_perf::FileIdentity;
use stallscope_recording::{Module, ModuleKind, ModuleSerial};
use stallscope_runtimes::{Program, Runtime};
use stallscope_types::{Address, BuildId, FileOffset, Timestamp};

use crate::interner::KnownModule;
use crate::machine::{Machine, Mapped};
use crate::name_source::NameSource;

/// A program that runs again and again, as a compiler does, is kept for so long between its runs.
const UNMAPPED_KEPT: Duration = Duration::from_secs(30);
const MAX_UNMAPPED: usize = 32;
const MAX_WITHOUT_RUNTIME: usize = 1024;

pub(crate) struct MappedFile {
    first: Mapped,
    binary: OnceCell<Arc<Binary>>,
    module: OnceCell<(SampledFile, Rc<()>)>,
    runtime: OnceCell<Option<Box<dyn Runtime>>>,
}

type SampledFile = (Rc<KnownModule>, Arc<Binary>);

/// What shows that two processes have mapped the same code, also if the first is gone.
#[derive(PartialEq, Eq, Hash)]
enum Version {
    Build(BuildId),
    /// With its name in that file, if it is part of an archive.
    Stamped(Stamp, Option<String>),
}

impl Version {
    fn of(binary: &Binary) -> Option<Self> {
        let stamped = || Some(Self::Stamped(binary.stamp()?, binary.in_archive()));
        binary.build_id().cloned().map(Self::Build).or_else(stamped)
    }
}

#[derive(Default)]
pub(crate) struct Files {
    /// An archive has an entry for each offset at which it is mapped.
    mapped: FxHashMap<(PathBuf, FileIdentity, Option<FileOffset>), Weak<MappedFile>>,
    sampled: FxHashMap<(PathBuf, Version), Kept>,
    /// The programs in which no runtime was found. Looking takes a millisecond in a compiler, which may start all the time.
    without_runtime: FxHashSet<(PathBuf, BuildId)>,
}

struct Kept {
    file: SampledFile,
    /// What the kernel called the mapping that it was opened for.
    identity: FileIdentity,
    /// Each [`MappedFile`] that has this as its module holds a clone.
    lease: Rc<()>,
    /// When a process was last known to map it.
    last_mapped: Cell<Timestamp>,
}

impl Kept {
    fn is_mapped(&self) -> bool {
        Rc::strong_count(&self.lease) > 1
    }

    /// Whether `mapped` has its inode. No other file can get that number while we hold this one open.
    fn has_inode_of(&self, mapped: &Mapped) -> bool {
        let binary = &self.file.1;
        self.identity == mapped.identity && binary.is_watched() && binary.in_archive().is_none()
    }
}

impl Files {
    pub(crate) fn map<M: Machine>(&mut self, machine: &mut M, mapped: Mapped) -> Rc<MappedFile> {
        // The vDSO of a 32-bit process is another file under the same name.
        let is_narrow_vdso = mapped.is_vdso() && mapped.end.0 <= 1 << 32;
        let path = if is_narrow_vdso { "[vdso32]".into() } else { mapped.path.clone() };
        let mut key = (path, mapped.identity.clone(), None);
        // If a process was gone before its file could be opened, the next may have better luck.
        // And a library known only by its inode may have been unloaded, rewritten and loaded again.
        let may_be_rewritten = mapped.time.is_some() && matches!(mapped.identity, FileIdentity::Inode { .. });
        let is_current = |binary: &Arc<Binary>| {
            binary.is_found() && (!may_be_rewritten || binary.is_watched() && !binary.changed())
        };
        let usable = |file: &Rc<MappedFile>| !M::IS_LIVE || file.binary.get().is_some_and(is_current);
        let mut earlier = None;
        for offset in [None, Some(mapped.offset)] {
            key.2 = offset;
            earlier = self.mapped.get(&key).and_then(Weak::upgrade).or(earlier);
            if let Some(file) = earlier.take_if(|file| usable(file)) {
                return file;
            }
        }
        let time = mapped.time.unwrap_or_default();
        let first = Mapped { path: key.0.clone(), ..mapped };
        let (binary, module, runtime) = Default::default();
        let file = Rc::new(MappedFile { first, binary, module, runtime });
        if M::IS_LIVE {
            // A small file is a copy, which cannot tell whether it has changed. If it has not, one copy is enough.
            let version = Version::of(self.binary(machine, &file, time));
            let is_same = |binary: &Arc<Binary>| {
                version.is_some() && Version::of(binary) == version && binary.is_found() && !binary.changed()
            };
            if let Some(earlier) = earlier.filter(|earlier| earlier.binary.get().is_some_and(is_same)) {
                return earlier;
            }
        }
        if self.mapped.len() == self.mapped.capacity() {
            self.mapped.retain(|_, file| file.strong_count() > 0);
        }
        key.2.take_if(|_| !file.may_be_archive());
        self.mapped.insert(key, Rc::downgrade(&file));
        file
    }

    fn known(&self, file: &MappedFile, version: Version, time: Timestamp) -> Option<&Kept> {
        let kept = self.sampled.get(&(file.first.path.clone(), version))?;
        kept.last_mapped.set(time);
        Some(kept).filter(|kept| !kept.file.1.changed())
    }

    pub(crate) fn binary<'a, M: Machine>(
        &self,
        machine: &mut M,
        file: &'a MappedFile,
        time: Timestamp,
    ) -> &'a Arc<Binary> {
        file.binary.get_or_init(|| {
            let version = match &file.first.identity {
                FileIdentity::Build(id) => Some(Version::Build(id.clone())),
                FileIdentity::Inode { .. } if M::IS_LIVE => self
                    .sampled
                    .iter()
                    .find(|((path, _), kept)| kept.has_inode_of(&file.first) && *path == file.first.path)
                    .and_then(|(_, kept)| Version::of(&kept.file.1)),
                _ => None,
            };
            let known = version
                .and_then(|version| self.known(file, version, time))
                .map(|kept| &kept.file)
                .filter(|(_, binary)| binary.is_found());
            known.map_or_else(|| Arc::new(machine.open(&file.first, time)), |(_, binary)| Arc::clone(binary))
        })
    }

    /// The module for a file that has been sampled.
    pub(crate) fn module<'a>(
        &mut self,
        machine: &mut impl Machine,
        file: &'a MappedFile,
        time: Timestamp,
    ) -> &'a SampledFile {
        let (module, _) = file.module.get_or_init(|| {
            let binary = self.binary(machine, file, time);
            let known = Version::of(binary).and_then(|version| self.known(file, version, time));
            if let Some(known) = known.filter(|known| known.file.1.is_found() || !binary.is_found()) {
                return (known.file.clone(), Rc::clone(&known.lease));
            }
            let module = Module {
                kind: ModuleKind::File {
                    segments: binary.segments().to_vec(),
                    mapped_from: file.first.offset,
                },
                path: file.path(),
                build_id: binary.build_id().cloned(),
            };
            let runtime = file.runtime.get().and_then(|runtime| Some(runtime.as_ref()?.kind()));
            let known = KnownModule::new(module, NameSource::File(Arc::clone(binary)), runtime);
            // Nothing is kept of a file that no process maps when a segment ends, so its serial follows from the file alone.
            binary.stamp().inspect(|stamp| known.set_serial(ModuleSerial(FxBuildHasher.hash_one(stamp))));
            let (entry, lease) = ((known, Arc::clone(binary)), Rc::new(()));
            let kept = Kept {
                file: entry.clone(),
                identity: file.first.identity.clone(),
                lease: Rc::clone(&lease),
                last_mapped: time.into(),
            };
            self.sampled
                .extend(Version::of(binary).map(|version| ((file.first.path.clone(), version), kept)));
            (entry, lease)
        });
        module
    }

    /// The runtime in `file`, if that has been opened and has one. It is mapped at `start` from `offset`, and the number is
    /// how far that is from the linker's addresses.
    pub(crate) fn runtime<'a>(
        &mut self,
        file: &'a MappedFile,
        is_program: bool,
        (start, offset): (Address, FileOffset),
    ) -> Option<(&'a dyn Runtime, u64)> {
        let (binary, name) = (file.binary.get()?, file.first.path.file_name()?.to_string_lossy());
        let recognise = || {
            let key = binary
                .build_id()
                .filter(|_| is_program && binary.is_found())
                .map(|id| (file.first.path.clone(), id.clone()));
            if key.as_ref().is_some_and(|key| self.without_runtime.contains(key)) {
                return None;
            } else if self.without_runtime.len() >= MAX_WITHOUT_RUNTIME {
                self.without_runtime.clear();
            }
            let runtime =
                stallscope_runtimes::recognise(&name, is_program, &(Arc::clone(binary) as Arc<dyn Program>));
            self.without_runtime.extend(key.filter(|_| runtime.is_none()));
            runtime
        };
        Some((file.runtime.get_or_init(recognise).as_deref()?, binary.bias(start, offset)?))
    }

    /// Removes the modules that no process has mapped lately. An open file takes memory, and keeps its file system from
    /// being unmounted.
    pub(crate) fn take_unmapped(&mut self, now: Timestamp) -> Vec<Rc<KnownModule>> {
        let (mapped, unmapped): (Vec<&Kept>, Vec<&Kept>) =
            self.sampled.values().partition(|kept| kept.is_mapped());
        mapped.iter().for_each(|kept| kept.last_mapped.set(now));
        let mut times = Vec::from_iter(unmapped.iter().map(|kept| kept.last_mapped.get()));
        times.sort_unstable();
        let cutoff =
            now.minus(UNMAPPED_KEPT).max(times.into_iter().nth_back(MAX_UNMAPPED).unwrap_or_default());
        let taken = self.sampled.extract_if(|_, kept| !kept.is_mapped() && kept.last_mapped.get() <= cutoff);
        taken.map(|(_, kept)| kept.file.0).collect()
    }

    /// Lets go of the files that no process maps any more.
    pub(crate) fn end_segment(&mut self) {
        self.sampled.retain(|_, kept| kept.is_mapped());
    }
}

impl MappedFile {
    /// Its module and its contents, if a sample has landed in it.
    pub(crate) fn sampled(&self) -> Option<&SampledFile> {
        self.module.get().map(|(module, _)| module)
    }

    /// Its path as the process saw it.
    pub(crate) fn mapped_path(&self) -> &Path {
        &self.first.path
    }

    /// The same, with its own name after that if it is part of an archive.
    pub(crate) fn path(&self) -> String {
        let member = self.binary.get().and_then(|binary| binary.in_archive());
        self.first.path.to_string_lossy().into_owned() + &member.unwrap_or_default()
    }

    /// A file of perf.data is opened only once it is sampled, so until then it may be one.
    fn may_be_archive(&self) -> bool {
        self.binary.get().is_none_or(|binary| binary.in_archive().is_some())
    }

    /// Whether it is a file only in name: memory that a JIT maps twice, to write and to run.
    pub(crate) fn is_shared_memory(&self, binary: &Binary) -> bool {
        !binary.is_found()
            && binary.build_id().is_none()
            && self.first.path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
    }
}
