//! How far a profile can be trusted: which stacks are cut, which samples have no name, and why.

use rustc_hash::FxHashMap;
use stallscope_recording::{FrameId, Module, StackCapture, Symbol, Table};
use stallscope_types::{Attempt, CutReason, MissReason};

use crate::{Amount, Profile, advice, stack_table};

/// Stacks that are cut for one reason.
#[derive(Clone, Debug)]
pub struct Incomplete {
    /// The reason.
    pub reason: CutReason,
    /// Their samples.
    pub amount: Amount,
    /// The reason in words, as a clause.
    pub cause: String,
    /// What to do.
    pub fix: String,
}

/// Addresses of one module that have no name for one reason.
#[derive(Clone, Debug)]
pub struct Unresolved<'a> {
    /// The reason.
    pub reason: MissReason,
    /// The module.
    pub module: &'a Module,
    /// The samples that are affected.
    pub amount: Amount,
    /// Where symbols were looked for.
    pub searched: &'a [Attempt],
    /// The lowest and highest of the addresses, or of the offsets in a file.
    pub span: (u64, u64),
    /// The reason in words, as a clause.
    pub cause: String,
    /// What to do.
    pub fix: String,
}

/// The gaps of a profile, each list with its largest first.
#[derive(Clone, Debug)]
pub struct Quality<'a> {
    /// Who copied the stacks, if the recording says.
    pub capture: Option<&'a StackCapture>,
    /// The samples whose stack reaches its root.
    pub complete: Amount,
    /// The others.
    pub incomplete: Vec<Incomplete>,
    /// The samples whose own instruction has no name.
    pub unresolved: Vec<Unresolved<'a>>,
    /// The samples with a caller that has no name, for causes that are not in `unresolved`.
    pub unresolved_callers: Vec<Unresolved<'a>>,
}

impl Quality<'_> {
    /// All the samples whose own instruction has no name.
    pub fn unnamed(&self) -> Amount {
        self.unresolved.iter().map(|cause| cause.amount).sum()
    }
}

/// Finds the gaps.
pub fn quality<'a>(profile: &Profile<'a>) -> Quality<'a> {
    let (recording, (mut causes, cause_of)) = (profile.recording, causes(profile));
    let mut cuts: FxHashMap<Option<CutReason>, Amount> = FxHashMap::default();
    for &(stack, amount) in &profile.stacks {
        *cuts.entry(profile.cut(stack)).or_default() += amount;
        let frame = recording.stacks[stack].frame;
        if let Some(cause) = cause_of[frame].map(|index| &mut causes[index]) {
            let (offset, (lowest, highest)) = (recording.frames[frame].offset, cause.span);
            cause.amount += amount;
            cause.span = (lowest.min(offset), highest.max(offset));
        }
    }
    let complete = cuts.remove(&None).unwrap_or_default();
    let describe = |(reason, amount): (Option<CutReason>, Amount)| {
        let (cause, fix) = advice::for_cut(profile, reason?);
        Some(Incomplete { reason: reason?, amount, cause, fix })
    };
    let mut incomplete: Vec<Incomplete> = cuts.into_iter().filter_map(describe).collect();
    incomplete.sort_by_key(|cut| (cut.amount.descending(), cut.reason));

    let anywhere = stack_table::inclusive_sums(&recording.stacks, &profile.stacks, causes.len(), |frame| {
        cause_of[frame].into_iter()
    });
    let (mut unresolved, mut unresolved_callers) = (Vec::new(), Vec::new());
    for (cause, amount) in causes.into_iter().zip(anywhere) {
        if cause.amount.samples > 0 {
            unresolved.push(cause);
        } else if amount.samples > 0 {
            unresolved_callers.push(Unresolved { amount, ..cause });
        }
    }
    for list in [&mut unresolved, &mut unresolved_callers] {
        list.sort_by_key(|cause| cause.amount.descending());
    }
    let capture = advice::stack_capture(profile).filter(|_| !advice::is_from_layer(profile));
    Quality { capture, complete, incomplete, unresolved, unresolved_callers }
}

/// Each pair of a module and a reason, and which of them each frame belongs to.
fn causes<'a>(profile: &Profile<'a>) -> (Vec<Unresolved<'a>>, Table<FrameId, Option<usize>>) {
    let recording = profile.recording;
    let (mut causes, mut indexes) = (Vec::new(), FxHashMap::default());
    let cause_of = recording.frames.iter().map(|(id, frame)| {
        let Symbol::Unnamed { miss, .. } = recording.symbols[id] else { return None };
        let (miss, module) = (recording.miss(miss), &recording.modules[frame.module]);
        let runtime = recording.runtimes.get(&frame.module).copied();
        Some(*indexes.entry((&module.path, &module.build_id, runtime, miss.reason)).or_insert_with(|| {
            let (cause, fix) = advice::for_miss(module, runtime, miss.reason);
            let (amount, span) = (Amount::default(), (u64::MAX, 0));
            causes.push(Unresolved {
                reason: miss.reason,
                module,
                amount,
                searched: &miss.searched,
                span,
                cause,
                fix,
            });
            causes.len() - 1
        }))
    });
    let cause_of = cause_of.collect();
    (causes, cause_of)
}
