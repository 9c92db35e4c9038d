//! The structures and constants of `sampler.bpf.c` and its headers.

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

pub(super) const PIECE: u16 = 0;
pub(super) const EXEC: u16 = 2;
pub(super) const HEAP: u16 = 3;
pub(super) const WRITERS: usize = 9;
pub(super) const GRANULE_BITS: u32 = 14;
pub(super) const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 33 } else { 17 };
pub(super) const IP: usize = if cfg!(target_arch = "aarch64") { 32 } else { 8 };

pub(super) const IN_KERNEL: u16 = 1;
pub(super) const HAS_REGISTERS: u16 = 2;
pub(super) const IS_32_BIT: u16 = 4;
pub(super) const IS_FULL: u16 = 8;
pub(super) const IN_EXEC: u16 = 16;

pub(super) const SAMPLE: u16 = 0;
pub(super) const LAST_STACK: u16 = 1;
pub(super) const LAST_COUNTS: u16 = 2;
pub(super) const PROGRAM_START: u16 = 3;
pub(super) const THREAD_EXIT: u16 = 4;
pub(super) const WAKER: u16 = 5;
pub(super) const RESUMED: u16 = 6;
pub(super) const FOUND_BLOCKED: u16 = 7;
pub(super) const STILL_BLOCKED: u16 = 8;
pub(super) const HEAP_CALL: u16 = 9;

/// The `T` that `bytes` start with, and the rest.
pub(super) fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    bytes.split_at_checked(size_of::<T>()).map(|(start, rest)| (pod_read_unaligned(start), rest))
}

/// What every record of a ring starts with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    pub(super) kind: u16,
    pub(super) writer: u16,
    pub(super) cpu: u32,
    /// The same in a capture and its pieces.
    pub(super) serial: u32,
    /// How many bytes of the stack or the heap follow.
    pub(super) length: u32,
}

/// Its bytes follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Piece {
    pub(super) record: Record,
    pub(super) address: u64,
}

/// Its registers, its counts, its call chain and the details of its occasion follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Capture {
    pub(super) record: Record,
    pub(super) time: u64,
    pub(super) ip: u64,
    pub(super) period: u64,
    pub(super) enabled: u64,
    pub(super) running: u64,
    pub(super) copy_end: u64,
    pub(super) cgroup: u64,
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) stands_for: u32,
    pub(super) event: u16,
    pub(super) flags: u16,
    pub(super) top_source: u16,
    pub(super) counts: u16,
    pub(super) chain: u16,
    pub(super) occasion: u16,
}

/// What the program must know of an event that samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SampledEvent {
    /// The counters whose times on the PMU add up to its own, as bits: those of the groups that take turns with it.
    pub turns: u64,
    /// The first counter of its group.
    pub first_counter: u32,
    /// How many its group has, or 0 if it does not read them.
    pub counters: u32,
    /// About how many nanoseconds 256 units of its period last, or 0 if they are not time.
    pub ns_per_256: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TopKey {
    pub(super) granule: u64,
    pub(super) pid: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Top {
    pub(super) top: u64,
    pub(super) slot: u64,
    pub(super) word: u64,
}
