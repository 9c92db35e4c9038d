//! What a file may ask of its reader.
//!
//! Each limit is far above anything that a recorder writes. Together they keep the time and the memory of
//! reading in proportion to the size of the file.

use crate::chunk::MAX_INFLATION;
use crate::merge::MAX_EVENTS;
use crate::model::Caller;
use crate::recording::Recording;
use crate::scan::Found;
use crate::table::{StackId, Table};

const FREE_INFLATION: u64 = 16 << 20;
/// Finding that a place is damaged can take a checksum of the whole rest of the file.
const MAX_DAMAGED_PLACES: usize = 1000;
const MAX_PASSES: usize = 10_000;
const MAX_KINDS_OF_CORE: usize = 256;
/// The kernel's chain, a full copy of the stack and the chain beyond it have at most 8,200 frames each.
const DEEPEST_STACK: u32 = 32_768;

/// The limit that a file is beyond.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    /// It is a compression bomb.
    #[error("it inflates to more than {MAX_INFLATION} times its size")]
    Inflation,
    /// Little of it can be whole.
    #[error("it is damaged in more than {MAX_DAMAGED_PLACES} places")]
    Damage,
    /// It has too many of something.
    #[error("it has more than {0} {1}")]
    Count(usize, &'static str),
    /// A stack is too deep.
    #[error("it has a stack of more than {DEEPEST_STACK} frames")]
    Depth,
}

/// What the rest of a file may ask for. Spend it on all chunks before any is inflated.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    inflated_bytes: u64,
    damaged_places: usize,
}

impl Budget {
    /// For a file of `size` bytes.
    pub(crate) fn new(size: u64) -> Self {
        let inflated_bytes = MAX_INFLATION.saturating_mul(size).saturating_add(FREE_INFLATION);
        Self { inflated_bytes, damaged_places: MAX_DAMAGED_PLACES }
    }

    pub(crate) fn spend(&mut self, found: &Found) -> Result<(), Excess> {
        match found {
            Found::Chunk(_, size) => {
                self.inflated_bytes = self.inflated_bytes.checked_sub(*size).ok_or(Excess::Inflation)?
            }
            Found::Damage => {
                self.damaged_places = self.damaged_places.checked_sub(1).ok_or(Excess::Damage)?
            }
            Found::Skipped => {}
        }
        Ok(())
    }
}

/// Checks what a reader looks through one by one, while it has `passes` of a file under way.
pub(crate) fn check_counts(recording: &Recording, passes: usize) -> Result<(), Excess> {
    let counts = [
        (passes, MAX_PASSES, "passes"),
        (recording.events.values().len() - 1, MAX_EVENTS, "events"),
        (recording.cores.len(), MAX_KINDS_OF_CORE, "kinds of core"),
    ];
    counts
        .into_iter()
        .find(|(count, most, _)| count > most)
        .map_or(Ok(()), |(_, most, what)| Err(Excess::Count(most, what)))
}

pub(crate) fn check_depth(recording: &Recording) -> Result<(), Excess> {
    let mut depths = Table::<StackId, u32>::default();
    for stack in recording.stacks.values() {
        let depth = 1 + if let Caller::Stack(caller) = stack.caller { depths[caller] } else { 0 };
        if depth > DEEPEST_STACK {
            return Err(Excess::Depth);
        }
        depths.push(depth);
    }
    Ok(())
}
