//! What probes are, and what a hit of one means.

use serde::{Deserialize, Serialize};

/// How the instructions at which calls begin and end are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProbeMethod {
    /// One BPF link for many probes, from Linux 6.6.
    Multi,
    /// One perf event for each probe.
    Perf,
    /// Hardware breakpoints, which unlike the probes change no code.
    Breakpoint,
}

impl ProbeMethod {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Multi => "uprobe_multi",
            Self::Perf => "perf_uprobe",
            Self::Breakpoint => "breakpoint",
        }
    }
}

/// What it means for a function that a thread reaches a probe. A probe comes before its instruction,
/// so it cannot see where a conditional or indirect jump will go. Of several roles at one
/// instruction, those listed first apply first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// The conditional jump before it was not taken.
    Stay,
    /// A call begins, unless the function has just jumped back to here.
    Entry,
    /// The call ends, by a return or a tail call.
    Exit,
    /// The call ends here, unless it is heard of again.
    MaybeExit,
    /// The function may be about to jump back to its entry.
    MaybeLoop,
}
