//! Functions by the samples in them and under them.

use stallscope_recording::{FrameId, Id};

use crate::{Amount, FunctionId, Profile, stack_table};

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
    let functions_of = |frame: FrameId| {
        let levels = profile.functions.levels(frame).iter();
        levels.filter(move |level| inlines || !level.inlined).map(|level| level.function)
    };
    let mut own = profile.functions.table().map(|_| Amount::default());
    for (frame, amount) in profile.own_frames() {
        functions_of(frame).take(1).for_each(|function| own[function] += amount);
    }
    let totals = stack_table::inclusive_sums(
        &profile.recording.stacks,
        &profile.stacks,
        own.values().len(),
        |frame| functions_of(frame).map(Id::index),
    );
    let all = own.iter().zip(totals).map(|((function, &own), total)| HotFunction { function, own, total });
    let mut rows: Vec<_> = all.filter(|row| row.total.samples > 0).collect();
    rows.sort_by_key(|row| {
        (row.own.descending(), row.total.descending(), &profile.functions[row.function].name)
    });
    rows
}
