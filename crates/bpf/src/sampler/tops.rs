//! Telling the program where stacks end, so that it copies no more than their live part.
//!
//! The kernel evicts the entries that are used least, and the program checks an entry before it trusts it. So nothing
//! has to be removed when a stack goes, and an entry that cannot be written costs only a longer copy.

use aya::maps::{HashMap, MapData};
use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_types::{Address, Pid};

use super::layout::{GRANULE_BITS, Top, TopKey};
use crate::object::Plain;
use crate::{BpfError, Object};

/// A stack whose top is not known is copied this many times as deep as the deepest such one of its process.
const GUESS_MARGIN: u64 = 4;
const SMALLEST_GUESS: u64 = 32 << 10;
/// Until so many have been walked, the guess is the cap. One that is too small cuts stacks until the next batch is read.
const WALKS_BEFORE_GUESSING: u32 = 16;
/// As many as the program's map holds.
const MAX_GUESSES: usize = 1024;

/// The program's knowledge of where stacks end.
pub struct Tops {
    tops: HashMap<MapData, Plain<TopKey>, Plain<Top>>,
    guesses: HashMap<MapData, u32, u32>,
    /// The entries that have been changed for the current batch, whose other samples would say the same again.
    changed: FxHashSet<TopKey>,
    guessed: FxHashMap<Pid, Guessed>,
    cap: u32,
}

/// What the unwinder has seen of a process's stacks whose tops were not known.
#[derive(Default)]
struct Guessed {
    walks: u32,
    /// The largest guess that they call for.
    largest: u32,
}

fn key(pid: Pid, stack_pointer: Address) -> TopKey {
    TopKey { granule: stack_pointer.0 >> GRANULE_BITS, pid: pid.0.into() }
}

impl Tops {
    pub(super) fn new(object: &mut Object, cap: u32) -> Result<Self, BpfError> {
        let (changed, guessed) = Default::default();
        Ok(Self { tops: object.take("tops")?, guesses: object.take("guesses")?, changed, guessed, cap })
    }

    /// Says that what follows is from a new batch of samples.
    pub fn begin_batch(&mut self) {
        self.changed.clear();
    }

    /// The stack at `stack_pointer` ends at `top`, for as long as `slot` holds `word`, its outermost return address.
    pub fn learn(&mut self, pid: Pid, stack_pointer: Address, top: Address, (slot, word): (Address, u64)) {
        if self.changed.insert(key(pid, stack_pointer)) {
            let _ = self.tops.insert(
                Plain(key(pid, stack_pointer)),
                Plain(Top { top: top.0, slot: slot.0, word }),
                0,
            );
        }
    }

    /// What was learnt of the stack at `stack_pointer` did not lead to its root.
    pub fn forget(&mut self, pid: Pid, stack_pointer: Address) {
        if self.changed.insert(key(pid, stack_pointer)) {
            let _ = self.tops.remove(&Plain(key(pid, stack_pointer)));
        }
    }

    /// Of a stack whose top was guessed, the unwinder needed so many `bytes`; with `None`, more than it had.
    pub fn needed(&mut self, pid: Pid, bytes: Option<u64>) {
        let guess = bytes.map_or(u64::MAX, |bytes| bytes.saturating_mul(GUESS_MARGIN).max(SMALLEST_GUESS));
        let guess = guess.min(self.cap.into()) as u32;
        if self.guessed.len() >= MAX_GUESSES && !self.guessed.contains_key(&pid) {
            self.guessed.clear();
        }
        let Guessed { walks, largest } = self.guessed.entry(pid).or_default();
        let has_grown = guess > *largest;
        (*walks, *largest) = (walks.saturating_add(1), guess.max(*largest));
        let bytes = match *walks {
            // The program may still have a guess that has been forgotten here.
            1 => self.cap,
            WALKS_BEFORE_GUESSING => *largest,
            WALKS_BEFORE_GUESSING.. if has_grown => *largest,
            _ => return,
        };
        let _ = self.guesses.insert(pid.0, bytes, 0);
    }
}
