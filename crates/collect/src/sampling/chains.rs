//! Sparing the target a walk of frame pointers that leads nowhere.
//!
//! With each sample the kernel follows the target's frame pointers, and that chain continues a stack beyond its
//! copy. In code without them the walk soon ends in a page fault, which is a tenth of a sample's cost. An open event
//! cannot be told to stop it. So after a long run of useless chains each thread gets a *lean* twin of its events,
//! and the first ones pause. They take over again, for good, as soon as a chain might help.
//!
//! Both kinds run during a handover, and at any moment the samples of only one count. What is lost is the part of a
//! period that each paused event had run, so the more twins there would be, the longer the run must be.
//!
//! A target whose threads come and go keeps its chains: twins would make each birth dearer, and also each switch
//! between threads, which is cheap only among those that inherited the same events.

use std::io;
use std::mem::replace;
use std::ops::Range;

use rustc_hash::FxHashSet;
use stallscope_perf::Record;
use stallscope_perf::live::{Sampler, now};
use stallscope_types::{Tid, Timestamp};

use crate::pipeline::ChainUse;

/// So many useless chains in a row cost the target about as much as a handover costs us.
const LONG_RUN: usize = 1000;
/// Each twin loses less than one sample.
const RUN_FOR_EACH_TWIN: usize = 200;
/// More would take so long to open that the rings could fill meanwhile.
const MOST_TWINS: usize = 2048;

pub(super) const MISSED: &str = "Some stacks are cut because frame pointers, which had long been of no use, were not \
    being followed at that moment. Record with --frame-pointers to follow them throughout.";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    /// With the number of useless chains in a row.
    Watching(usize),
    Lean,
    /// Lean, but not for long.
    Regretted,
    #[default]
    Kept,
}

#[derive(Clone, Copy)]
enum Sign {
    UselessChain,
    ChainMayHelp,
    ThreadsChange,
}

impl Stage {
    fn after(self, sign: Sign) -> Self {
        match (self, sign) {
            (Self::Watching(run), Sign::UselessChain) => Self::Watching(run.saturating_add(1)),
            (Self::Watching(_), Sign::ChainMayHelp) => Self::Watching(0),
            (Self::Watching(_), Sign::ThreadsChange) => Self::Kept,
            (Self::Lean, Sign::ChainMayHelp | Sign::ThreadsChange) => Self::Regretted,
            _ => self,
        }
    }
}

#[derive(Default)]
pub(super) struct Chains {
    stage: Stage,
    /// The run that calls for a handover.
    long_run: usize,
    has_missed: bool,
    lean_ids: FxHashSet<u64>,
    /// When the samples of the twins count.
    lean_time: Range<Timestamp>,
}

impl Chains {
    /// Chains that may be dropped. The default ones are kept.
    pub(super) fn watched() -> Self {
        Self { stage: Stage::Watching(0), long_run: LONG_RUN, ..Self::default() }
    }

    /// Whether a sample can still bring a handover about, or be cut for want of a chain.
    pub(super) fn heeds_samples(&self) -> bool {
        self.stage != Stage::Kept || !self.lean_time.is_empty()
    }

    pub(super) fn is_lean(&self, id: Option<u64>) -> bool {
        id.is_some_and(|id| self.lean_ids.contains(&id))
    }

    /// Whether it was the turn of the event with this `id` at `time`.
    pub(super) fn counts(&self, id: Option<u64>, time: Timestamp) -> bool {
        self.is_lean(id) == self.lean_time.contains(&time)
    }

    /// Takes in a record that is no sample.
    pub(super) fn see(&mut self, record: &Record<'_>) {
        self.stage = self.stage.after(match record {
            Record::Comm { exec: true, .. } => Sign::ChainMayHelp,
            // A loss may hide a birth.
            Record::Fork { .. } | Record::Exit(_) | Record::Lost { .. } => Sign::ThreadsChange,
            _ => return,
        });
    }

    /// Takes in a sample that counts. Returns whether it is the first whose stack is cut for want of a chain.
    pub(super) fn see_sample(&mut self, time: Timestamp, chain: ChainUse) -> bool {
        let sign = if chain == ChainUse::Useless { Sign::UselessChain } else { Sign::ChainMayHelp };
        self.stage = self.stage.after(sign);
        chain == ChainUse::Needed && self.lean_time.contains(&time) && !replace(&mut self.has_missed, true)
    }

    pub(super) fn is_due(&self) -> bool {
        matches!(self.stage, Stage::Watching(run) if run >= self.long_run) || self.stage == Stage::Regretted
    }

    /// Makes the handover that is due. `threads` gives all that are recorded, if they can be known.
    pub(super) fn hand_over(
        &mut self,
        sampler: &mut Sampler,
        threads: impl FnOnce() -> Option<Vec<Tid>>,
    ) -> io::Result<()> {
        let Stage::Watching(run) = replace(&mut self.stage, Stage::Kept) else {
            sampler.start_samples()?;
            self.lean_time.end = now();
            return sampler.close_lean();
        };
        // Without twins nothing is amiss: the target pays what it did.
        let Some(threads) = threads() else { return Ok(()) };
        let twins = threads.len() * sampler.events_per_thread();
        if twins > MOST_TWINS {
            return Ok(());
        }
        if run < twins * RUN_FOR_EACH_TWIN {
            (self.stage, self.long_run) = (Stage::Watching(run), twins * RUN_FOR_EACH_TWIN);
            return Ok(());
        }
        let Ok(ids) = sampler.start_lean(&threads) else { return sampler.close_lean() };
        self.lean_ids.extend(ids);
        (self.stage, self.lean_time) = (Stage::Lean, now()..Timestamp(u64::MAX));
        sampler.pause_chained()
    }
}

#[cfg(test)]
mod tests {
    use super::Sign::{ChainMayHelp, ThreadsChange, UselessChain};
    use super::*;

    #[test]
    fn only_an_unbroken_run_in_a_settled_target_counts_and_regret_is_final() {
        let end = |start: Stage, signs: &[Sign]| signs.iter().copied().fold(start, Stage::after);
        assert_eq!(end(Stage::Watching(7), &[UselessChain, UselessChain]), Stage::Watching(9));
        assert_eq!(end(Stage::Watching(7), &[ChainMayHelp, UselessChain]), Stage::Watching(1));
        assert_eq!(end(Stage::Watching(LONG_RUN), &[ThreadsChange, UselessChain]), Stage::Kept);
        assert_eq!(end(Stage::Lean, &[UselessChain]), Stage::Lean);
        for sign in [ChainMayHelp, ThreadsChange] {
            assert_eq!(end(Stage::Lean, &[sign, UselessChain]), Stage::Regretted);
            assert_eq!(end(Stage::Kept, &[sign, UselessChain]), Stage::Kept);
        }
    }

    #[test]
    fn at_each_moment_one_kind_of_event_counts() {
        let (chained, lean) = (Some(1), Some(2));
        let lean_time = Timestamp(10)..Timestamp(20);
        let chains = Chains { lean_ids: lean.into_iter().collect(), lean_time, ..Chains::default() };
        for (time, turn) in [(9, chained), (10, lean), (19, lean), (20, chained)] {
            let counted = [chained, lean].into_iter().filter(|id| chains.counts(*id, Timestamp(time)));
            assert_eq!(counted.collect::<Vec<_>>(), [turn]);
        }
    }
}
