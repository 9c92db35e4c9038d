//! Pairing the start of each sampled allocation with its end.
//!
//! A block belongs to the process that allocated it, so a child's free of what it inherited counts for nothing. An end may
//! be reported after its address has been given out again, and so applies only to what is older than itself.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stallscope_recording::{Allocation, HeapChange, ProcessKey, ThreadId};
use stallscope_types::{Address, Timestamp};

/// A chance that is lower than this comes from a damaged file.
const LEAST_CHANCE: f32 = 1e-12;

/// A sampled allocation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    /// Its place among the allocations of its pass.
    pub(crate) serial: u64,
    pub(crate) time: Timestamp,
    pub(crate) thread: ThreadId,
    pub(crate) allocation: Allocation,
}

impl Block {
    /// How many like it it stands for.
    pub(crate) fn scale(&self) -> f64 {
        let is_possible = (LEAST_CHANCE..=1.0).contains(&self.allocation.chance);
        if is_possible { 1.0 / f64::from(self.allocation.chance) } else { 1.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Allocated,
    /// A mapping has been made larger.
    Extended,
    Freed,
    /// Its program ended without freeing it.
    Abandoned,
}

/// What became of some `bytes` of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) time: Timestamp,
    pub(crate) block: Block,
    pub(crate) bytes: u64,
    pub(crate) fate: Fate,
}

impl Step {
    /// By how much it changes the memory in use.
    pub(crate) fn growth(&self) -> f64 {
        if matches!(self.fate, Fate::Allocated | Fate::Extended) {
            self.bytes as f64
        } else {
            -(self.bytes as f64)
        }
    }
}

/// What is left of a sampled mapping, from some start.
#[derive(Clone, Copy)]
struct Piece {
    end: u64,
    block: Block,
}

#[derive(Default)]
struct Memory {
    blocks: FxHashMap<Address, Block>,
    mappings: BTreeMap<u64, Piece>,
}

/// The sampled memory of each process.
#[derive(Default)]
pub(crate) struct Replay {
    processes: FxHashMap<ProcessKey, Memory>,
    allocations: u64,
}

impl Memory {
    /// Removes and returns the parts of mappings from before `time` that lie in so many bytes at `start`.
    fn unmap(&mut self, time: Timestamp, (Address(start), size): (Address, u64)) -> Vec<(u64, Piece)> {
        let end = start.saturating_add(size);
        let touched = self.mappings.range(..end).rev().take_while(|(_, piece)| piece.end > start);
        let older =
            Vec::from_iter(touched.filter(|(_, it)| it.block.time <= time).map(|(at, piece)| (*at, *piece)));
        let cut = |(first, piece): (u64, Piece)| {
            self.mappings.remove(&first);
            self.mappings.extend((first < start).then_some((first, Piece { end: start, ..piece })));
            self.mappings.extend((end < piece.end).then_some((end, piece)));
            (first.max(start), Piece { end: piece.end.min(end), ..piece })
        };
        older.into_iter().map(cut).collect()
    }
}

impl Replay {
    /// Applies a `change` by a `thread` of a `process`, and passes what follows from it to `visit`.
    pub(crate) fn apply(
        &mut self,
        (time, thread, change): (Timestamp, ThreadId, HeapChange),
        process: ProcessKey,
        mut visit: impl FnMut(Step),
    ) {
        let memory = self.processes.entry(process).or_default();
        let mut step = |block: Block, bytes, fate| visit(Step { time, block, bytes, fate });
        let mut unmap = |memory: &mut Memory, place| {
            memory
                .unmap(time, place)
                .into_iter()
                .for_each(|(start, it)| step(it.block, it.end - start, Fate::Freed))
        };
        match change {
            HeapChange::Allocated(allocation @ Allocation { address, size, is_mapping, .. }) => {
                let block = Block { serial: self.allocations, time, thread, allocation };
                self.allocations += 1;
                if is_mapping {
                    unmap(memory, (address, size));
                    memory.mappings.insert(address.0, Piece { end: address.0.saturating_add(size), block });
                } else if let Some(old) = memory.blocks.insert(address, block) {
                    step(old, old.allocation.size, Fate::Freed);
                }
                step(block, size, Fate::Allocated);
            }
            HeapChange::Freed(address) => {
                let is_older = memory.blocks.get(&address).is_some_and(|block| block.time < time);
                let freed = is_older.then(|| memory.blocks.remove(&address)).flatten();
                freed.into_iter().for_each(|block| step(block, block.allocation.size, Fate::Freed));
            }
            HeapChange::Unmapped(address, size) => unmap(memory, (address, size)),
            HeapChange::Remapped([old, new @ (Address(start), size)]) => {
                let moved = memory.unmap(time, old);
                unmap(memory, new);
                let Some(&(_, Piece { block, .. })) = moved.first() else { return };
                let had = moved
                    .iter()
                    .filter(|(_, it)| it.block.serial == block.serial)
                    .map(|(at, it)| it.end - at)
                    .sum();
                for (first, other) in moved.iter().filter(|(_, it)| it.block.serial != block.serial) {
                    step(other.block, other.end - first, Fate::Freed);
                }
                step(block, size.abs_diff(had), if size > had { Fate::Extended } else { Fate::Freed });
                memory.mappings.insert(start, Piece { end: start.saturating_add(size), block });
            }
            HeapChange::Ended => {
                let Memory { blocks, mappings } = self.processes.remove(&process).unwrap_or_default();
                blocks.into_values().for_each(|block| step(block, block.allocation.size, Fate::Abandoned));
                mappings
                    .into_iter()
                    .for_each(|(start, piece)| step(piece.block, piece.end - start, Fate::Abandoned));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::HeapChange::{Ended, Freed, Remapped, Unmapped};
    use stallscope_types::Pid;

    use super::*;

    fn at(address: u64, size: u64, is_mapping: bool) -> HeapChange {
        let (stack, address) = (Default::default(), Address(address));
        HeapChange::Allocated(Allocation { stack, address, size, chance: 1.0, is_mapping })
    }

    /// Each change has its time and its pid.
    fn steps(changes: &[(u64, u32, HeapChange)]) -> String {
        let (mut replay, mut steps) = (Replay::default(), Vec::new());
        for &(time, pid, change) in changes {
            let process = ProcessKey { pid: Pid(pid), generation: 0 };
            replay.apply((Timestamp(time), ThreadId::default(), change), process, |step| {
                steps.push(format!("{:?} {} of {}", step.fate, step.bytes, step.block.serial))
            });
        }
        steps.join(", ")
    }

    #[test]
    fn a_free_ends_only_an_older_block_of_its_own_process() {
        let free = Freed(Address(8));
        assert_eq!(
            steps(&[
                (1, 1, at(8, 5, false)),
                (2, 2, free),
                (4, 1, at(8, 7, false)),
                (3, 1, free),
                (5, 1, Ended)
            ]),
            "Allocated 5 of 0, Freed 5 of 0, Allocated 7 of 1, Abandoned 7 of 1"
        );
    }

    #[test]
    fn a_mapping_can_be_trimmed_split_and_moved() {
        let changes = [
            at(100, 100, true),
            Unmapped(Address(90), 20),
            Unmapped(Address(150), 10),
            Remapped([(Address(160), 40), (Address(500), 70)]),
            Remapped([(Address(900), 40), (Address(990), 70)]),
            Unmapped(Address(0), 560),
            Ended,
        ];
        assert_eq!(
            steps(&Vec::from_iter((0..).zip(changes).map(|(time, change)| (time, 1, change)))),
            "Allocated 100 of 0, Freed 10 of 0, Freed 10 of 0, Extended 30 of 0, Freed 60 of 0, Freed 40 of 0, \
             Abandoned 10 of 0"
        );
    }
}
