//! Call trees: from the roots down to the hot code, or from the hot code out to its callers.
//!
//! A tree is a list in the order of a depth-first walk, and nothing here recurses, because a
//! stack may be thousands of frames deep.

use rustc_hash::FxHashMap;
use stallscope_recording::{Caller, StackId, Table};
use stallscope_types::CutReason;

use crate::{Amount, Level, Profile};

/// What a node stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// A function.
    Function(Level),
    /// Callers that are not known.
    Incomplete(CutReason),
}

impl Label {
    /// What to call it.
    pub fn name(self, profile: &Profile<'_>) -> String {
        match self {
            Self::Function(level) => profile.functions[level.function].name.clone(),
            Self::Incomplete(reason) => reason.label(),
        }
    }
}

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

/// Paths that share their beginnings. A parent is always added before its children.
#[derive(Default)]
struct Trie {
    nodes: Vec<Node>,
    children: FxHashMap<(Option<usize>, Label), usize>,
}

impl Trie {
    fn child(&mut self, parent: Option<usize>, label: Label) -> usize {
        *self.children.entry((parent, label)).or_insert_with(|| {
            let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
            self.nodes.push(Node { label, parent, depth, own: Amount::default(), total: Amount::default() });
            self.nodes.len() - 1
        })
    }

    fn descend(&mut self, from: Option<usize>, labels: impl Iterator<Item = Label>) -> Option<usize> {
        labels.fold(from, |parent, label| Some(self.child(parent, label)))
    }

    /// The nodes with at least `least_share` of the profile, each with its heaviest child first.
    fn into_list(self, profile: &Profile<'_>, least_share: f64) -> Vec<Node> {
        let is_shown = |index: &usize| {
            self.nodes[*index].total.samples > 0 && profile.share(self.nodes[*index].total) >= least_share
        };
        let mut shown: Vec<usize> = (0..self.nodes.len()).filter(is_shown).collect();
        shown.sort_by_key(|index| (self.nodes[*index].parent, self.nodes[*index].total.descending()));
        let children_of = |parent: Option<usize>| {
            let first = shown.partition_point(|index| self.nodes[*index].parent < parent);
            let count = shown[first..].partition_point(|index| self.nodes[*index].parent == parent);
            shown[first..first + count].iter().rev().copied()
        };
        let mut list = Vec::new();
        let mut pending: Vec<(usize, Option<usize>)> = children_of(None).map(|root| (root, None)).collect();
        while let Some((index, parent)) = pending.pop() {
            pending.extend(children_of(Some(index)).map(|child| (child, Some(list.len()))));
            list.push(Node { parent, ..self.nodes[index] });
        }
        list
    }
}

/// The tree from the roots down. Stacks that are cut hang from a node that says why.
pub fn tree(profile: &Profile<'_>, least_share: f64) -> Vec<Node> {
    let Paths { mut nodes, ends } = paths(profile);
    profile
        .stacks
        .iter()
        .filter_map(|(stack, amount)| Some((*ends.get(stack)?, *amount)))
        .for_each(|(end, amount)| nodes[end].own += amount);
    for index in (0..nodes.len()).rev() {
        let node = &mut nodes[index];
        node.total += node.own;
        if let Node { parent: Some(parent), total, .. } = *node {
            nodes[parent].total += total;
        }
    }
    Trie { nodes, ..Trie::default() }.into_list(profile, least_share)
}

/// The shape of that tree, for those who sum samples themselves.
pub struct Paths {
    /// Its nodes, each after its parent, and without amounts.
    pub nodes: Vec<Node>,
    /// The node of each sampled stack.
    pub ends: FxHashMap<StackId, usize>,
}

