//! Checking the sampled allocations against the resident memory, which the kernel counts.
//!
//! Each shows what the other cannot. The frees of blocks from before a recording are not seen, so a cache that replaces its
//! entries looks like a leak, but its process does not grow. A vector that doubles grows too seldom to be called steady, but its
//! process does so steadily. And a process that grows far beyond its blocks has memory from elsewhere.

use crate::Profile;
use crate::resident::{ProcessMemory, resident};
use crate::trend::{Growth, Trend};
use crate::words::bytes;

/// Blocks account for the growth of processes if they come to this part of it, and the other way round.
pub(crate) const EXPLAINING_SHARE: f64 = 0.3;
/// With less than this in no block, the allocator's own needs and the threads' stacks explain it.
const LEAST_UNSEEN: u64 = 16 << 20;

/// How the anonymous memory of the target's processes went.
pub(super) struct ResidentGrowth {
    /// By how much all of them together rose above their first readings.
    pub(super) gain: u64,
    /// The one that did so most, and by how much.
    largest: (String, u64),
    /// The fastest steady growth.
    steady: Option<Growth>,
}

fn gain(process: &ProcessMemory) -> u64 {
    let highest = process.readings.iter().map(|reading| reading.anonymous).max().unwrap_or(0);
    highest - process.outline()[0].anonymous
}

impl ResidentGrowth {
    pub(super) fn of(profile: &Profile<'_>) -> Option<Self> {
        let processes = resident(profile).ok()?.processes;
        let largest = processes.iter().max_by_key(|process| gain(process))?;
        Some(Self {
            gain: processes.iter().map(gain).fold(0, u64::saturating_add),
            largest: (largest.name.clone(), gain(largest)),
            steady: processes.first()?.growth,
        })
    }

    /// Whether the processes grew as they must have, unless blocks with this `growth` only replaced older ones.
    pub(super) fn confirms(&self, growth: Growth) -> bool {
        self.steady.is_some() || self.gain as f64 >= EXPLAINING_SHARE * growth.bytes
    }

    /// The growth of a site whose `trend` has the steps that a process is filling.
    pub(super) fn growth_in_steps(&self, trend: &Trend) -> Option<Growth> {
        let (own, of_process) = trend.growth_in_steps().zip(self.steady)?;
        (own.bytes >= EXPLAINING_SHARE * of_process.bytes).then_some(if own.bytes < of_process.bytes {
            own
        } else {
            of_process
        })
    }

    /// A warning, if a process has grown far beyond the `peak` of the sampled blocks.
    pub(super) fn unseen(&self, peak: u64, is_partial: bool) -> Option<String> {
        let (name, gain) = &self.largest;
        let cause = match is_partial {
            true => "older blocks that are getting touched",
            false => {
                "from code that a preloaded library does not reach, as in another pid namespace or under RTLD_DEEPBIND"
            }
        };
        (*gain >= LEAST_UNSEEN && (peak as f64) < EXPLAINING_SHARE * *gain as f64).then(|| format!(
            "The anonymous memory of {name} grew by {}, but these blocks come to at most {}. The rest may be a runtime's own heap, as in node, freed memory that the allocator keeps, or {cause}.",
            bytes(*gain),
            bytes(peak)
        ))
    }
}
