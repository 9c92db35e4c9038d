//! The reader's side of `allocator.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{Array, HashMap, MapData};
use bytemuck::{Pod, Zeroable};
use stallscope_perf::live::Uprobe;
use stallscope_types::{Address, FileOffset, Pid, ProbeMethod};

use crate::probe::{Support, path_of};
use crate::{BpfError, Loader, Object, syscall};

const STEPPED_HITS: u32 = 0;
const EMULATED_HITS: u32 = 1;
const IS_SAMPLING: u32 = 2;
const BLOCKS_PURGED: u32 = 4;
const EMULATED: u64 = 1 << 8;
const OPEN_CALLS: u32 = 16_384;
/// The program's pacing keeps the table below this.
const SAMPLED_BLOCKS: u32 = 131_072;
const CERTAIN: f64 = (1u64 << 32) as f64;

/// What a probe's instruction is: the start of a function with certain arguments, or a return from any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AllocatorSite {
    /// A return.
    Returns,
    /// A jump to a function that will return its first argument.
    PassesOn,
    /// As `malloc`.
    SizeFirst,
    /// As `memalign`.
    SizeSecond,
    /// As `calloc`.
    CountAndSize,
    /// As `posix_memalign`.
    SizeThird,
    /// As `realloc`.
    Resizes,
    /// As `reallocarray`.
    ResizesArray,
    /// As `free`.
    Frees,
    /// As `mmap`.
    Maps,
    /// As `munmap`.
    Unmaps,
    /// As `mremap`.
    Remaps,
}

/// An instruction to probe.
#[derive(Clone, Copy, Debug)]
pub struct AllocatorProbe {
    /// Its place in its file.
    pub offset: FileOffset,
    /// What it is.
    pub site: AllocatorSite,
    /// Whether the kernel [emulates](crate::probe::is_emulated) it.
    pub is_emulated: bool,
}

impl AllocatorProbe {
    fn cookie(&self) -> u64 {
        self.site as u64 + if self.is_emulated { EMULATED } else { 0 }
    }
}

/// What a call did to a process's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeapCall {
    /// It gave out memory, which had this `chance` of being sampled. This comes with a stack.
    Allocated {
        /// Its start.
        address: Address,
        /// Its bytes.
        size: u64,
        /// From 0 to 1.
        chance: f64,
        /// For a mapping, an address in the allocator's code, or zero if that cannot have made the call.
        mapping: Option<Address>,
    },
    /// It freed a block that was sampled.
    Freed(Address),
    /// It unmapped so many bytes.
    Unmapped(Address, u64),
    /// It moved or resized a mapping, from the first start and size to the second.
    Remapped([(Address, u64); 2]),
    /// It set a seccomp filter, under which the heap layer stops.
    Confined,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Details {
    address: u64,
    size: u64,
    old_address: u64,
    old_size: u64,
    chance: u64,
    kind: u64,
}

impl Details {
    pub(super) fn parse(self) -> Option<HeapCall> {
        let (address, size, chance) = (Address(self.address), self.size, self.chance as f64 / CERTAIN);
        Some(match self.kind {
            0 => HeapCall::Allocated { address, size, chance, mapping: None },
            1 => HeapCall::Allocated { address, size, chance, mapping: Some(Address(0)) },
            2 => HeapCall::Freed(address),
            3 => HeapCall::Unmapped(address, size),
            4 => HeapCall::Remapped([(Address(self.old_address), self.old_size), (address, size)]),
            _ => return None,
        })
    }
}

impl Loader<'_> {
    pub(super) fn allocator(self, is_probed: bool) -> Self {
        self.constant("page_bytes", rustix::param::page_size() as u64)
            .max_entries("open_calls", if is_probed { OPEN_CALLS } else { 1 })
            .max_entries("sampled_blocks", if is_probed { SAMPLED_BLOCKS } else { 1 })
    }
}

/// The program behind probes on allocators. It only counts their hits until it is told to sample.
pub struct AllocatorProgram {
    program: OwnedFd,
    support: Support,
    states: Array<MapData, u64>,
    blocks: HashMap<MapData, [u64; 2], u32>,
}

impl AllocatorProgram {
    pub(super) fn load(object: &mut Object, elf: &[u8], support: Support) -> Result<Self, BpfError> {
        let program = object.probe_program(elf, "allocator_probe", support.method == ProbeMethod::Multi)?;
        Ok(Self {
            program,
            support,
            states: object.take("allocator_states")?,
            blocks: object.take("sampled_blocks")?,
        })
    }

    /// Probes the `sites` of `file` in a process, until the descriptors are closed. Those may close one at a time, and then
    /// in the order of the sites.
    pub fn attach(&self, pid: Pid, file: &File, sites: &[AllocatorProbe]) -> io::Result<Vec<OwnedFd>> {
        let (path, program, thread) = (path_of(file)?, self.program.as_fd(), pid.main_thread());
        if self.support.method == ProbeMethod::Multi {
            let (offsets, cookies): (Vec<_>, Vec<_>) =
                sites.iter().map(|site| (site.offset.0, site.cookie())).unzip();
            return Ok(vec![syscall::link_uprobes(program, thread, &path, &offsets, &cookies)?]);
        }
        let link = |site: &AllocatorProbe| {
            let event = Uprobe::open(self.support.uprobe_pmu, &path, site.offset, thread)?;
            syscall::link_event(program, event.as_fd(), site.cookie())
        };
        sites.iter().map(link).collect()
    }

    /// How often its probes have been hit: those that the kernel single-steps, and those that it emulates.
    pub fn hits(&self) -> Result<[u64; 2], BpfError> {
        let count = |kind| self.states.get(&kind, 0).map_err(BpfError::new);
        Ok([count(STEPPED_HITS)?, count(EMULATED_HITS)?])
    }

    /// Starts or stops the sampling.
    pub fn set_sampling(&mut self, is_sampling: bool) -> Result<(), BpfError> {
        self.states.set(IS_SAMPLING, u64::from(is_sampling), 0).map_err(BpfError::new)
    }

    /// Forgets the sampled blocks of processes that have `ended`.
    pub fn purge(&mut self, ended: &[Pid]) -> Result<(), BpfError> {
        let keys = self.blocks.keys().filter_map(Result::ok).take(SAMPLED_BLOCKS as usize);
        let stale: Vec<[u64; 2]> = keys.filter(|[pid, _]| ended.contains(&Pid(*pid as u32))).collect();
        let purged = stale.iter().filter(|key| self.blocks.remove(key).is_ok()).count() as u64;
        let before = self.states.get(&BLOCKS_PURGED, 0).map_err(BpfError::new)?;
        self.states.set(BLOCKS_PURGED, before + purged, 0).map_err(BpfError::new)
    }
}
