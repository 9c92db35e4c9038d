//! What was allocated in one pass, what was live at its end, and what at its peak.
//!
//! A block that had a chance of 1 in n stands for n like it, which makes each sum unbiased (Horvitz and Thompson). The
//! highest point of such a sum would be biased, since it tends to be a moment at which the sampling was lucky. So the samples
//! are split in two halves, each half finds the peak, and the other half says what was live there.

use rustc_hash::FxHashMap;
use stallscope_recording::{Heap, Pass, Recording};
use stallscope_types::Timestamp;

use super::replay::{Block, Fate, Replay, Step};
use crate::filter::Selection;

/// Some bytes of a sampled block, and so many more that they stand for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    pub(crate) block: Block,
    /// The estimate.
    pub(crate) bytes: f64,
}

impl Holding {
    pub(crate) fn of(step: &Step) -> Self {
        Self { block: step.block, bytes: step.bytes as f64 * step.block.scale() }
    }

    pub(crate) fn variance(&self) -> f64 {
        self.bytes * self.bytes * (1.0 - 1.0 / self.block.scale())
    }
}

pub(crate) struct Ledger {
    /// What was not freed, also by programs that have ended.
    pub(crate) live: Vec<Holding>,
    pub(crate) peak: Vec<Holding>,
    pub(crate) peak_time: Timestamp,
}

/// Passes each step of the chosen threads' allocations in the chosen time to `visit`.
pub(crate) fn for_each_step(
    recording: &Recording,
    pass: &Pass,
    selection: &Selection,
    mut visit: impl FnMut(&Step),
) {
    let mut replay = Replay::default();
    for batch in pass.stream::<Heap>() {
        for change in batch.iter().filter(|(time, ..)| selection.covers(pass, *time)) {
            replay.apply(change, recording.threads[change.1].key().process, |step| {
                if selection.has_thread(step.block.thread) {
                    visit(&step);
                }
            });
        }
    }
}

/// What one `half` of the samples takes a `step` to stand for. The block itself is certain, and so counts in both.
fn in_half(step: &Step, half: usize) -> f64 {
    let is_in_half = (step.block.serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 63) as usize == half;
    step.growth() * if is_in_half { 2.0 * step.block.scale() - 1.0 } else { 1.0 }
}

/// The blocks that have bytes left.
#[derive(Clone, Default)]
struct Holdings(FxHashMap<u64, Holding>);

impl Holdings {
    fn add(&mut self, block: Block, bytes: f64) {
        let holding = self.0.entry(block.serial).or_insert(Holding { block, bytes: 0.0 });
        holding.bytes += bytes;
        if holding.bytes < 0.25 {
            self.0.remove(&block.serial);
        }
    }

    fn in_order(self) -> Vec<Holding> {
        let mut holdings = Vec::from_iter(self.0.into_values());
        holdings.sort_unstable_by_key(|holding| holding.block.serial);
        holdings
    }
}

impl Ledger {
    /// `visit` gets each step once.
    pub(crate) fn of(
        recording: &Recording,
        pass: &Pass,
        selection: &Selection,
        mut visit: impl FnMut(&Step),
    ) -> Self {
        // For each half: its sum, the highest that has been, and after how many steps.
        let (mut halves, mut steps, mut live) = ([(0.0, 0.0, 0u64); 2], 0, Holdings::default());
        let (mut in_use, mut last_held) = (0.0, (0.0, 0));
        for_each_step(recording, pass, selection, |step| {
            visit(step);
            steps += 1;
            for (half, (sum, highest, at)) in halves.iter_mut().enumerate() {
                *sum += in_half(step, half);
                if *sum > *highest {
                    (*highest, *at) = (*sum, steps);
                }
            }
            in_use += step.growth() * step.block.scale();
            if step.fate != Fate::Abandoned {
                live.add(step.block, step.growth() * step.block.scale());
                last_held = (in_use, steps);
            }
        });
        let at_moments = |moments: [u64; 2]| {
            let (mut peak, mut steps, mut time) = ([Holdings::default(), Holdings::default()], 0, pass.start);
            for_each_step(recording, pass, selection, |step| {
                steps += 1;
                for half in (0..2).filter(|half| steps <= moments[*half]) {
                    peak[half].add(step.block, in_half(step, 1 - half) / 2.0);
                }
                time = if steps == moments[0] { step.time } else { time };
            });
            let [mut both, other] = peak;
            other.0.into_values().for_each(|holding| both.add(holding.block, holding.bytes));
            (both.in_order(), time)
        };
        let mut found = at_moments(halves.map(|(.., at)| at));
        // Where memory grows to the last, no other moment can have had more.
        if found.0.iter().map(|holding| holding.bytes).sum::<f64>() < last_held.0 {
            found = at_moments([last_held.1; 2]);
        }
        Self { live: live.in_order(), peak: found.0, peak_time: found.1 }
    }
}
