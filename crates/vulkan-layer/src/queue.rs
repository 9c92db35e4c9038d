//! Our command buffers around the batches of one queue, and finding out when they are done.
//!
//! A fence is signalled once all that was submitted before it is done. A call that has none gets one of ours. Where the program
//! gives its own, we look at that until the program resets, exports or destroys it.

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;
use stallscope_gpu_channel::{Submit, clock};

use crate::batch::Batch;
use crate::chain::Without;
use crate::driver::HostBuffer;
use crate::names::{Names, OpenLabels};
use crate::objects::Objects;
use crate::plan::Plan;
use crate::queries::{Kind, Pools, Queries};
use crate::timebase::{Calibrator, Timebase};

/// The ring of results has room for about 25,000 passes.
const RING_WORDS: usize = 1 << 18;

/// Our two command buffers around a batch, and the timestamps in them.
struct Bracket {
    before: vk::CommandBuffer,
    after: vk::CommandBuffer,
    bounds: Queries,
}

/// A batch, or as much of one as has no command buffer twice.
struct Run {
    bracket: Bracket,
    plan: Plan,
    /// The ring and the first word of its results there, unless there was no room.
    results: Option<(vk::Buffer, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fence {
    Ours(vk::Fence),
    Programs(vk::Fence),
    /// A later one has to tell.
    None,
}

/// What we have added to one call that submits.
pub(crate) struct Call {
    runs: Vec<Run>,
    fence: Fence,
    /// Where the ring's head stood after its results.
    head: usize,
    /// What is known of each of its submits before they have run.
    submit: Submit,
}

impl Call {
    pub(crate) fn submits(&self) -> u64 {
        self.runs.len() as u64
    }
}

/// The arguments that go down in place of the program's, and what they point to.
pub(crate) struct Arguments<B: Batch> {
    pub(crate) batches: Vec<B>,
    pub(crate) fence: vk::Fence,
    _entries: Vec<(Vec<B::Entry>, Option<Without>)>,
}

pub(crate) struct Queue {
    pub(crate) labels: OpenLabels,
    handle: vk::Queue,
    id: [u32; 2],
    pools: Arc<Pools>,
    timebase: Timebase,
    command_pool: vk::CommandPool,
    /// Without memory for it, queries are still reset.
    ring: Option<HostBuffer>,
    /// The words that have ever been taken from the ring, and given back.
    head: usize,
    tail: usize,
    spare_brackets: Vec<Bracket>,
    spare_fences: Vec<vk::Fence>,
    in_flight: VecDeque<Call>,
}

impl Queue {
    pub(crate) fn new(pools: &Arc<Pools>, handle: vk::Queue, id: [u32; 2]) -> Option<Self> {
        let (driver, family) = (&pools.driver, id[0]);
        let valid_bits = driver.adapter.families.get(family as usize)?.timestamp_valid_bits;
        let command_pool = driver.command_pool(family)?;
        let ring = driver.host_buffer(8 * RING_WORDS, vk::BufferUsageFlags::TRANSFER_DST);
        let timebase = Timebase::new(driver.adapter.properties.limits.timestamp_period, valid_bits);
        let (labels, head, tail, spare_brackets, spare_fences, in_flight) = Default::default();
        let pools = Arc::clone(pools);
        Some(Self {
            labels,
            handle,
            id,
            pools,
            timebase,
            command_pool,
            ring,
            head,
            tail,
            spare_brackets,
            spare_fences,
            in_flight,
        })
    }

    fn open_run(&mut self) -> Option<Run> {
        let bracket = self.spare_brackets.pop().or_else(|| {
            let mut bounds = Queries::new(&self.pools);
            bounds.take(Kind::Bounds, 2)?;
            // SAFETY: the pool is used only by the thread that submits to this queue.
            let buffer = || unsafe { self.pools.driver.command_buffer(self.command_pool) };
            Some(Bracket { before: buffer()?, after: buffer()?, bounds })
        })?;
        Some(Run {
            plan: Plan::new(&self.pools, self.id[0], bracket.bounds.blocks[0]),
            bracket,
            results: None,
        })
    }

    /// Takes so many words from the ring, in one piece, and clears them.
    fn take_words(&mut self, words: usize) -> Option<(vk::Buffer, usize)> {
        let (ring, fits) = (self.ring.as_ref()?, self.head % RING_WORDS + words <= RING_WORDS);
        let start = if fits { self.head } else { self.head.next_multiple_of(RING_WORDS) };
        let oldest = if self.head == self.tail { start } else { self.tail };
        (start + words - oldest <= RING_WORDS).then(|| {
            (self.tail, self.head) = (oldest, start + words);
            // SAFETY: they lie in the ring, and belong to nothing that is in flight.
            unsafe { ring.start.cast::<u64>().add(start % RING_WORDS).write_bytes(0, words) };
            (ring.handle, start % RING_WORDS)
        })
    }

    fn close_run(&mut self, mut run: Run) -> Option<Run> {
        run.results = self.take_words(run.plan.words);
        let (Bracket { before, after, .. }, driver) = (&run.bracket, &self.pools.driver);
        // SAFETY: a spare bracket is not pending, and the words are this run's.
        unsafe {
            driver.record(*before, || run.plan.reset(*before))?;
            driver.record(*after, || run.plan.copy(*after, run.results))?;
        }
        Some(run)
    }

    /// `entries` with our command buffers around them, and between two runs of the same one.
    fn enclose<B: Batch>(
        &mut self,
        entries: &[B::Entry],
        objects: &Objects,
        names: &mut Names,
        runs: &mut Vec<Run>,
    ) -> Option<Vec<B::Entry>> {
        let (mut run, mut all) = (self.open_run()?, Vec::with_capacity(entries.len() + 2));
        all.push(B::entry(run.bracket.before));
        for entry in entries {
            if let Some(recorded) = objects.recorded(B::buffer(entry)) {
                if run.plan.has_queries_of(&recorded) {
                    let full = std::mem::replace(&mut run, self.open_run()?);
                    all.extend([full.bracket.after, run.bracket.before].map(B::entry));
                    runs.push(self.close_run(full)?);
                }
                run.plan.add(&recorded, names, &mut self.labels);
            }
            all.push(*entry);
        }
        all.push(B::entry(run.bracket.after));
        runs.push(self.close_run(run)?);
        Some(all)
    }

    fn take_fence(&mut self) -> Option<vk::Fence> {
        self.spare_fences.pop().or_else(|| self.pools.driver.fence())
    }

    /// `None` if there is no memory for our command buffers.
    ///
    /// # Safety
    /// The program is submitting `batches` to this queue.
    pub(crate) unsafe fn prepare<B: Batch>(
        &mut self,
        batches: &[B],
        fence: vk::Fence,
        objects: &Objects,
        names: &mut Names,
    ) -> Option<(Arguments<B>, Call)> {
        let (mut ours, mut kept, mut runs) = (batches.to_vec(), Vec::new(), Vec::new());
        // SAFETY: the caller vouches for the batches. What they are made to point to is returned with them.
        let enclosed = unsafe {
            ours.iter_mut().filter(|batch| batch.has_work()).try_for_each(|batch| {
                let entries = self.enclose::<B>(batch.entries(), objects, names, &mut runs)?;
                batch.set_entries(&entries).map(|chain| kept.push((entries, chain)))
            })
        };
        if enclosed.is_none() {
            self.spare_brackets.extend(runs.into_iter().map(|run| run.bracket));
            return None;
        }
        let (handle, fence) = match fence == vk::Fence::null() {
            true => self.take_fence().map_or((fence, Fence::None), |ours| (ours, Fence::Ours(ours))),
            false => (fence, Fence::Programs(fence)),
        };
        let submit = Submit { queue: self.id, at: clock::now(), ..Submit::default() };
        Some((
            Arguments { batches: ours, fence: handle, _entries: kept },
            Call { runs, fence, head: self.head, submit },
        ))
    }

    /// After `call` has been submitted, on the same thread.
    pub(crate) fn commit(&mut self, mut call: Call, frame: Option<u64>, tid: u64) {
        (call.submit.frame, call.submit.tid) = (frame, tid);
        self.in_flight.push_back(call);
        // A program that exports each of its fences would otherwise never let us see one.
        const BLIND_CALLS: usize = 4;
        let is_blind = self.in_flight.iter().rev().skip(1).take_while(|it| it.fence == Fence::None).count()
            >= BLIND_CALLS;
        if is_blind && let Some(fence) = self.take_fence() {
            // SAFETY: this thread has the queue, and the fence is not in use.
            match unsafe { self.pools.driver.api.queue_submit(self.handle, &[], fence) } {
                Ok(()) => self.in_flight.push_back(Call {
                    runs: Vec::new(),
                    fence: Fence::Ours(fence),
                    head: self.head,
                    submit: Submit::default(),
                }),
                Err(_) => self.spare_fences.push(fence),
            }
        }
    }

    /// Takes back what `call` has used, after it was refused or is done.
    pub(crate) fn recycle(&mut self, call: Call) {
        self.spare_brackets.extend(call.runs.into_iter().map(|run| run.bracket));
        if let Fence::Ours(fence) = call.fence {
            // SAFETY: it is not in use.
            let _ = unsafe { self.pools.driver.api.reset_fences(&[fence]) };
            self.spare_fences.push(fence);
        }
    }

    fn read(&mut self, calls: usize, calibrator: Option<&Calibrator>, done: &mut impl FnMut(Submit)) {
        let now = clock::now();
        calibrator.inspect(|calibrator| self.timebase.calibrate(calibrator, now));
        for _ in 0..calls {
            let Some(call) = self.in_flight.pop_front() else { break };
            for Run { plan, results, .. } in &call.runs {
                // SAFETY: the GPU has finished with these words, and a barrier has made them visible.
                let words = |(ring, (_, word)): (&HostBuffer, _)| unsafe {
                    std::slice::from_raw_parts(ring.start.cast::<u64>().add(word), plan.words)
                };
                done(plan.read(
                    self.ring.as_ref().zip(*results).map(words),
                    &mut self.timebase,
                    now,
                    call.submit.clone(),
                ));
            }
            self.tail = call.head.max(self.tail);
            self.recycle(call);
        }
    }

    /// Passes on the submits that are done. It fails if the device is lost.
    pub(crate) fn collect(
        &mut self,
        calibrator: Option<&Calibrator>,
        done: &mut impl FnMut(Submit),
    ) -> Result<(), vk::Result> {
        let mut calls = 0;
        for (call, count) in self.in_flight.iter().zip(1..) {
            let (Fence::Ours(fence) | Fence::Programs(fence)) = call.fence else { continue };
            // SAFETY: a fence of the program's is forgotten before it is destroyed.
            match unsafe { self.pools.driver.api.get_fence_status(fence) }? {
                true => calls = count,
                false => break,
            }
        }
        if calls > 0 {
            self.read(calls, calibrator, done);
        }
        Ok(())
    }

    pub(crate) fn watches_any(&self, fences: &[vk::Fence]) -> bool {
        self.in_flight
            .iter()
            .any(|call| matches!(call.fence, Fence::Programs(fence) if fences.contains(&fence)))
    }

    pub(crate) fn forget(&mut self, fences: &[vk::Fence]) {
        for call in &mut self.in_flight {
            if matches!(call.fence, Fence::Programs(fence) if fences.contains(&fence)) {
                call.fence = Fence::None;
            }
        }
    }

    /// Passes on the last submits, unless the device `is_lost`. Returns whether the GPU has let go of our objects.
    ///
    /// # Safety
    /// The program is destroying the device, so its own work is done.
    pub(crate) unsafe fn destroy(
        mut self,
        is_lost: bool,
        calibrator: Option<&Calibrator>,
        done: &mut impl FnMut(Submit),
    ) -> bool {
        let ours = |call: &Call| if let Fence::Ours(fence) = call.fence { Some(fence) } else { None };
        let pools = Arc::clone(&self.pools);
        // SAFETY: they are in flight.
        if !unsafe { pools.driver.finish(&Vec::from_iter(self.in_flight.iter().filter_map(ours))) } {
            return false;
        } else if !is_lost {
            self.read(self.in_flight.len(), calibrator, done);
        }
        // SAFETY: nothing uses them any more.
        unsafe {
            for fence in self.in_flight.iter().filter_map(ours).chain(self.spare_fences) {
                pools.driver.api.destroy_fence(fence, None);
            }
            pools.driver.api.destroy_command_pool(self.command_pool, None);
            self.ring.inspect(|ring| pools.driver.destroy_buffer(ring));
        }
        true
    }
}
