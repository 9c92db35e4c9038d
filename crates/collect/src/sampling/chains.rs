//! Sparing the target a walk of frame pointers that leads nowhere.
//!
//! With each sample the kernel follows the target's frame pointers, and that chain continues a stack beyond its
//! copy. In code without them the walk soon ends in a page fault, which is a tenth of a sample's cost. An open event
//! cannot be told to stop it. So after a long run of useless chains each thread gets a *lean* twin of its events,
//! and the first ones pause. They take over again, for good, as soon as a chain might help.
//!
//! Both kinds run during a handover. At any moment the samples of only one count, so none is lost or doubled.
//!
//! A target whose threads come and go keeps its chains: twins would make each birth dearer, and also each switch
//! between threads, which is cheap only among those that inherited the same events.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashSet;
use stallscope_perf::Record;
use stallscope_perf::live::{Sampler, now};
use stallscope_types::{Tid, Timestamp};

/// So many useless chains in a row cost the target about as much as a handover costs us.
const LONG_RUN: u32 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    /// With the number of useless chains in a row.
    Watching(u32),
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
    lean_ids: FxHashSet<u64>,
    /// When the samples of the twins count.
    lean_time: Range<Timestamp>,
}

impl Chains {
    /// Chains that may be dropped. The default ones are kept.
    pub(super) fn watched() -> Self {
        Self { stage: Stage::Watching(0), ..Self::default() }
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

    /// Takes in a sample that counts, and whether a chain did or might help it.
    pub(super) fn see_sample(&mut self, has_use: bool) {
        self.stage = self.stage.after(if has_use { Sign::ChainMayHelp } else { Sign::UselessChain });
    }

    pub(super) fn is_due(&self) -> bool {
        matches!(self.stage, Stage::Watching(LONG_RUN..) | Stage::Regretted)
    }

    /// Makes the handover that is due. `threads` gives all that are recorded, if they can be known.
    pub(super) fn hand_over(
        &mut self,
        sampler: &mut Sampler,
        threads: impl FnOnce() -> Option<Vec<Tid>>,
    ) -> io::Result<()> {
        if std::mem::replace(&mut self.stage, Stage::Kept) == Stage::Regretted {
            sampler.start_samples()?;
            self.lean_time.end = now();
            return sampler.close_lean();
        }
        // Without twins nothing is amiss: the target pays what it did.
        let Some(Ok(ids)) = threads().map(|threads| sampler.start_lean(&threads)) else {
            return sampler.close_lean();
        };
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
        let chains = Chains { stage: Stage::Kept, lean_ids: lean.into_iter().collect(), lean_time };
        for (time, turn) in [(9, chained), (10, lean), (19, lean), (20, chained)] {
            let counted = [chained, lean].into_iter().filter(|id| chains.counts(*id, Timestamp(time)));
            assert_eq!(counted.collect::<Vec<_>>(), [turn]);
        }
    }
}
