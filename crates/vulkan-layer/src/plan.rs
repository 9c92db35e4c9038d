//! The queries of one batch: where their results are copied to, and what those mean.
//!
//! A timestamp is copied as one word. Any other result is its values, and then a word that says whether it was available.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk;
use stallscope_gpu_channel::{Absence, MAX_PASSES, Submit, TimedPass, Work};

use crate::counters::Origin;
use crate::names::{Names, OpenLabels, Path};
use crate::queries::{Block, Kind, Pools, Query};
use crate::recorded::{Gaps, Mark, Recorded, Subject};
use crate::timebase::Timebase;

struct PlannedPass {
    name: u64,
    /// The words of its two timestamps.
    begin: usize,
    end: usize,
    performance: Option<Query>,
}

/// A pass that has begun.
struct OpenPass {
    subject: Subject,
    path: Path,
    begin: Option<usize>,
    /// How many labels were open when it began, and those directly inside it.
    depth: usize,
    inner: Vec<Arc<str>>,
}

pub(crate) struct Plan {
    pools: Arc<Pools>,
    family: u32,
    /// Each block with its first word. The first is that of the batch's own timestamps.
    blocks: Vec<(Block, usize)>,
    pub(crate) words: usize,
    /// The owners of the blocks, each with how often it had been submitted.
    owners: Vec<(Arc<Recorded>, u64)>,
    passes: Vec<PlannedPass>,
    open: Vec<OpenPass>,
    untimed: u64,
    gaps: Gaps,
}

impl Plan {
    pub(crate) fn new(pools: &Arc<Pools>, family: u32, bounds: Block) -> Self {
        let (blocks, words, owners, passes, open, untimed, gaps) = Default::default();
        let mut plan =
            Self { pools: Arc::clone(pools), family, blocks, words, owners, passes, open, untimed, gaps };
        plan.add_block(bounds);
        plan
    }

    /// The words that one result of `kind` takes. Those of the driver's counters cannot be copied.
    fn stride(&self, kind: Kind) -> usize {
        match kind {
            Kind::Bounds | Kind::Timestamp => 1,
            Kind::Graphics => self.pools.statistics.count_ones() as usize + 1,
            Kind::Occlusion | Kind::Compute => 2,
            Kind::Performance(_) => 0,
        }
    }

    fn add_block(&mut self, block: Block) {
        self.blocks.push((block, self.words));
        self.words += self.stride(block.kind) * block.used as usize;
    }

    /// Whether a second run of `buffer` would overwrite results of this batch.
    pub(crate) fn has_queries_of(&self, buffer: &Arc<Recorded>) -> bool {
        self.owners.iter().any(|(owner, _)| Arc::ptr_eq(owner, buffer)) && buffer.has_queries()
    }

    /// Adds the next command buffer of the batch.
    pub(crate) fn add(&mut self, buffer: &Arc<Recorded>, names: &mut Names, labels: &mut OpenLabels) {
        let first = self.blocks.len();
        buffer.queries.blocks.iter().for_each(|block| self.add_block(*block));
        self.owners.push((Arc::clone(buffer), buffer.submissions.fetch_add(1, Relaxed) + 1));
        self.gaps.add_all(&buffer.gaps);
        for mark in &buffer.marks {
            let word = |query: &Query| {
                let (block, word) = self.blocks[first + query.block];
                word + (query.index - block.first) as usize
            };
            match mark {
                Mark::PushLabel(label) => {
                    let around = self.open.last_mut().filter(|pass| pass.depth == labels.of_buffers.len());
                    around.into_iter().for_each(|pass| pass.inner.push(Arc::clone(label)));
                    labels.of_buffers.push(Arc::clone(label));
                }
                Mark::PopLabel => labels.of_buffers.pop(),
                Mark::Begin(subject, timestamp) => self.open.push(OpenPass {
                    subject: subject.clone(),
                    path: names.path(labels),
                    begin: timestamp.as_ref().map(word),
                    inner: Vec::new(),
                    depth: labels.of_buffers.len(),
                }),
                Mark::End { timestamp, performance } => {
                    self.end_pass(timestamp.as_ref().map(word), *performance, names)
                }
                Mark::Execute(inner) => self.add(inner, names, labels),
            }
        }
    }

