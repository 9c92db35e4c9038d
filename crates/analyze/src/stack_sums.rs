//! Sums by thread and stack.
//!
//! A large recording has millions of such pairs, and a hash map of them all misses the cache for every sample.
//! So a small map takes the repeats, and spills into a list that is sorted now and then.

use rustc_hash::FxHashMap;
use stallscope_recording::{StackId, ThreadId};

use crate::Amount;

/// As many as a map of 16,384 slots holds.
const MAX_RECENT: usize = 14_336;

pub(crate) type StackSum = (ThreadId, StackId, Amount);

#[derive(Default)]
pub(crate) struct StackSums {
    recent: FxHashMap<(ThreadId, StackId), Amount>,
    rows: Vec<StackSum>,
    /// How many of the rows, from the first, are in order and distinct.
    merged: usize,
}

impl StackSums {
    pub(crate) fn add(&mut self, thread: ThreadId, stack: StackId, amount: Amount) {
        *self.recent.entry((thread, stack)).or_default() += amount;
        if self.recent.len() == MAX_RECENT {
            self.spill();
            if self.rows.len() > self.merged + self.merged / 2 {
                self.merge();
            }
        }
    }

    /// One row for each pair, ordered by stack and then by thread.
    pub(crate) fn into_rows(mut self) -> Vec<StackSum> {
        self.spill();
        self.merge();
        self.rows.shrink_to_fit();
        self.rows
    }

    fn spill(&mut self) {
        self.rows.extend(self.recent.drain().map(|((thread, stack), amount)| (thread, stack, amount)));
    }

    fn merge(&mut self) {
        let key = |(thread, stack, _): &StackSum| (*stack, *thread);
        self.rows[self.merged..].sort_unstable_by_key(key);
        // The stable sort finds the two runs and merges them.
        self.rows.sort_by_key(key);
        self.rows.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            if is_same {
                kept.2 += next.2;
            }
            is_same
        });
        self.merged = self.rows.len();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use stallscope_recording::Id;

    use super::*;

    #[test]
    fn pairs_that_return_after_many_spills_are_summed_once_and_in_order() {
        let (mut sums, mut expected) = (StackSums::default(), BTreeMap::<_, Amount>::new());
        for n in 0..MAX_RECENT * 20 {
            let (thread, stack) = (ThreadId::at(n % 3), StackId::at(n * 7919 % 20_011));
            let amount = Amount { samples: 1, weight: n as u64 };
            sums.add(thread, stack, amount);
            *expected.entry((stack, thread)).or_default() += amount;
        }
        let expected: Vec<_> =
            expected.into_iter().map(|((stack, thread), sum)| (thread, stack, sum)).collect();
        assert!(expected.len() > MAX_RECENT * 4);
        assert_eq!(sums.into_rows(), expected);
    }
}
