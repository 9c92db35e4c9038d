//! What the hardware says about a sampled load or store.

use stallscope_types::{Address, Direction, Supplier};

// Fields of `perf_mem_data_src`.
const LOAD: u64 = 0x2;
const STORE: u64 = 0x4;
const LEVELS: u64 = 0x3ffe << 5;
const SNOOP_HITM: u64 = 0x10 << 19;
const LOCKED: u64 = 0x2 << 24;
const LEVEL_NUMBER_AT: u32 = 33;
const NO_LEVEL_NUMBER: u64 = 0xf;
const SNOOP_FORWARD_OR_PEER: u64 = 0x3 << 38;

/// A load or a store that the hardware sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryAccess {
    /// The data's address.
    pub address: Address,
    /// What was done to it.
    pub direction: Direction,
    /// The cycles that it took; zero if unknown.
    pub latency: u32,
    /// Where the data came from.
    pub supplier: Supplier,
}

impl MemoryAccess {
    /// From a sample's address, data source and weight. `None` for an operation that touched no memory.
    pub(crate) fn from_fields(address: u64, source: u64, weight: u64) -> Option<Self> {
        let has = |bits: u64| source & bits != 0;
        let direction = match (has(LOAD), has(STORE)) {
            (false, false) => return None,
            (true, false) if !has(LOCKED) => Direction::Read,
            (false, true) if !has(LOCKED) => Direction::Write,
            _ => Direction::ReadWrite,
        };
        let has_level = has(LEVELS) || !matches!(source >> LEVEL_NUMBER_AT & 0xf, 0 | NO_LEVEL_NUMBER);
        let supplier = match has(LOAD) {
            true if has(SNOOP_HITM) => Supplier::ModifiedPeer,
            true if has(SNOOP_FORWARD_OR_PEER) => Supplier::Peer,
            true if has_level => Supplier::Ordinary,
            _ => Supplier::Unknown,
        };
        // In the weight's newer layout the low half is the cache's latency, and the rest is the pipeline's.
        (address != 0).then_some(Self {
            address: Address(address),
            direction,
            latency: weight as u32,
            supplier,
        })
    }
}
