//! Whether two threads use an object at once, or hand it from one to the other.
//!
//! Samples cannot tell: either way each thread is found at its own member of object after object. The hits of a watchpoint
//! can. Each holds its thread up for some microseconds, in the middle of its work on the object. A thread that waits to be
//! given the object cannot touch it in that time. One that knows nothing of the other does so as often as chance has it, and
//! such a hit is an *overlap*.
//!
//! Where hits are too far apart for chance to bring overlaps, only their *turns* are left: the runs of hits by one thread. Those
//! of a hand-over are often long, or always the same.

use rustc_hash::FxHashMap;

/// Fewer bursts show nothing.
const MIN_BURSTS: u64 = 3;
/// Hits overlap if they are closer than this part of the cost of one, which varies.
const OVERLAP_PART: u64 = 3;
/// Contention has so many overlaps, and this part of those that chance would bring.
const MIN_OVERLAPS: f64 = 3.0;
const LEAST_PART: f64 = 0.1;
/// Their lack means a hand-over only where chance would have brought so many.
const MIN_EXPECTED: f64 = 5.0;
/// Longer turns than this, on average, cost little beside the work in them.
const LONGEST_MEAN: u64 = 8;
/// Turns vary if so many differ from their thread's usual one, and at least one in so many.
const MIN_UNUSUAL: u64 = 3;
const UNUSUAL_PART: u64 = 100;

/// How two threads follow each other on an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rhythm {
    Contending,
    HandingOver,
}

/// The turns of any number of bursts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Turns {
    /// Those that had both threads, or a long turn of one.
    bursts: u64,
    turns: u64,
    hits: u64,
    unusual: u64,
    overlaps: f64,
    /// How many of those chance would have brought.
    expected: f64,
}

impl Turns {
    /// Adds a burst, in which each of the `hits` has its time, and says which of the two threads made it. Its first and its
    /// last turn are left out, since the watchpoints begin and run out at different moments. Times are in nanoseconds.
    pub(super) fn add(&mut self, hits: &[(u64, bool)], hit_cost: u64) {
        let turns = Vec::from_iter(hits.chunk_by(|a, b| a.1 == b.1).map(|turn| (turn[0].1, turn.len())));
        self.bursts += u64::from(turns.len() > 1 || hits.len() as u64 > LONGEST_MEAN);
        let [(_, first), whole @ .., (_, last)] = &turns[..] else { return };
        let mut counts = FxHashMap::<_, u64>::default();
        whole.iter().for_each(|turn| *counts.entry(*turn).or_default() += 1);
        let usual =
            |thread| counts.iter().filter(|((own, _), _)| *own == thread).map(|(_, count)| *count).max();
        self.turns += whole.len() as u64;
        self.hits += whole.iter().map(|(_, length)| *length as u64).sum::<u64>();
        self.unusual += whole.len() as u64 - usual(false).unwrap_or(0) - usual(true).unwrap_or(0);

        let (hits, window) = (&hits[first - 1..=hits.len() - last], hit_cost / OVERLAP_PART);
        let overlaps =
            hits.windows(2).filter(|pair| pair[0].1 != pair[1].1 && pair[1].0 - pair[0].0 < window);
        self.overlaps += overlaps.count() as f64;
        let (of_one, span) = (hits.iter().filter(|hit| hit.1).count(), hits[hits.len() - 1].0 - hits[0].0);
        let pairs = (of_one * (hits.len() - of_one)) as f64;
        self.expected += 2.0 * window as f64 * pairs / span.saturating_add(hit_cost).max(1) as f64;
    }

    pub(super) fn rhythm(&self) -> Option<Rhythm> {
        let varies = self.unusual >= MIN_UNUSUAL.max(self.turns / UNUSUAL_PART);
        let are_short = self.turns > 0 && self.hits <= LONGEST_MEAN * self.turns;
        if self.bursts < MIN_BURSTS {
            None
        } else if are_short && self.overlaps >= MIN_OVERLAPS.max(LEAST_PART * self.expected) {
            Some(Rhythm::Contending)
        } else {
            (!are_short || !varies || self.expected >= MIN_EXPECTED).then_some(Rhythm::HandingOver)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Rhythm::{Contending, HandingOver};
    use super::*;

    #[test]
    fn only_short_turns_with_overlaps_are_contention() {
        // A letter is a hit of that thread, 10 µs after the last. A capital comes after 1 µs, and a dash is a millisecond.
        let long = |a: usize, b: usize| "a".repeat(a) + &"b".repeat(b);
        for (burst, bursts, expected) in [
            ("bbbbbAbaaBbaBabbbAabaaaa".to_owned(), 3, Some(Contending)),
            ("bbbbbAbaaBbaBabbbAabaaaa".to_owned(), 2, None),
            ("bbbbbabaabbababbbaabaaaa".to_owned(), 9, Some(HandingOver)),
            ("bbbbb-a-b-a-a-b-b-a-b-a-b-b-b-a-a-b-a".to_owned(), 9, None),
            ("aaaaaaaa".to_owned(), 9, None),
            ("aB".repeat(20), 9, Some(Contending)),
            ("ab".repeat(20), 9, Some(HandingOver)),
            ("aaa-b-".repeat(12), 9, Some(HandingOver)),
            (long(48, 0), 9, Some(HandingOver)),
            (long(48, 48), 9, Some(HandingOver)),
            (long(9, 12) + "A" + &long(11, 10) + "A" + &long(13, 14), 9, Some(HandingOver)),
        ] {
            let (mut turns, mut time) = (Turns::default(), 0);
            let hits = Vec::from_iter(burst.chars().filter_map(|letter| {
                time += match letter {
                    '-' => 1_000_000,
                    'A' | 'B' => 1000,
                    _ => 10_000,
                };
                (letter != '-').then_some((time, "bB".contains(letter)))
            }));
            (0..bursts).for_each(|_| turns.add(&hits, 9000));
            assert_eq!(turns.rhythm(), expected, "{burst}");
        }
    }
}
