//! The rings themselves.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Before the rings comes the number of those that have ever been claimed.
const HEADER: usize = 8;
/// A ring starts with its owner, its head and its tail.
const RING_HEADER: usize = 8;
const NOBODY: u64 = 0;

/// `COUNT` rings of `WORDS` words each.
#[derive(Clone, Copy)]
pub struct Rings<'a, const COUNT: usize, const WORDS: usize>(&'a [AtomicU64]);

/// The right to write to one ring.
#[derive(Debug)]
pub struct RingWriter(usize);

/// The words of a ring that have yet to be read.
pub struct Unread<'a> {
    data: &'a [AtomicU64],
    positions: Range<usize>,
}

struct Ring<'a> {
    owner: &'a AtomicU64,
    head: &'a AtomicU64,
    tail: &'a AtomicU64,
    data: &'a [AtomicU64],
}

impl RingWriter {
    /// The number of its ring.
    pub fn index(&self) -> usize {
        self.0
    }
}

impl Iterator for Unread<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.positions.next().map(|position| self.data[position & (self.data.len() - 1)].load(Relaxed))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl ExactSizeIterator for Unread<'_> {}

impl<'a, const COUNT: usize, const WORDS: usize> Rings<'a, COUNT, WORDS> {
    /// The words that they take.
    pub const SIZE: usize = HEADER + COUNT * (RING_HEADER + WORDS);

    /// Those at the start of `words`, which were all zero at first.
    pub fn new(words: &'a [AtomicU64]) -> Self {
        const { assert!(WORDS.is_power_of_two()) };
        Self(words)
    }

    fn ring(self, index: usize) -> Ring<'a> {
        let ring = &self.0[HEADER + index * (RING_HEADER + WORDS)..];
        Ring { owner: &ring[0], head: &ring[1], tail: &ring[2], data: &ring[RING_HEADER..][..WORDS] }
    }

    fn used(self) -> Range<usize> {
        0..COUNT.min(self.0[0].load(Relaxed) as usize)
    }

    fn filled(self, index: usize) -> usize {
        let ring = self.ring(index);
        ring.head.load(Relaxed).wrapping_sub(ring.tail.load(Acquire)).min(WORDS as u64) as usize
    }

    /// Takes for the process `owner` the first free ring that has `room` for so many words.
    pub fn claim(self, owner: u32, room: usize) -> Option<RingWriter> {
        let take = |index: &usize| {
            self.filled(*index) + room <= WORDS
                && self.ring(*index).owner.compare_exchange(NOBODY, owner.into(), Acquire, Relaxed).is_ok()
        };
        let index = (0..COUNT).find(take)?;
        self.0[0].fetch_max(index as u64 + 1, Relaxed);
        Some(RingWriter(index))
    }

    /// Frees a ring, unless it is not `owner`'s but was inherited through a fork. What is in it can still be read.
    pub fn release(self, ring: RingWriter, owner: u32) {
        let _ = self.ring(ring.0).owner.compare_exchange(owner.into(), NOBODY, Release, Relaxed);
    }

    /// Frees the rings of the processes that were killed before they could.
    pub fn release_abandoned(self, is_gone: impl Fn(u32) -> bool) {
        for index in self.used() {
            let owner = self.ring(index).owner.load(Relaxed) as u32;
            if u64::from(owner) != NOBODY && is_gone(owner) {
                self.release(RingWriter(index), owner);
            }
        }
    }

    /// How many words of a ring have yet to be read.
    pub fn backlog(self, ring: &RingWriter) -> usize {
        self.filled(ring.0)
    }

    /// Writes a message of `length` words. Returns whether there was room.
    pub fn send(self, writer: &RingWriter, length: usize, words: impl Iterator<Item = u64>) -> bool {
        if self.filled(writer.0) + length > WORDS {
            return false;
        }
        let ring = self.ring(writer.0);
        let start = ring.head.load(Relaxed);
        let mut position = start as usize;
        words.take(length).for_each(|word| {
            ring.data[position % WORDS].store(word, Relaxed);
            position = position.wrapping_add(1);
        });
        ring.head.store(start.wrapping_add(length as u64), Release);
        true
    }

    /// Has `read` take one message after the other, given the number of its ring. It returns `None` for words that are no
    /// message, and the rest of that ring is then dropped. Returns whether all were intact.
    pub fn receive(self, mut read: impl FnMut(usize, &mut Unread<'a>) -> Option<()>) -> bool {
        let mut is_intact = true;
        for index in self.used() {
            let Ring { head, tail, data, .. } = self.ring(index);
            let (start, end) = (tail.load(Relaxed), head.load(Acquire));
            let (first, length) =
                (start as usize % WORDS, end.wrapping_sub(start).min(WORDS as u64) as usize);
            let mut unread = Unread { data, positions: first..first + length };
            while unread.len() > 0 {
                if read(index, &mut unread).is_none() {
                    is_intact = false;
                    break;
                }
            }
            tail.store(end, Release);
        }
        is_intact
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Small<'a> = Rings<'a, 3, 8>;

    fn memory() -> Vec<AtomicU64> {
        (0..Small::SIZE).map(|_| AtomicU64::new(0)).collect()
    }

    #[test]
    fn rings_run_out_and_can_be_used_again() {
        let memory = memory();
        let rings = Small::new(&memory);
        let mut claimed: Vec<RingWriter> = (1..).map_while(|owner| rings.claim(owner, 0)).collect();
        assert_eq!(claimed.len(), 3);
        rings.release(claimed.remove(2), 7);
        assert!(rings.claim(4, 0).is_none());
        rings.release(claimed.remove(1), 2);
        assert_eq!(rings.claim(4, 0).unwrap().0, 1);
        rings.release_abandoned(|owner| owner == 3);
        assert_eq!(
            [rings.claim(5, 0).map(|ring| ring.0), rings.claim(6, 0).map(|ring| ring.0)],
            [Some(2), None]
        );
    }

    #[test]
    fn a_ring_without_room_is_passed_over_until_it_is_read() {
        let memory = memory();
        let rings = Small::new(&memory);
        for round in 0..3 {
            for expected in [0, 1] {
                let ring = rings.claim(1, 5).unwrap();
                assert!(ring.0 == expected && rings.send(&ring, 5, round..) && !rings.send(&ring, 5, 0..));
                rings.release(ring, 1);
            }
            let mut read = Vec::new();
            assert!(rings.receive(|ring, words| {
                read.push((ring, words.sum::<u64>()));
                Some(())
            }));
            assert_eq!(read, [(0, 10 + 5 * round), (1, 10 + 5 * round)]);
        }
    }
}