/// The paths of all sampled stacks.
pub fn paths(profile: &Profile<'_>) -> Paths {
    let stacks = &profile.recording.stacks;
    let mut trie = Trie::default();
    // Each stack's node, once for stacks that count as cut and once for those that count as whole.
    let mut known: Table<StackId, [Option<usize>; 2]> = stacks.map(|_| [None; 2]);
    let (mut unplaced, mut ends) = (Vec::new(), FxHashMap::default());
    for &(leaf, _) in &profile.stacks {
        let cut = profile.cut(leaf).filter(|reason| *reason != CutReason::NotRecorded);
        let variant = usize::from(cut.is_some());
        let mut next = Caller::Stack(leaf);
        let mut node = loop {
            match next {
                Caller::Stack(stack) if known[stack][variant].is_some() => break known[stack][variant],
                Caller::Stack(stack) => {
                    unplaced.push(stack);
                    next = stacks[stack].caller;
                }
                Caller::Root | Caller::Cut(_) => {
                    break trie.descend(None, cut.map(Label::Incomplete).into_iter());
                }
            }
        };
        while let Some(stack) = unplaced.pop() {
            node = trie.descend(
                node,
                profile.functions.levels(stacks[stack].frame).iter().rev().copied().map(Label::Function),
            );
            known[stack][variant] = node;
        }
        ends.extend(node.map(|node| (leaf, node)));
    }
    Paths { nodes: trie.nodes, ends }
}

/// The tree from sampled functions out to their callers. With `patterns`, it starts instead from
/// the functions that match one, wherever on the stack they are.
///
/// Paths from the leaves share little, so this tree can have a node for each frame of each stack. It is never held whole.
pub fn callers(profile: &Profile<'_>, patterns: &[String], least_share: f64) -> impl Iterator<Item = Node> {
    let is_wanted = profile.functions.table().map(|function| function.matches(patterns));
    let is_start =
        |level: &Level| if patterns.is_empty() { !level.inlined } else { is_wanted[level.function] };
    let start = |&(stack, amount): &(StackId, Amount)| {
        let mut labels = profile.labels(stack);
        let first = labels.find_map(|label| match label {
            Label::Function(level) if is_start(&level) => Some(Level { inlined: false, ..level }),
            _ => None,
        });
        Some((std::iter::once(Label::Function(first?)).chain(labels), amount))
    };
    let walks = profile.stacks.iter().filter_map(start).collect();
    let (mut pending, mut position) = (Vec::new(), 0);
    let is_shown = move |node: &Node| node.total.samples > 0 && profile.share(node.total) >= least_share;
    pending.extend(fork(walks, None, 0).1.filter(|(node, _)| is_shown(node)));
    std::iter::from_fn(move || {
        let (node, walks) = pending.pop()?;
        let (own, branches) = fork(walks, Some(position), node.depth + 1);
        pending.extend(branches.filter(|(node, _)| is_shown(node)));
        position += 1;
        Some(Node { own, ..node })
    })
}

/// Stacks that lead through one node, each with the rest of its labels.
type Walks<Labels> = Vec<(Labels, Amount)>;

/// Takes each walk one step on. Gives the samples of those that end, and the branches of the others, lightest first.
fn fork<Labels: Iterator<Item = Label>>(
    walks: Walks<Labels>,
    parent: Option<usize>,
    depth: usize,
) -> (Amount, impl Iterator<Item = (Node, Walks<Labels>)>) {
    let (mut ended, mut branches, mut places) = (Amount::default(), Vec::new(), FxHashMap::default());
    for (mut labels, amount) in walks {
        let Some(label) = labels.next() else {
            ended += amount;
            continue;
        };
        let place = *places.entry(label).or_insert(branches.len());
        if place == branches.len() {
            let node = Node { label, parent, depth, own: Amount::default(), total: Amount::default() };
            branches.push((node, Vec::with_capacity(1)));
        }
        let (node, walks) = &mut branches[place];
        node.total += amount;
        walks.push((labels, amount));
    }
    branches.sort_by_key(|(node, _)| node.total.descending());
    (ended, branches.into_iter().rev())
}
