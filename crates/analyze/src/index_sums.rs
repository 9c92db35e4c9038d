//! Sums by a key that is an index into a known range.
//!
//! A large hash map misses the cache twice for each sample, and an array only once. But a recording may have thousands
//! of events that each touch a few of its stacks. So the sums start in a map, and move to an array once they would
//! fill a fair part of it.

use rustc_hash::FxHashMap;

use crate::Amount;

/// The array is used once one in this many of its entries has a sum.
const DENSE_PART: usize = 8;

pub(crate) struct IndexSums {
    range: usize,
    sparse: FxHashMap<usize, Amount>,
    dense: Vec<Amount>,
}

impl IndexSums {
    /// For the indices below `range`.
    pub(crate) fn new(range: usize) -> Self {
        Self { range, sparse: FxHashMap::default(), dense: Vec::new() }
    }

    /// `amount` has at least one sample.
    #[inline]
    pub(crate) fn add(&mut self, index: usize, amount: Amount) {
        match self.dense.get_mut(index) {
            Some(sum) => *sum += amount,
            None => self.add_sparse(index, amount),
        }
    }

    fn add_sparse(&mut self, index: usize, amount: Amount) {
        *self.sparse.entry(index).or_default() += amount;
        if self.sparse.len() > self.range / DENSE_PART {
            self.dense = vec![Amount::default(); self.range];
            std::mem::take(&mut self.sparse).into_iter().for_each(|(index, sum)| self.dense[index] = sum);
        }
    }

    /// Each sum in the order of the indices, under the key that `key` makes of its index.
    pub(crate) fn rows<Key>(&self, key: impl Fn(usize) -> Key) -> Vec<(Key, Amount)> {
        let mut sparse = Vec::from_iter(self.sparse.iter().map(|(index, sum)| (*index, *sum)));
        sparse.sort_unstable_by_key(|(index, _)| *index);
        let dense = self.dense.iter().copied().enumerate().filter(|(_, sum)| sum.samples > 0);
        sparse.into_iter().chain(dense).map(|(index, sum)| (key(index), sum)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sums_are_the_same_whether_or_not_they_move_to_the_array() {
        for (range, is_dense) in [(16, true), (1000, false)] {
            let mut sums = IndexSums::new(range);
            [9, 2, 9, 5, 2, 9, 0]
                .into_iter()
                .for_each(|index| sums.add(index, Amount { samples: 1, weight: 0 }));
            let rows =
                Vec::from_iter(sums.rows(|index| index).into_iter().map(|(index, sum)| (index, sum.samples)));
            assert_eq!((rows, !sums.dense.is_empty()), (vec![(0, 1), (2, 2), (5, 1), (9, 3)], is_dense));
        }
    }
}
