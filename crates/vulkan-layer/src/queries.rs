//! Our query pools, which are lent out in blocks.

use std::sync::{Arc, Mutex};

use ash::vk;
use rustc_hash::FxHashMap;

use crate::counters::{COMPUTE_STATISTIC, Counters, Origin};
use crate::driver::Driver;

const POOL_QUERIES: u32 = 2048;
/// For each kind. It bounds what a program with very many command buffers costs.
const MAX_POOLS: usize = 128;

/// What a query counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// The two timestamps around a batch.
    Bounds,
    /// Those around passes.
    Timestamp,
    Graphics,
    Occlusion,
    Compute,
    /// The driver's counters, on one family of queues.
    Performance(u32),
}

impl Kind {
    /// With multiview, a query in a subpass takes one place for each of up to 32 views.
    fn block_size(self) -> u32 {
        match self {
            Self::Bounds => 2,
            Self::Timestamp | Self::Graphics | Self::Occlusion | Self::Compute => 32,
            Self::Performance(_) => 8,
        }
    }
}

/// A run of queries in one pool.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) kind: Kind,
    pub(crate) pool: vk::QueryPool,
    pub(crate) first: u32,
    pub(crate) used: u32,
    /// A bit for each query that was begun. The others are those of further views.
    pub(crate) begun: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Query {
    pub(crate) pool: vk::QueryPool,
    pub(crate) index: u32,
    /// Which of its owner's blocks it is in.
    pub(crate) block: usize,
}

#[derive(Default)]
struct Stock {
    pools: Vec<vk::QueryPool>,
    free: Vec<(vk::QueryPool, u32)>,
}

/// A device with what is counted on it, and its pools.
pub(crate) struct Pools {
    pub(crate) driver: Driver,
    pub(crate) counters: Counters,
    /// The bits of the statistics of [`Kind::Graphics`].
    pub(crate) statistics: u32,
    stocks: Mutex<FxHashMap<Kind, Stock>>,
}

impl Pools {
    pub(crate) fn new(driver: Driver, counters: Counters) -> Self {
        Self { driver, statistics: counters.graphics_statistics(), counters, stocks: Mutex::default() }
    }

    pub(crate) fn counts(&self, kind: Kind) -> bool {
        match kind {
            Kind::Bounds | Kind::Timestamp => true,
            Kind::Graphics => self.statistics != 0,
            Kind::Occlusion => self.counters.has(Origin::Occlusion),
            Kind::Compute => self.counters.has(Origin::Compute),
            Kind::Performance(family) => self.counters.of_driver.contains_key(&family),
        }
    }

    fn create(&self, kind: Kind) -> Option<vk::QueryPool> {
        let (indices, mut performance): (Vec<u32>, _);
        let plain = vk::QueryPoolCreateInfo::default().query_count(POOL_QUERIES);
        let statistics =
            |bits| plain.query_type(vk::QueryType::PIPELINE_STATISTICS).pipeline_statistics(bits);
        let info = match kind {
            Kind::Bounds | Kind::Timestamp => plain.query_type(vk::QueryType::TIMESTAMP),
            Kind::Graphics => statistics(vk::QueryPipelineStatisticFlags::from_raw(self.statistics)),
            Kind::Occlusion => plain.query_type(vk::QueryType::OCCLUSION),
            Kind::Compute => statistics(COMPUTE_STATISTIC),
            Kind::Performance(family) => {
                indices = self.counters.of_driver.get(&family)?.iter().map(|(_, it)| it.index).collect();
                performance = vk::QueryPoolPerformanceCreateInfoKHR::default()
                    .queue_family_index(family)
                    .counter_indices(&indices);
                plain.query_type(vk::QueryType::PERFORMANCE_QUERY_KHR).push_next(&mut performance)
            }
        };
        // SAFETY: the device was created with the features of all that it counts.
        unsafe { self.driver.api.create_query_pool(&info, None) }.ok()
    }

    fn lend(&self, kind: Kind) -> Option<Block> {
        let mut stocks = self.stocks.lock().ok()?;
        let stock = stocks.entry(kind).or_default();
        // A command buffer may use only one pool of the driver's counters.
        let most = if matches!(kind, Kind::Performance(_)) { 1 } else { MAX_POOLS };
        if stock.free.is_empty() && stock.pools.len() < most {
            let pool = self.create(kind)?;
            stock.pools.push(pool);
            stock
                .free
                .extend((0..POOL_QUERIES).step_by(kind.block_size() as usize).map(|first| (pool, first)));
        }
        stock.free.pop().map(|(pool, first)| Block { kind, pool, first, used: 0, begun: 0 })
    }

    /// # Safety
    /// The device is idle, and is about to be destroyed.
    pub(crate) unsafe fn destroy(&self) {
        let stocks = self.stocks.lock().map(|mut stocks| std::mem::take(&mut *stocks)).unwrap_or_default();
        for pool in stocks.into_values().flat_map(|stock| stock.pools) {
            // SAFETY: the caller vouches for it.
            unsafe { self.driver.api.destroy_query_pool(pool, None) };
        }
    }
}

/// The blocks of one command buffer. Dropping it gives them back.
pub(crate) struct Queries {
    pub(crate) pools: Arc<Pools>,
    pub(crate) blocks: Vec<Block>,
}

impl Queries {
    pub(crate) fn new(pools: &Arc<Pools>) -> Self {
        Self { pools: Arc::clone(pools), blocks: Vec::new() }
    }

    /// The first of `count` queries that follow each other.
    pub(crate) fn take(&mut self, kind: Kind, count: u32) -> Option<Query> {
        let last = self.blocks.iter().rposition(|block| block.kind == kind);
        let place = match last.filter(|last| self.blocks[*last].used + count <= kind.block_size()) {
            Some(last) => last,
            None => {
                self.blocks.push(self.pools.lend(kind)?);
                self.blocks.len() - 1
            }
        };
        let block = &mut self.blocks[place];
        let query = Query { pool: block.pool, index: block.first + block.used, block: place };
        block.begun |= 1 << block.used;
        block.used += count;
        Some(query)
    }
}

impl Drop for Queries {
    fn drop(&mut self) {
        let Some(Ok(mut stocks)) = (!self.blocks.is_empty()).then(|| self.pools.stocks.lock()) else {
            return;
        };
        for block in &self.blocks {
            stocks.entry(block.kind).or_default().free.push((block.pool, block.first));
        }
    }
}
