//! Passes over the table of stacks.
//!
//! A stack is a frame and the stack of its caller, so the table is a forest in which a caller comes before its callees.
//! Walking each sampled stack to its root would take stacks times depth steps, which for a small file can be a billion.
//! These functions visit each entry of the table a fixed number of times instead.

use stallscope_recording::{Caller, FrameId, Recording, Stack, StackId, Table};

use crate::Amount;

pub(crate) fn caller_of(stack: &Stack) -> Option<StackId> {
    if let Caller::Stack(caller) = stack.caller { Some(caller) } else { None }
}

/// A value for each stack, which `derive` makes from the stack and the value of its caller.
pub(crate) fn inherit<T: Copy>(
    recording: &Recording,
    derive: impl FnMut(StackId, &Stack, Option<T>) -> T,
) -> Table<StackId, T> {
    inherit_in(&recording.stacks, derive)
}

/// The same with the plumbing of runtimes.
pub(crate) fn inherit_whole<T: Copy>(
    recording: &Recording,
    derive: impl FnMut(StackId, &Stack, Option<T>) -> T,
) -> Table<StackId, T> {
    inherit_in(recording.whole_stacks(), derive)
}

fn inherit_in<T: Copy>(
    stacks: &Table<StackId, Stack>,
    mut derive: impl FnMut(StackId, &Stack, Option<T>) -> T,
) -> Table<StackId, T> {
    let mut values = Table::default();
    for (id, stack) in stacks.iter() {
        let value = derive(id, stack, caller_of(stack).map(|caller| values[caller]));
        values.push(value);
    }
    values
}

/// For each of `count` keys, the samples of the stacks that have it in any frame. A stack counts once for a key,
/// however many of its frames have it.
pub(crate) fn inclusive_sums<Keys: Iterator<Item = usize>>(
    stacks: &Table<StackId, Stack>,
    sampled: &[(StackId, Amount)],
    count: usize,
    keys_of: impl Fn(FrameId) -> Keys,
) -> Vec<Amount> {
    let mut under = stacks.map(|_| Amount::default());
    sampled.iter().for_each(|(stack, amount)| under[*stack] += *amount);
    let (mut first_callee, mut next_sibling) = (stacks.map(|_| None), stacks.map(|_| None));
    let mut first_root = None;
    for (id, stack) in stacks.iter().rev() {
        let amount = under[id];
        if amount.samples > 0 {
            let caller = caller_of(stack).inspect(|caller| under[*caller] += amount);
            next_sibling[id] = caller.map_or(&mut first_root, |caller| &mut first_callee[caller]).replace(id);
        }
    }

    // In a depth-first walk, the outermost frame with a key takes all the samples under it.
    let (mut sums, mut times_on_path) = (vec![Amount::default(); count], vec![0usize; count]);
    let (mut path, mut next) = (Vec::<StackId>::new(), first_root);
    loop {
        if let Some(entered) = next {
            for key in keys_of(stacks[entered].frame) {
                if times_on_path[key] == 0 {
                    sums[key] += under[entered];
                }
                times_on_path[key] += 1;
            }
            path.push(entered);
            next = first_callee[entered];
        } else if let Some(left) = path.pop() {
            keys_of(stacks[left].frame).for_each(|key| times_on_path[key] -= 1);
            next = next_sibling[left];
        } else {
            return sums;
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Id;

    use super::*;

    #[test]
    fn recursion_counts_once_and_sibling_branches_count_apart() {
        // 0 > 1 > 0 > 2, 0 > 2, an unsampled 0 > 3, and a second root 1.
        let stacks =
            [(0, None), (1, Some(0)), (0, Some(1)), (2, Some(2)), (2, Some(0)), (3, Some(0)), (1, None)];
        let stacks = Table::from_iter(stacks.map(|(frame, caller)| Stack {
            frame: FrameId::at(frame),
            caller: caller.map_or(Caller::Root, |caller| Caller::Stack(StackId::at(caller))),
        }));
        let sampled = [(2, 1), (3, 10), (4, 100), (6, 1000)]
            .map(|(stack, samples)| (StackId::at(stack), Amount { samples, weight: 0 }));
        let sums = inclusive_sums(&stacks, &sampled, 4, |frame| std::iter::once(frame.index()));
        assert_eq!(Vec::from_iter(sums.iter().map(|sum| sum.samples)), [111, 1011, 110, 0]);
    }
}
