//! The depth of a goroutine's stack at a breakpoint.
//!
//! Go moves a stack that grows or shrinks, so a call can end at another stack pointer than it began at. A probe
//! reads the stack's bounds, but a breakpoint gives only registers. The depth is therefore the number of traced
//! calls that are open in the goroutine. A way out belongs to the innermost open call of its function whose stack
//! pointer it has, up to a move.

use rustc_hash::FxHashMap;
use stallscope_recording::TracedId;
use stallscope_types::{Pid, Role};

/// The top of every stack is a multiple of this, so a move leaves the rest of a stack pointer as it was.
const STACK_ALIGNMENT: u64 = 2048;
/// No call is open at this depth.
const UNPAIRED: u64 = u64::MAX;

/// The open calls of each goroutine, outermost first, each with its place on the stack.
#[derive(Default)]
pub(super) struct Goroutines(FxHashMap<(Pid, u64), Vec<(TracedId, u64)>>);

impl Goroutines {
    pub(super) fn depth(&mut self, goroutine: (Pid, u64), function: TracedId, role: Role, place: u64) -> u64 {
        let open = self.0.entry(goroutine).or_default();
        if role == Role::Entry {
            // A call at the same place has been left unseen, or is this one going round again.
            open.truncate(open.iter().rposition(|(_, other)| *other == place).unwrap_or(open.len()));
            open.push((function, place));
            return open.len() as u64;
        }
        let is_own = |(other, other_place): &(TracedId, u64)| {
            *other == function && other_place.wrapping_sub(place).is_multiple_of(STACK_ALIGNMENT)
        };
        let Some(index) = open.iter().rposition(is_own) else { return UNPAIRED };
        open[index].1 = place;
        open.truncate(index + usize::from(role != Role::Exit));
        index as u64 + 1
    }
}

#[cfg(test)]
mod tests {
    use stallscope_types::Role::{Entry, Exit};

    use super::*;

    fn depths(hits: &[(Role, u64)]) -> Vec<u64> {
        let mut goroutines = Goroutines::default();
        hits.iter()
            .map(|(role, place)| goroutines.depth((Pid(1), 1), TracedId::default(), *role, *place))
            .collect()
    }

    #[test]
    fn calls_keep_their_depth_when_the_stack_moves_or_a_panic_leaves_some() {
        assert_eq!(depths(&[(Entry, 0x8010), (Entry, 0x8040), (Exit, 0x2040), (Exit, 0x2010)]), [1, 2, 2, 1]);
        assert_eq!(
            depths(&[(Entry, 0x8010), (Entry, 0x8040), (Exit, 0x2010), (Entry, 0x2010)]),
            [1, 2, 1, 1]
        );
        assert_eq!(depths(&[(Entry, 0x8040), (Exit, 0x8010), (Entry, 0x8040)]), [1, UNPAIRED, 1]);
    }
}
