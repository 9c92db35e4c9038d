//! Distinct stacks by thread name, for flame graphs.

use rustc_hash::FxHashMap;
use stallscope_types::CutReason;

use crate::{FunctionId, Profile};

/// A stack of functions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FoldedStack<'a> {
    /// The name of the threads that it was seen in.
    pub thread: &'a str,
    /// Why it stops short of its root.
    pub cut: Option<CutReason>,
    /// Its functions, outermost first, inlined ones included.
    pub functions: Vec<FunctionId>,
}

/// Each distinct stack with its number of samples, in no order.
pub fn folded<'a>(profile: &Profile<'a>) -> Vec<(FoldedStack<'a>, u64)> {
    let mut counts: FxHashMap<FoldedStack<'a>, u64> = FxHashMap::default();
    for &(thread, stack, amount) in &profile.by_thread {
        let mut functions: Vec<FunctionId> = profile.levels(stack).map(|level| level.function).collect();
        functions.reverse();
        let thread = profile.recording.threads[thread].name.as_str();
        *counts.entry(FoldedStack { thread, cut: profile.cut(stack), functions }).or_default() +=
            amount.samples;
    }
    counts.into_iter().collect()
}
