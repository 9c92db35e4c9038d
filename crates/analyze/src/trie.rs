//! Stacks as paths of labels from the root, where equal beginnings are kept once.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use stallscope_recording::{StackId, Table, id};

use crate::stack_table::caller_of;
use crate::{Level, Profile};

id!(pub(crate) PathId);

/// A path is a shorter one and a last label. The shorter one always has the lower id.
pub(crate) type Steps<L> = Table<PathId, (Option<PathId>, L)>;

pub(crate) struct Trie<L> {
    steps: Steps<L>,
    ids: FxHashMap<(Option<PathId>, L), PathId>,
    /// Each stack's path, without and with a label before its root. Both can occur, because a cut stack counts as whole
    /// from `main` on.
    known: Table<StackId, [Option<PathId>; 2]>,
}

impl<L: Copy + Eq + Hash> Trie<L> {
    pub(crate) fn new(profile: &Profile<'_>) -> Self {
        let known = profile.recording.stacks.map(|_| [None; 2]);
        Self { steps: Table::default(), ids: FxHashMap::default(), known }
    }

    fn extend(&mut self, path: Option<PathId>, label: L) -> Option<PathId> {
        Some(*self.ids.entry((path, label)).or_insert_with(|| self.steps.push((path, label))))
    }

    /// The path of `leaf`, after `cut` if there is that. Only the frames that no earlier call has seen are visited.
    pub(crate) fn add(
        &mut self,
        profile: &Profile<'_>,
        leaf: StackId,
        cut: Option<L>,
        label: impl Fn(Level) -> L,
    ) -> Option<PathId> {
        let (stacks, variant) = (&profile.recording.stacks, usize::from(cut.is_some()));
        let (mut unseen, mut next) = (Vec::new(), Some(leaf));
        while let Some(stack) = next.filter(|stack| self.known[*stack][variant].is_none()) {
            unseen.push(stack);
            next = caller_of(&stacks[stack]);
        }
        let mut path = match next {
            Some(seen) => self.known[seen][variant],
            None => cut.and_then(|cut| self.extend(None, cut)),
        };
        for stack in unseen.into_iter().rev() {
            for level in profile.functions.levels(stacks[stack].frame).iter().rev() {
                path = self.extend(path, label(*level));
            }
            self.known[stack][variant] = path;
        }
        path
    }

    pub(crate) fn into_steps(self) -> Steps<L> {
        self.steps
    }
}
