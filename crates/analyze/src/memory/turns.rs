//! Whether two threads use an object at once, or hand it from one to the other.
//!
//! Samples cannot tell: either way each thread is found at its own member of object after object. The hits of a watchpoint
//! can. A *turn* is a run of hits by one thread. Threads that hand an object over take turns of always the same length, or
//! long ones. Threads that know nothing of each other take short turns, whose lengths vary.

use rustc_hash::FxHashMap;

/// Fewer turns, or turns in fewer bursts, show nothing.
const MIN_TURNS: u64 = 24;
const MIN_BURSTS: u64 = 3;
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
}

impl Turns {
    /// Adds a burst, in which each of the `hits` says which of the two threads made it. Its first and its last turn are
    /// left out, since the watchpoints begin and run out at different moments.
    pub(super) fn add(&mut self, hits: &[bool]) {
        let turns = Vec::from_iter(hits.chunk_by(|a, b| a == b).map(|turn| (turn[0], turn.len())));
        self.bursts += u64::from(turns.len() > 1 || hits.len() as u64 > LONGEST_MEAN);
        let [_, whole @ .., _] = &turns[..] else { return };
        let mut counts = FxHashMap::<_, u64>::default();
        whole.iter().for_each(|turn| *counts.entry(*turn).or_default() += 1);
        let usual =
            |thread| counts.iter().filter(|((own, _), _)| *own == thread).map(|(_, count)| *count).max();
        self.turns += whole.len() as u64;
        self.hits += whole.iter().map(|(_, length)| *length as u64).sum::<u64>();
        self.unusual += whole.len() as u64 - usual(false).unwrap_or(0) - usual(true).unwrap_or(0);
    }

    pub(super) fn rhythm(&self) -> Option<Rhythm> {
        let varies = self.unusual >= MIN_UNUSUAL.max(self.turns / UNUSUAL_PART);
        match self.turns {
            _ if self.bursts < MIN_BURSTS => None,
            MIN_TURNS.. if varies && self.hits <= LONGEST_MEAN * self.turns => Some(Rhythm::Contending),
            _ => Some(Rhythm::HandingOver),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Rhythm::{Contending, HandingOver};
    use super::*;

    #[test]
    fn only_short_turns_of_varying_length_are_contention() {
        let long = |a: usize, b: usize| "a".repeat(a) + &"b".repeat(b);
        for (burst, bursts, expected) in [
            ("bbbbbabaabbababbbaabaaaa".to_owned(), 3, Some(Contending)),
            ("bbbbbabaabbababbbaabaaaa".to_owned(), 2, None),
            ("aaaaaaaa".to_owned(), 9, None),
            ("bbbbb".to_owned() + &"ab".repeat(20) + "aaaa", 9, Some(HandingOver)),
            (long(3, 1).repeat(12), 9, Some(HandingOver)),
            (long(48, 0), 9, Some(HandingOver)),
            (long(48, 48), 9, Some(HandingOver)),
            (long(9, 12) + &long(11, 10) + &long(13, 14), 9, Some(HandingOver)),
        ] {
            let mut turns = Turns::default();
            (0..bursts).for_each(|_| turns.add(&Vec::from_iter(burst.chars().map(|thread| thread == 'b'))));
            assert_eq!(turns.rhythm(), expected, "{burst}");
        }
    }
}
