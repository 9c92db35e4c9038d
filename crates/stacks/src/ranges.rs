//! What lies at each address.

use std::cell::Cell;

use stallscope_types::Address;

/// Ranges that do not overlap. A new one takes over whatever part of older ones it covers, as a
/// new mapping does; nothing reports that memory was unmapped.
#[derive(Clone, Debug)]
pub struct Ranges<T> {
    sorted: Vec<(Address, Address, T)>,
    /// Where the last search ended. Most frames of a stack are in the same range as the one before.
    last_found: Cell<usize>,
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { sorted: Vec::new(), last_found: Cell::new(0) }
    }
}

impl<T: Clone> Ranges<T> {
    /// Puts `value` from `start` to `end`, or with `None` leaves a hole there.
    pub fn set(&mut self, start: Address, end: Address, value: Option<T>) {
        if start >= end {
            return;
        }
        let first = self.sorted.partition_point(|(_, old_end, _)| *old_end <= start);
        let after = self.sorted.partition_point(|(old_start, _, _)| *old_start < end);
        let covered = &self.sorted[first..after];
        let before = covered.first().filter(|old| old.0 < start).map(|old| (old.0, start, old.2.clone()));
        let behind = covered.last().filter(|old| old.1 > end).map(|old| (end, old.1, old.2.clone()));
        self.sorted.splice(
            first..after,
            [before, value.map(|value| (start, end, value)), behind].into_iter().flatten(),
        );
    }

    /// What lies at `address`.
    pub fn get(&self, address: Address) -> Option<&T> {
        let found = || {
            let (start, end, value) = self.sorted.get(self.last_found.get())?;
            (*start..*end).contains(&address).then_some(value)
        };
        found().or_else(|| {
            self.last_found.set(self.sorted.partition_point(|(_, end, _)| *end <= address));
            found()
        })
    }

    /// The last range that starts at or before `address` and the first after it, each with its end.
    pub(crate) fn beside(&self, address: Address) -> impl Iterator<Item = (Address, &T)> {
        let after = self.sorted.partition_point(|(start, _, _)| *start <= address);
        self.sorted[after.saturating_sub(1)..].iter().take(2).map(|(_, end, value)| (*end, value))
    }

    /// Each range with its start and its end, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Address, Address, T)> {
        self.sorted.iter()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.sorted.iter().map(|(_, _, value)| value)
    }

    pub(crate) fn starts(&self) -> impl Iterator<Item = Address> {
        self.sorted.iter().map(|(start, _, _)| *start)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_range_splits_trims_and_replaces_old_ones() {
        let mut ranges = Ranges::default();
        for (start, end, value) in
            [(1, 9, Some('a')), (3, 5, Some('b')), (4, 7, Some('c')), (2, 3, None), (8, 8, None)]
        {
            ranges.set(Address(start), Address(end), value);
        }
        let picture: String = (0..10).map(|at| ranges.get(Address(at)).copied().unwrap_or('.')).collect();
        assert_eq!(picture, ".a.bcccaa.");
    }
}