    fn end_pass(&mut self, end: Option<usize>, performance: Option<Query>, names: &mut Names) {
        // A pass within secondary buffers that are timed as one is part of that.
        let Some(pass) = self.open.pop().filter(|_| self.open.is_empty()) else { return };
        let Some((begin, end)) = pass.begin.zip(end).filter(|_| self.passes.len() < MAX_PASSES) else {
            self.untimed += 1;
            return self.gaps.add(Kind::Performance(self.family), Absence::Dropped);
        };
        // Some programs label a pass from inside it.
        let path = match &pass.inner[..] {
            [label] if pass.subject.work == Work::Render && pass.path == Path::default() => {
                names.within(pass.path, label)
            }
            _ => pass.path,
        };
        self.passes.push(PlannedPass { name: names.id(path, &pass.subject), begin, end, performance });
    }

    /// Records what comes before the batch.
    ///
    /// # Safety
    /// `buffer` is being recorded, for the family of the batch.
    pub(crate) unsafe fn reset(&self, buffer: vk::CommandBuffer) {
        let (driver, (bounds, _)) = (&self.pools.driver, self.blocks[0]);
        // SAFETY: earlier runs of these queries are before this on the same queue, or are done.
        unsafe {
            for (block, _) in &self.blocks {
                driver.api.cmd_reset_query_pool(buffer, block.pool, block.first, block.used);
            }
            driver.timestamp(buffer, bounds.pool, bounds.first);
        }
    }

    /// Records what comes after it, which copies the results to a word of a buffer if there is room for them.
    ///
    /// # Safety
    /// As for [`Self::reset`], and nothing else uses those words.
    pub(crate) unsafe fn copy(&self, buffer: vk::CommandBuffer, to: Option<(vk::Buffer, usize)>) {
        type Flags = vk::QueryResultFlags;
        let (driver, (bounds, _)) = (&self.pools.driver, self.blocks[0]);
        // SAFETY: the caller vouches for the buffer.
        unsafe { driver.timestamp(buffer, bounds.pool, bounds.first + 1) };
        let Some((to, start)) = to else { return };
        for (block, word) in &self.blocks {
            // A timestamp is written as soon as the work before it is done. The others are then, too, but a driver may
            // never make those of further views available, and the queue would hang on them.
            let flags = match block.kind {
                Kind::Bounds | Kind::Timestamp => Flags::TYPE_64 | Flags::WAIT,
                Kind::Performance(_) => continue,
                _ => Flags::TYPE_64 | Flags::WITH_AVAILABILITY,
            };
            let (offset, stride) = (8 * (start + word) as u64, 8 * self.stride(block.kind) as u64);
            // SAFETY: the caller vouches for the words.
            unsafe {
                driver.api.cmd_copy_query_pool_results(
                    buffer,
                    block.pool,
                    block.first,
                    block.used,
                    to,
                    offset,
                    stride,
                    flags,
                );
            }
        }
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
            .dst_access_mask(vk::AccessFlags::HOST_READ);
        let (from, to) = (vk::PipelineStageFlags::TRANSFER, vk::PipelineStageFlags::HOST);
        // SAFETY: the caller vouches for the buffer.
        unsafe {
            driver.api.cmd_pipeline_barrier(buffer, from, to, Default::default(), &[barrier], &[], &[])
        };
    }

    /// The sum of one of the values of all queries of `kind`.
    fn sum(&self, results: &[u64], kind: Kind, position: usize) -> Result<f64, Absence> {
        self.gaps.check(kind)?;
        let (stride, mut sum) = (self.stride(kind), 0.0);
        for (block, word) in self.blocks.iter().filter(|(block, _)| block.kind == kind) {
            for (result, index) in results[*word..].chunks(stride).zip(0..block.used) {
                match result[stride - 1] {
                    0 if block.begun >> index & 1 == 1 => return Err(Absence::Pending),
                    0 => {}
                    _ => sum += result[position] as f64,
                }
            }
        }
        Ok(sum)
    }

