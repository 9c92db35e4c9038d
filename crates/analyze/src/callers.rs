//! The call tree from sampled functions out to their callers.
//!
//! Paths from the leaves share little, so this tree can have a node for each frame of each stack. It is therefore never
//! held: each node that is still to come has the walks that lead through it, and makes its children from those.

use rustc_hash::FxHashMap;
use stallscope_recording::{StackId, Table};

use crate::size::{Size, depths};
use crate::stack_table::{self, caller_of};
use crate::tree::Node;
use crate::{Amount, Label, Level, Profile};

/// What is left of a stack on the way to its root.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Walk {
    /// The stack whose frame comes next, and the index of the next level in that frame.
    next: Option<(StackId, u32)>,
    /// The label after the last frame.
    cut: Option<Label>,
}

impl Walk {
    fn step(&mut self, profile: &Profile<'_>) -> Option<Label> {
        let Some((id, index)) = self.next else { return self.cut.take() };
        let stack = &profile.recording.stacks[id];
        let levels = profile.functions.levels(stack.frame);
        self.next = match index as usize + 1 < levels.len() {
            true => Some((id, index + 1)),
            false => caller_of(stack).map(|caller| (caller, 0)),
        };
        levels.get(index as usize).copied().map(Label::Function)
    }

    fn steps_left(&self, depths: &Table<StackId, u32>) -> u32 {
        let frames = self.next.map_or(0, |(stack, index)| depths[stack].saturating_sub(index));
        frames.saturating_add(self.cut.is_some().into())
    }
}

type Walks = Vec<(Walk, Amount)>;

/// The nodes of the tree, depth first and each with its heaviest child first.
#[derive(Clone)]
pub struct Callers<'a> {
    profile: &'a Profile<'a>,
    least_share: f64,
    /// The nodes whose parents have been given, with the next one last.
    pending: Vec<(Node, Walks)>,
    position: usize,
}

/// The nodes with at least `least_share` of the profile. With `patterns`, the tree starts from the functions that match
/// one, wherever on the stack they are.
pub fn callers<'a>(profile: &'a Profile<'a>, patterns: &[String], least_share: f64) -> Callers<'a> {
    let is_wanted = profile.functions.table().map(|function| function.matches(patterns));
    let is_start =
        |level: &Level| if patterns.is_empty() { !level.inlined } else { is_wanted[level.function] };
    let starts = stack_table::inherit(profile.recording, |id, stack, outer| {
        let index = profile.functions.levels(stack.frame).iter().position(is_start);
        index.map(|index| (id, index as u32)).or(outer.flatten())
    });
    let walks = profile.stacks.iter().filter(|(stack, _)| starts[*stack].is_some());
    let walks =
        walks.map(|&(stack, amount)| (Walk { next: starts[stack], cut: profile.cut_label(stack) }, amount));
    let mut callers = Callers { profile, least_share, pending: Vec::new(), position: 0 };
    callers.fork(walks.collect(), None, 0);
    callers
}

impl Callers<'_> {
    /// Whether no node is left.
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// The nodes that are left, as the frames of the stacks that lead through them.
    pub fn size(&self) -> Size {
        let (mut rest, depths) = (self.clone(), depths(self.profile));
        let stacks = self.pending.iter().map(|(_, walks)| walks.len() as u64).sum();
        let mut frames = 0;
        while let Some((node, walks)) = rest.pending.pop() {
            frames += 1;
            match walks[..] {
                [(only, _)] => frames += u64::from(only.steps_left(&depths)),
                _ => _ = rest.fork(walks, Some(0), node.depth + 1),
            }
        }
        Size { stacks, frames }
    }

    /// Takes each walk one step on, and queues a node for each label that is reached. Gives the samples of the walks
    /// that end instead.
    fn fork(&mut self, mut walks: Walks, parent: Option<usize>, depth: usize) -> Amount {
        let node = |label, total| Node { label, parent, depth, own: Amount::default(), total };
        // Most nodes have one walk, and so at most one child, which is as heavy as they are.
        if let ([(walk, amount)], Some(_)) = (&mut walks[..], parent) {
            let Some(label) = walk.step(self.profile) else { return *amount };
            self.pending.push((node(label, *amount), walks));
            return Amount::default();
        }
        // Walks that have met stay together, so joining them now and then is enough.
        if depth.is_power_of_two() {
            walks = joined(walks);
        }
        let (mut ended, mut branches) = (Amount::default(), Vec::<(Node, Walks)>::new());
        let mut indices = FxHashMap::default();
        for (mut walk, amount) in walks {
            let label = match walk.step(self.profile) {
                // A root stands for its function, whether that was inlined or not.
                Some(Label::Function(level)) if parent.is_none() => {
                    Label::Function(Level { inlined: false, ..level })
                }
                Some(label) => label,
                None => {
                    ended += amount;
                    continue;
                }
            };
            let index = *indices.entry(label).or_insert(branches.len());
            if index == branches.len() {
                branches.push((node(label, Amount::default()), Vec::with_capacity(1)));
            }
            branches[index].0.total += amount;
            branches[index].1.push((walk, amount));
        }
        branches
            .retain(|(node, _)| node.total.samples > 0 && self.profile.share(node.total) >= self.least_share);
        branches.sort_by_key(|(node, _)| node.total.descending());
        self.pending.extend(branches.into_iter().rev());
        ended
    }
}

/// One entry for each distinct walk, in the order of first appearance, which decides ties between branches.
fn joined(walks: Walks) -> Walks {
    let (mut distinct, mut indices) = (Walks::new(), FxHashMap::default());
    for (walk, amount) in walks {
        let index = *indices.entry(walk).or_insert(distinct.len());
        match distinct.get_mut(index) {
            Some((_, sum)) => *sum += amount,
            None => distinct.push((walk, amount)),
        }
    }
    distinct
}

impl Iterator for Callers<'_> {
    type Item = Node;

    fn next(&mut self) -> Option<Node> {
        let (node, walks) = self.pending.pop()?;
        let own = self.fork(walks, Some(self.position), node.depth + 1);
        self.position += 1;
        Some(Node { own, ..node })
    }
}
