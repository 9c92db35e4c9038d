//! What the kernel's chain of the user's frame pointers is worth to a sample.
//!
//! This is read from the unwind rules, since the chain itself may be absent, or be long and lead through junk.

use stallscope_binaries::unwind::Rule;
use stallscope_perf::Sample;
use stallscope_recording::{Caller, FrameId};
use stallscope_types::CutReason;

use super::frames::Frames;

/// A chain is broken by the first function that uses its register for something else, so the nearest matter most.
const NEAREST_CALLERS: usize = 8;
/// The C library's frames under `main`, which are built in their own way.
const START_UP_FRAMES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChainUse {
    Useless,
    /// It may have continued this stack, or would continue a deeper one in the same code.
    Likely,
    /// The stack is cut at a frame from which a chain would go on.
    Needed,
}

impl ChainUse {
    /// Judges a `sample` that was unwound to the frames `walked`, beyond which lies `end`.
    pub(super) fn of(sample: &Sample<'_>, frames: &Frames, walked: &[FrameId], end: Caller) -> Self {
        use CutReason::{AlternateSignalStack, StackTooDeep, StackUnreadable, UnsupportedArchitecture};
        let Some(arch) = sample.registers.map(|registers| registers.likely_arch()) else {
            return Self::Likely;
        };
        let keeps = |frame: &FrameId| Some(frames.rule(*frame)?.keeps_frame_pointer(arch));
        match end {
            Caller::Cut(UnsupportedArchitecture | CutReason::StackSwitch | CutReason::ChainLimit) => {
                return Self::Needed;
            }
            Caller::Cut(StackTooDeep | StackUnreadable | AlternateSignalStack)
                if walked.last().and_then(keeps) == Some(true) =>
            {
                return Self::Needed;
            }
            Caller::Root if sample.stack.is_some_and(|stack| stack.filled) => return Self::Likely,
            _ if walked.last().and_then(|root| frames.rule(*root)).is_some_and(Rule::is_go) => {
                return Self::Likely;
            }
            _ => {}
        }
        // A leaf often has no frame, however it is built.
        let callers = walked.iter().rev().skip(START_UP_FRAMES).rev().filter_map(keeps).skip(1);
        let lead: i32 = callers.take(NEAREST_CALLERS).map(|keeps| if keeps { 1 } else { -1 }).sum();
        if lead >= 0 { Self::Likely } else { Self::Useless }
    }
}
