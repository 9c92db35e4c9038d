//! Putting the records of a file in order of time.
//!
//! perf empties one CPU's ring after another, and marks the end of each such round. Every record
//! older than the newest of one round has been written by the end of the next. So two rounds are
//! all that ever needs to be held.

use std::ops::Range;

use stallscope_types::Timestamp;

/// A round that grows beyond this is ended early. Old versions of perf mark no rounds at all.
const LARGEST_ROUND: usize = 64 << 20;

struct Entry {
    time: Timestamp,
    file_offset: u64,
    round: usize,
    bytes: Range<usize>,
}

#[derive(Default)]
pub(super) struct Sorter {
    rounds: [Vec<u8>; 2],
    current: usize,
    entries: Vec<Entry>,
    /// The newest time at the end of the last round.
    settled: Timestamp,
}

impl Sorter {
    pub(super) fn push(&mut self, time: Timestamp, file_offset: u64, record: &[u8]) {
        let buffer = &mut self.rounds[self.current];
        let bytes = buffer.len()..buffer.len() + record.len();
        buffer.extend_from_slice(record);
        self.entries.push(Entry { time, file_offset, round: self.current, bytes });
    }

    pub(super) fn is_full(&self) -> bool {
        self.rounds[self.current].len() > LARGEST_ROUND
    }

    pub(super) fn end_round(&mut self, mut deliver: impl FnMut(Timestamp, u64, &[u8])) {
        self.entries.sort_by_key(|entry| entry.time);
        let ready = self.entries.partition_point(|entry| entry.time <= self.settled);
        for entry in self.entries.drain(..ready) {
            deliver(entry.time, entry.file_offset, &self.rounds[entry.round][entry.bytes]);
        }
        self.settled = self.entries.last().map_or(self.settled, |entry| entry.time);
        self.current ^= 1;
        self.rounds[self.current].clear();
    }

    pub(super) fn finish(mut self, deliver: impl FnMut(Timestamp, u64, &[u8])) {
        self.settled = Timestamp::MAX;
        self.end_round(deliver);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_may_be_one_round_late() {
        let mut sorter = Sorter::default();
        let mut seen = Vec::new();
        for round in [&[3, 1][..], &[2, 6, 4], &[], &[9, 7], &[8]] {
            round.iter().for_each(|time| sorter.push(Timestamp(*time), 0, &[*time as u8]));
            sorter.end_round(|_, _, bytes| seen.push(bytes[0]));
        }
        sorter.finish(|_, _, bytes| seen.push(bytes[0]));
        assert_eq!(seen, [1, 2, 3, 4, 6, 7, 8, 9]);
    }
}
