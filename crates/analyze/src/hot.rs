//! Functions by the samples in them and under them.

use stallscope_recording::StackId;

use crate::{Amount, FunctionId, Profile};

/// One function's part of a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HotFunction {
    /// The function.
    pub function: FunctionId,
    /// The samples taken in it.
    pub own: Amount,
    /// The samples with it anywhere on the stack, each counted once however deep it recurses.
    pub total: Amount,
}

/// Every function with a sample in or under it, hottest first.
///
/// With `inlines`, inlined functions are listed too, and a sample is the innermost one's own.
/// Otherwise it belongs to the function whose machine code holds it, as in perf.
pub fn hot(profile: &Profile<'_>, inlines: bool) -> Vec<HotFunction> {
    let mut sums = profile.functions.table().map(|_| (Amount::default(), Amount::default(), None::<StackId>));
    for &(stack, amount) in &profile.stacks {
        for (depth, level) in profile.levels(stack).filter(|level| inlines || !level.inlined).enumerate() {
            let (own, total, last_counted) = &mut sums[level.function];
            if depth == 0 {
                *own += amount;
            }
            if last_counted.replace(stack) != Some(stack) {
                *total += amount;
            }
        }
    }
    let sampled = sums.iter().filter(|(_, (_, total, _))| total.samples > 0);
    let mut rows: Vec<_> =
        sampled.map(|(function, &(own, total, _))| HotFunction { function, own, total }).collect();
    rows.sort_by_key(|row| {
        (row.own.descending(), row.total.descending(), &profile.functions[row.function].name)
    });
    rows
}
