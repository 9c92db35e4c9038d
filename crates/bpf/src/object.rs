//! BPF objects that were compiled from C: loading them, attaching their programs and reading their maps.
//!
//! Keys, values and constants are any [`Pod`] type. A type whose size differs from the object's is an error.

use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{Array, HashMap, Map, MapData};
use aya::programs::{BtfTracePoint, Iter, KProbe, PerfEvent, Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_obj::btf::BtfKind;
use bytemuck::Pod;

use crate::memlock::with_unlimited_locked_memory;
use crate::{BpfError, relink};

/// The number of CPUs that could ever be online, and so the size of an array with an entry for each.
pub fn possible_cpus() -> Result<u32, BpfError> {
    aya::util::nr_cpus().map_err(|(_, error)| BpfError::new(error))?.try_into().map_err(BpfError::new)
}

/// An object file, and what to change in it before it is loaded.
pub struct Loader<'a> {
    elf: &'a [u8],
    constants: Vec<(&'a str, Vec<u8>)>,
    map_sizes: Vec<(&'a str, u32)>,
}

/// A loaded object. Dropping it detaches its programs and frees its maps.
pub struct Object(Ebpf);

/// Lets aya, which has a trait of its own for plain data, take the types that bytemuck has checked.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Plain<T>(pub(crate) T);

// SAFETY: it has the layout of `T`, and bytemuck's `Pod` promises that `T` has no padding and that any bytes are valid.
#[expect(unsafe_code, reason = "aya's trait is unsafe")]
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// The kernel's types take tens of megabytes while they are parsed, which glibc would keep from the system.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "libc's functions are unsafe"))]
fn release_freed_memory() {
    // SAFETY: it takes a plain number, and touches only memory that has been freed.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The ELF parser reads the headers in place, so they must be aligned.
fn aligned<T>(elf: &[u8], read: impl FnOnce(&[u8]) -> T) -> T {
    let mut words = vec![0u64; elf.len().div_ceil(8)];
    let copy = &mut bytemuck::cast_slice_mut(&mut words)[..elf.len()];
    copy.copy_from_slice(elf);
    read(copy)
}

/// The running kernel's BTF.
pub(crate) struct KernelTypes(Btf);

impl KernelTypes {
    /// Parses them for as long as `load` takes.
    pub(crate) fn with(load: impl FnOnce(&Self) -> Result<(), BpfError>) -> Result<(), BpfError> {
        let types = Self(Btf::from_sys_fs().map_err(BpfError::new)?);
        let loaded = with_unlimited_locked_memory(|| load(&types));
        drop(types);
        release_freed_memory();
        loaded
    }

    pub(crate) fn has_tracepoint(&self, name: &str) -> bool {
        self.0.id_by_type_name_kind(&format!("btf_trace_{name}"), BtfKind::Typedef).is_ok()
    }
}

impl<'a> Loader<'a> {
    /// Starts from the bytes of an object file, as `include_bytes!` gives them.
    pub fn new(elf: &'a [u8]) -> Self {
        Self { elf, constants: Vec::new(), map_sizes: Vec::new() }
    }

    /// Sets a `const volatile` global. The verifier knows its value, and drops the code that it rules out.
    pub fn constant(mut self, name: &'a str, value: impl Pod) -> Self {
        self.constants.push((name, bytemuck::bytes_of(&value).to_vec()));
        self
    }

    /// Sets the `max_entries` of a map.
    pub fn max_entries(mut self, map: &'a str, entries: u32) -> Self {
        self.map_sizes.push((map, entries));
        self
    }

    /// Creates the maps, and relocates the programs for the running kernel. None of them runs yet.
    pub fn load(self) -> Result<Object, BpfError> {
        let mut loader = EbpfLoader::new();
        for (name, value) in &self.constants {
            loader.override_global(name, value.as_slice(), true);
        }
        for (map, entries) in self.map_sizes {
            loader.map_max_entries(map, entries);
        }
        let loaded = aligned(self.elf, |elf| with_unlimited_locked_memory(|| loader.load(elf)));
        drop(loader);
        release_freed_memory();
        loaded.map(Object).map_err(BpfError::new)
    }
}

impl Object {
    /// Attaches the `tp_btf` programs with these names, in order, each to the tracepoint of the same name. All of them
    /// pass the verifier first, so that they start within moments of each other.
    pub fn attach_tracepoints(&mut self, names: &[&str]) -> Result<(), BpfError> {
        KernelTypes::with(|types| self.attach_tracepoints_with(types, names))
    }

    pub(crate) fn attach_tracepoints_with(
        &mut self,
        types: &KernelTypes,
        names: &[&str],
    ) -> Result<(), BpfError> {
        for name in names {
            self.program::<BtfTracePoint>(name)?.load(name, &types.0).map_err(BpfError::new)?;
        }
        names.iter().try_for_each(|name| {
            self.program::<BtfTracePoint>(name)?.attach().map(drop).map_err(BpfError::new)
        })
    }

    /// Attaches the `kprobe` program `name` to the entry of a kernel's `function`.
    pub(crate) fn attach_kprobe(&mut self, name: &str, function: &str) -> Result<(), BpfError> {
        let program = self.program::<KProbe>(name)?;
        program.load().and_then(|()| program.attach(function, 0)).map(drop).map_err(BpfError::new)
    }

    /// Has the verifier check the `iter/task` program `name`.
    pub(crate) fn load_task_iterator(&mut self, types: &KernelTypes, name: &str) -> Result<(), BpfError> {
        self.program::<Iter>(name)?.load("task", &types.0).map_err(BpfError::new)
    }

    /// Runs that program for each task in our pid namespace.
    pub(crate) fn iterate_tasks(&mut self, name: &str) -> Result<(), BpfError> {
        let program = self.program::<Iter>(name)?;
        let link = program.attach().and_then(|link| program.take_link(link)).map_err(BpfError::new)?;
        std::io::copy(&mut link.into_file().map_err(BpfError::new)?, &mut std::io::sink())?;
        Ok(())
    }

    /// Has the verifier check the `perf_event` program `name`, and returns it for [links](crate::syscall::link_event).
    pub(crate) fn event_program(&mut self, name: &str) -> Result<OwnedFd, BpfError> {
        let program = self.program::<PerfEvent>(name)?;
        program.load().map_err(BpfError::new)?;
        program.fd().map_err(BpfError::new)?.as_fd().try_clone_to_owned().map_err(BpfError::new)
    }

    /// The same for the `uprobe` program `name`, for a link or else for perf events. `elf` is what the object was loaded from.
    pub(crate) fn probe_program(&self, elf: &[u8], name: &str, for_link: bool) -> Result<OwnedFd, BpfError> {
        let program = aligned(elf, |elf| relink::probe_program(&self.0, elf, name, for_link));
        release_freed_memory();
        program
    }

    /// Takes a map out, as one of aya's types. The programs that use it must have been loaded.
    pub(crate) fn take<M: TryFrom<Map, Error = aya::maps::MapError>>(
        &mut self,
        name: &str,
    ) -> Result<M, BpfError> {
        self.0.take_map(name).ok_or_else(|| BpfError::missing("map", name))?.try_into().map_err(BpfError::new)
    }

    /// Another descriptor for an array, of values or of maps.
    pub(crate) fn descriptor(&mut self, array: &str) -> Result<OwnedFd, BpfError> {
        let (Map::Array(data) | Map::ArrayOfMaps(data)) = self.map(array)? else {
            return Err(BpfError::missing("array", array));
        };
        data.fd().as_fd().try_clone_to_owned().map_err(BpfError::new)
    }

    /// Sets an entry of a hash map.
    pub fn insert<K: Pod, V: Pod>(&mut self, map: &str, key: K, value: V) -> Result<(), BpfError> {
        let mut map = HashMap::<_, Plain<K>, Plain<V>>::try_from(self.map(map)?).map_err(BpfError::new)?;
        map.insert(Plain(key), Plain(value), 0).map_err(BpfError::new)
    }

    /// An element of an array map.
    pub fn get<V: Pod>(&mut self, array: &str, index: u32) -> Result<V, BpfError> {
        Ok(self.array(array)?.get(&index, 0).map_err(BpfError::new)?.0)
    }

    /// Sets an element of an array map.
    pub fn set<V: Pod>(&mut self, array: &str, index: u32, value: V) -> Result<(), BpfError> {
        self.array(array)?.set(index, Plain(value), 0).map_err(BpfError::new)
    }

    /// Removes the chosen entries from a hash map, and passes them to `take`. The programs must have stopped writing
    /// to those entries, or what they add meanwhile is lost.
    pub fn drain<K: Pod, V: Pod>(
        &mut self,
        map: &str,
        is_chosen: impl Fn(&K) -> bool,
        mut take: impl FnMut(K, V),
    ) -> Result<(), BpfError> {
        let mut map = HashMap::<_, Plain<K>, Plain<V>>::try_from(self.map(map)?).map_err(BpfError::new)?;
        // Removing a key during the iteration would make it start over.
        let keys = map.keys().collect::<Result<Vec<_>, _>>().map_err(BpfError::new)?;
        for key in keys.into_iter().filter(|key| is_chosen(&key.0)) {
            take(key.0, map.get(&key, 0).map_err(BpfError::new)?.0);
            map.remove(&key).map_err(BpfError::new)?;
        }
        Ok(())
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P, BpfError>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program = self.0.program_mut(name).ok_or_else(|| BpfError::missing("program", name))?;
        program.try_into().map_err(BpfError::new)
    }

    fn map(&mut self, name: &str) -> Result<&mut Map, BpfError> {
        self.0.map_mut(name).ok_or_else(|| BpfError::missing("map", name))
    }

    fn array<V: Pod>(&mut self, name: &str) -> Result<Array<&mut MapData, Plain<V>>, BpfError> {
        self.map(name)?.try_into().map_err(BpfError::new)
    }
}
