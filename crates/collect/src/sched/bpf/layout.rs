//! The structures of `waits.bpf.c`. The loader refuses a map whose keys or values have another size.

use bytemuck::{Pod, Zeroable};

pub(super) const EPOCH: u32 = 0;
pub(super) const LOST: u32 = 1;
pub(super) const HAS_THROTTLE_CLOCK: u32 = 2;
pub(super) const IDLE: u64 = u64::MAX;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Who {
    pub(super) cgroup: u64,
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) process_birth: u32,
    pub(super) thread_birth: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TallyKey {
    pub(super) who: Who,
    pub(super) half: u32,
    shard: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sums {
    pub(super) count: u64,
    pub(super) total: u64,
    pub(super) longest: u64,
    pub(super) throttled: u64,
    pub(super) gaps: u64,
    pub(super) extrapolated: u64,
    pub(super) buckets: [u32; 256],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BehindKey {
    pub(super) victim: TallyKey,
    pub(super) occupant: Who,
    pub(super) is_suspect: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct NameKey {
    pub(super) who: Who,
    pub(super) half: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Name {
    pub(super) parent: u64,
    pub(super) text: [u8; 256],
}
