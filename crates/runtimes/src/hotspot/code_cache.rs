//! Finding the blob around an address.
//!
//! Each heap of the code cache is divided into segments, and has a map with a byte for each. That byte says how many
//! segments to go back towards the start of the block, which has a zero.

use std::ops::Range;

use super::vm_structs::VmStructs;
use crate::Memory;

const MOST_HEAPS: u32 = 8;
const FREE: u8 = 0xff;
const MAP_BYTES_IN_A_READ: u64 = 1024;
/// With those, the largest blob has a million segments.
const MOST_READS: usize = 1024;

struct Heap {
    /// What is reserved for it.
    memory: Range<u64>,
    map: u64,
    segment_bits: u32,
}

pub(super) struct CodeCache {
    heaps: Vec<Heap>,
    /// In a block: the offset of the flag that says that it is in use, and that of its blob.
    used: u64,
    header_bytes: u64,
}

impl Heap {
    fn read(memory: &dyn Memory, structs: &VmStructs, address: u64) -> Option<Self> {
        let bound = |space: &str, bound: &str| {
            memory.word(address, structs.field(space)?.checked_add(structs.field(bound)?)?)
        };
        let [low, high] = ["VirtualSpace::_low_boundary", "VirtualSpace::_high_boundary"];
        Some(Self {
            memory: bound("CodeHeap::_memory", low)?..bound("CodeHeap::_memory", high)?,
            map: bound("CodeHeap::_segmap", low)?,
            segment_bits: memory
                .u32(address, structs.field("CodeHeap::_log2_segment_size")?)
                .filter(|bits| *bits < 16)?,
        })
    }

    fn block_around(&self, memory: &dyn Memory, address: u64) -> Option<u64> {
        let mut segment = (address - self.memory.start) >> self.segment_bits;
        for _ in 0..MOST_READS {
            let first = segment.saturating_sub(MAP_BYTES_IN_A_READ - 1);
            let map = memory.fields(self.map.checked_add(first)?, segment + 1 - first)?;
            while let Some(back) = segment.checked_sub(first).and_then(|index| map.byte(index)) {
                match back {
                    0 => return Some(self.memory.start + (segment << self.segment_bits)),
                    FREE => return None,
                    _ => segment = segment.checked_sub(back.into())?,
                }
            }
        }
        None
    }
}

impl CodeCache {
    pub(super) fn read(memory: &dyn Memory, structs: &VmStructs) -> Option<Self> {
        let heaps = match structs.pointer(memory, "CodeCache::_heaps") {
            Some(array) => {
                let count = structs.either("GrowableArrayBase::_len", "GenericGrowableArray::_len")?;
                let count = memory.u32(array, count)?.min(MOST_HEAPS);
                memory
                    .fields(memory.word(array, structs.field("GrowableArray<int>::_data")?)?, 8 * count)?
                    .words()
                    .collect()
            }
            None => vec![structs.pointer(memory, "CodeCache::_heap")?],
        };
        Some(Self {
            heaps: heaps.into_iter().map(|heap| Heap::read(memory, structs, heap)).collect::<Option<_>>()?,
            used: structs.field("HeapBlock::Header::_used")?,
            header_bytes: structs.size("HeapBlock")?,
        })
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.memory.contains(&address))
    }

    /// The address of the blob around `address`.
    pub(super) fn blob_around(&self, memory: &dyn Memory, address: u64) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.memory.contains(&address))?;
        let block = heap.block_around(memory, address)?;
        let is_used = memory.fields(block, self.header_bytes)?.byte(self.used)? != 0;
        block.checked_add(self.header_bytes).filter(|_| is_used)
    }
}
