//! What a walk shows about how much of a stack is worth copying.

use stallscope_binaries::unwind::{StackTop, Trail, Walk};
use stallscope_perf::Sample;
use stallscope_types::{Address, CutReason, Pid, TopSource};

/// Something that whoever copied a stack did not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The process.
    pub pid: Pid,
    /// Where the copy began.
    pub stack_pointer: Address,
    /// What was found.
    pub finding: ExtentFinding,
}

/// What a walk has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtentFinding {
    /// Where the stack ends.
    Top(StackTop),
    /// That the top which had been learnt did not give a whole stack.
    WrongTop,
    /// How many bytes it needed of a stack whose top was guessed; with `None`, more than there were.
    Needed(Option<u64>),
}

/// What the `walk` of `sample`, which has left `trail`, has found.
pub(crate) fn extents(
    sample: &Sample<'_>,
    walk: Walk,
    trail: &Trail,
) -> impl Iterator<Item = Extent> + use<> {
    let (source, pid) = (sample.stack.and_then(|stack| stack.top), sample.task.pid);
    let stack_pointer = sample.registers.and_then(|registers| registers.stack_pointer()).unwrap_or_default();
    let top = match source {
        Some(TopSource::Guessed | TopSource::Bounded) => trail.top().map(ExtentFinding::Top),
        Some(TopSource::Learnt) if walk.end.is_err_and(|reason| reason != CutReason::StackTooDeep) => {
            Some(ExtentFinding::WrongTop)
        }
        _ => None,
    };
    let needed = (source == Some(TopSource::Guessed)).then(|| {
        let reach = trail.top().map_or(walk.reach, |known| known.top);
        ExtentFinding::Needed(
            (walk.end != Err(CutReason::StackTooDeep)).then(|| reach.0.saturating_sub(stack_pointer.0)),
        )
    });
    top.into_iter().chain(needed).map(move |finding| Extent { pid, stack_pointer, finding })
}
