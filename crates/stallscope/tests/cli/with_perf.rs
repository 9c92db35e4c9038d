//! The tests of stacks, targets and groups once more. Here their labs add `--stack-source perf` to each recording.

#![expect(clippy::duplicate_mod, reason = "they are to run twice")]

#[path = "counters.rs"]
mod counters;
#[path = "stacks.rs"]
mod stacks;
#[path = "targets.rs"]
mod targets;
