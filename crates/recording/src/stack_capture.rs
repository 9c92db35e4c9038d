//! How the stacks of a pass were copied.

use serde::{Deserialize, Serialize};

use crate::payload::{Payload, Scope};

/// Who copies stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StackSource {
    /// A BPF program, from events that belong to CPUs. It copies the live stack.
    Bpf,
    /// perf, from events that threads inherit unless the target is a cgroup or the machine. It copies a fixed size.
    Perf,
}

impl StackSource {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Perf => "perf",
        }
    }
}

/// The source that a pass used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackCapture {
    /// The source.
    pub source: StackSource,
    /// Why that is not BPF, as a clause about BPF; empty if it is.
    pub reason: String,
}

impl Payload for StackCapture {
    const KIND: u16 = 22;
    const SCOPE: Scope = Scope::Pass;
}