    /// The driver's counters with their numbers. Rates are averaged over the time of the `passes`.
    fn drivers_values(&self, passes: &[TimedPass]) -> Result<Vec<(usize, f64)>, Absence> {
        let Some(counters) = self.pools.counters.of_driver.get(&self.family) else { return Ok(Vec::new()) };
        self.gaps.check(Kind::Performance(self.family))?;
        // These results are still in their queries, which a later submit of the same buffer has reset.
        if self
            .owners
            .iter()
            .any(|(owner, count)| owner.submissions.load(Relaxed) != *count && owner.has_queries())
        {
            return Err(Absence::Dropped);
        }
        let (mut values, mut results) =
            (Vec::from_iter(counters.iter().map(|it| (it.0, 0.0))), vec![0u64; counters.len()]);
        let (api, bytes) = (&self.pools.driver.api, size_of_val(&*results));
        let whole: u64 = passes.iter().map(|pass| pass.length.max(1)).sum();
        for (planned, pass) in self.passes.iter().zip(passes) {
            let Query { pool, index, .. } = planned.performance.ok_or(Absence::Uncountable)?;
            let (read, to) = (api.fp_v1_0().get_query_pool_results, results.as_mut_ptr().cast());
            // SAFETY: the batch is done, and there is room for each of the pool's counters.
            let result =
                unsafe { read(api.handle(), pool, index, 1, bytes, to, bytes as u64, Default::default()) };
            result.result().map_err(|_| Absence::Pending)?;
            for (((_, sum), (_, counter)), result) in values.iter_mut().zip(counters).zip(&results) {
                let weight = if counter.is_rate { pass.length.max(1) as f64 / whole as f64 } else { 1.0 };
                *sum += weight * counter.value(result.to_ne_bytes()).ok_or(Absence::Pending)?;
            }
        }
        Ok(values)
    }

    /// Completes `submit` from the `results`, which were all zero before the batch ran. It was done by `now`.
    pub(crate) fn read(
        &self,
        results: Option<&[u64]>,
        timebase: &mut Timebase,
        now: u64,
        submit: Submit,
    ) -> Submit {
        let counters = &self.pools.counters.all;
        let without = |reason: Absence, submit: Submit| Submit {
            values: vec![Err(reason); counters.len()],
            start: submit.at,
            untimed: self.untimed + self.passes.len() as u64,
            ..submit
        };
        let Some(results) = results else { return without(Absence::Dropped, submit) };
        let length = u64::try_from(timebase.between(results[0], results[1])).ok();
        // A clock that jumped gives a length that does not fit between the submit and now.
        let is_plausible = |length: &u64| results[..2] != [0, 0] && length / 2 <= now - submit.at;
        let Some(length) = length.filter(is_plausible) else { return without(Absence::Pending, submit) };
        let offset = |word: usize| timebase.between(results[0], results[word]).clamp(0, length as i64) as u64;
        let timed = |pass: &PlannedPass| TimedPass {
            name: pass.name,
            offset: offset(pass.begin),
            length: offset(pass.end).saturating_sub(offset(pass.begin)),
        };
        let passes: Vec<TimedPass> = self.passes.iter().map(timed).collect();
        let of_driver = self.drivers_values(&passes);
        let value = |number: usize| match counters[number].origin {
            Origin::Timestamps => Ok(length as f64),
            Origin::Graphics(bit) => {
                self.sum(results, Kind::Graphics, (self.pools.statistics & (bit - 1)).count_ones() as usize)
            }
            Origin::Occlusion => self.sum(results, Kind::Occlusion, 0),
            // On its queues for compute alone, radv 22.3 completes the query without having counted.
            Origin::Compute => match self.sum(results, Kind::Compute, 0) {
                Ok(0.0) if self.owners.iter().any(|(owner, _)| owner.has_invocations) => {
                    Err(Absence::Uncountable)
                }
                sum => sum,
            },
            Origin::Driver => {
                let found = of_driver.as_ref().map_err(|reason| *reason)?.iter().find(|it| it.0 == number);
                found
                    .map(|it| it.1)
                    .or((self.passes.is_empty() && self.untimed == 0).then_some(0.0))
                    .ok_or(Absence::Uncountable)
            }
        };
        Submit {
            values: (0..counters.len()).map(value).collect(),
            start: timebase.place(results[0], length, submit.at..=now),
            passes,
            untimed: self.untimed,
            ..submit
        }
    }
}
