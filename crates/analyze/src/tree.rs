//! The call tree from the roots down to the hot code.
//!
//! A tree is a list in the order of a depth-first walk, and nothing here recurses, because a
//! stack may be thousands of frames deep.

use rustc_hash::FxHashMap;
use stallscope_recording::{Id, StackId};

use crate::trie::{PathId, Steps, Trie};
use crate::{Amount, Label, Profile};

/// A node, which is followed in the list by its descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// What it stands for.
    pub label: Label,
    /// The position of its parent in the list.
    pub parent: Option<usize>,
    /// How many ancestors it has.
    pub depth: usize,
    /// The samples whose path ends here.
    pub own: Amount,
    /// The samples whose path leads through here.
    pub total: Amount,
}

/// The paths of all sampled stacks. `visit` gets each stack with its samples and its path.
fn steps(profile: &Profile<'_>, mut visit: impl FnMut(StackId, Amount, PathId)) -> Steps<Label> {
    let mut trie = Trie::new(profile);
    for &(stack, amount) in &profile.stacks {
        if let Some(path) = trie.add(profile, stack, profile.cut_label(stack), Label::Function) {
            visit(stack, amount, path);
        }
    }
    trie.into_steps()
}

/// The nodes with at least `least_share` of the profile, each with its heaviest child first. Stacks that are cut hang
/// from a node that says why.
pub fn tree(profile: &Profile<'_>, least_share: f64) -> Vec<Node> {
    let mut ends = Vec::with_capacity(profile.stacks.len());
    let steps = steps(profile, |_, amount, path| ends.push((path, amount)));
    let mut own = steps.map(|_| Amount::default());
    ends.into_iter().for_each(|(path, amount)| own[path] += amount);
    let mut totals = own.clone();
    for (path, (parent, _)) in steps.iter().rev() {
        let total = totals[path];
        parent.inspect(|parent| totals[*parent] += total);
    }

    let is_shown = |path: &PathId| totals[*path].samples > 0 && profile.share(totals[*path]) >= least_share;
    let mut shown: Vec<PathId> = steps.iter().map(|(path, _)| path).filter(is_shown).collect();
    shown.sort_by_key(|path| (steps[*path].0, totals[*path].descending()));
    let children_of = |parent: Option<PathId>| {
        let first = shown.partition_point(|path| steps[*path].0 < parent);
        let count = shown[first..].partition_point(|path| steps[*path].0 == parent);
        shown[first..first + count].iter().rev().copied()
    };
    let mut list = Vec::<Node>::with_capacity(shown.len());
    let mut pending: Vec<(PathId, Option<usize>)> = children_of(None).map(|root| (root, None)).collect();
    while let Some((path, parent)) = pending.pop() {
        pending.extend(children_of(Some(path)).map(|child| (child, Some(list.len()))));
        let depth = parent.map_or(0, |parent| list[parent].depth + 1);
        list.push(Node { label: steps[path].1, parent, depth, own: own[path], total: totals[path] });
    }
    list
}

/// The shape of the whole tree, for those who sum samples themselves.
pub struct Shape {
    /// The position of each node's parent, which comes before it, and the node's label.
    pub nodes: Vec<(Option<usize>, Label)>,
    /// The node of each sampled stack.
    pub ends: FxHashMap<StackId, usize>,
}

/// The tree of all sampled stacks, without their samples.
pub fn shape(profile: &Profile<'_>) -> Shape {
    let mut ends = FxHashMap::default();
    let steps = steps(profile, |stack, _, path| _ = ends.insert(stack, path.index()));
    let nodes = steps.values().iter().map(|(parent, label)| (parent.map(Id::index), *label)).collect();
    Shape { nodes, ends }
}
