//! Distinct stacks by thread name, for flame graphs.
//!
//! As text these can take gigabytes, since each thread repeats each stack. So a name is a number here, in the order of
//! the names, and the stacks are one tree of those. Its depth-first order is then the order of the lines.

use stallscope_recording::{Id, Table, id};

use crate::Profile;
use crate::size::Size;
use crate::trie::{PathId, Steps, Trie};

id!(NameId);

/// Stacks as names. Functions of one name in two modules are one.
pub struct Folded {
    names: Vec<String>,
    /// In depth-first order, with siblings in the order of their names.
    nodes: Table<PathId, Node>,
    /// In order.
    rows: Vec<Row>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    name: NameId,
    parent: Option<PathId>,
    /// How many ancestors it has.
    depth: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    thread: NameId,
    /// `None` for samples that count for their thread alone.
    path: Option<PathId>,
    samples: u64,
}

impl Folded {
    /// Folds the stacks of `profile`. `clean` makes a name fit for the output.
    pub fn new(profile: &Profile<'_>, clean: impl Fn(&str) -> String) -> Self {
        let functions = profile.functions.table().map(|function| clean(&function.name));
        let threads = profile.recording.threads.map(|thread| clean(&thread.name));
        let cuts = profile.stacks.iter().filter_map(|(stack, _)| Some(profile.cut(*stack)?.label()));
        let mut names: Vec<String> =
            functions.values().iter().chain(threads.values()).cloned().chain(cuts).collect();
        names.sort_unstable();
        names.dedup();
        let id = |name: &String| NameId::at(names.partition_point(|known| known < name));
        let (functions, threads) = (functions.map(id), threads.map(id));

        let (mut trie, mut path_of) = (Trie::new(profile), profile.recording.stacks.map(|_| None));
        for &(stack, _) in &profile.stacks {
            let cut = profile.cut(stack).map(|reason| id(&reason.label()));
            path_of[stack] = trie.add(profile, stack, cut, |level| functions[level.function]);
        }
        let (nodes, renumbered) = depth_first(&trie.into_steps());
        let rows = profile.by_thread_without_weights().into_iter().map(|(thread, stack, amount)| Row {
            thread: threads[thread],
            path: path_of[stack].map(|path| renumbered[path]),
            samples: amount.samples,
        });
        let mut rows: Vec<Row> = rows.collect();
        rows.sort_unstable();
        rows.dedup_by(|row, kept| {
            let is_same = (row.thread, row.path) == (kept.thread, kept.path);
            kept.samples += if is_same { row.samples } else { 0 };
            is_same
        });
        Self { names, nodes, rows }
    }

    /// How many lines and frames it has.
    pub fn size(&self) -> Size {
        self.rows.iter().map(|row| row.path.map_or(0, |path| self.nodes[path].depth + 1)).collect()
    }

    /// How many of the nodes in `open`, which is a path from a root, also lead to `to`. The others that do are put in
    /// `rest`, innermost first.
    fn common_depth(&self, open: &[PathId], to: Option<PathId>, rest: &mut Vec<PathId>) -> usize {
        rest.clear();
        for path in std::iter::successors(to, |path| self.nodes[*path].parent) {
            let depth = self.nodes[path].depth as usize;
            if open.get(depth) == Some(&path) {
                return depth + 1;
            }
            rest.push(path);
        }
        0
    }

    /// Passes each distinct stack to `visit` with its samples, in the order of the names. It starts with its thread's name.
    pub fn try_for_each<E>(&self, mut visit: impl FnMut(&[&str], u64) -> Result<(), E>) -> Result<(), E> {
        let (mut open, mut rest, mut names) = (Vec::new(), Vec::new(), vec![""]);
        self.rows.iter().try_for_each(|row| {
            let common = self.common_depth(&open, row.path, &mut rest);
            open.truncate(common);
            open.extend(rest.iter().rev());
            names.truncate(common + 1);
            names.extend(rest.iter().rev().map(|path| self.names[self.nodes[*path].name.index()].as_str()));
            names[0] = &self.names[row.thread.index()];
            visit(&names, row.samples)
        })
    }

    /// Counts each branch of fewer than `least` samples for its caller.
    pub fn prune(&mut self, least: u64) {
        let mut kept = Vec::new();
        for rows in self.rows.chunk_by(|a, b| a.thread == b.thread) {
            let (thread, samples) = (rows[0].thread, rows.iter().map(|row| row.samples).sum());
            if samples < least {
                kept.push(Row { thread, path: None, samples });
            } else {
                self.prune_thread(rows, least, &mut kept);
            }
        }
        kept.retain(|row| row.samples > 0);
        kept.sort_unstable();
        self.rows = kept;
    }

    fn prune_thread(&self, rows: &[Row], least: u64, kept: &mut Vec<Row>) {
        let (thread, mut open, mut rest) = (rows[0].thread, Vec::new(), Vec::new());
        // The own and the total samples of the thread, and then of each open node.
        let mut sums = vec![(0, 0)];
        // A last row without a path closes every node.
        for row in rows.iter().chain([&Row { thread, path: None, samples: 0 }]) {
            let common = self.common_depth(&open, row.path, &mut rest);
            for (depth, path) in (common..open.len()).zip(open.drain(common..)).rev() {
                let (own, total) = sums[depth + 1];
                sums[depth].1 += total;
                if total < least {
                    sums[depth].0 += total;
                } else if own > 0 {
                    kept.push(Row { thread, path: Some(path), samples: own });
                }
            }
            open.extend(rest.iter().rev());
            sums.truncate(common + 1);
            sums.resize(open.len() + 1, (0, 0));
            sums[open.len()].0 += row.samples;
            sums[open.len()].1 += row.samples;
        }
        kept.push(Row { thread, path: None, samples: sums[0].0 });
    }
}

/// The nodes in depth-first order with siblings sorted by name, and the new id of each step.
fn depth_first(steps: &Steps<NameId>) -> (Table<PathId, Node>, Table<PathId, PathId>) {
    let mut sizes = steps.map(|_| 1);
    for (path, (parent, _)) in steps.iter().rev() {
        let size = sizes[path];
        parent.inspect(|parent| sizes[*parent] += size);
    }
    // A parent has a lower id than its children, so this order places it before them.
    let mut order: Vec<PathId> = steps.iter().map(|(path, _)| path).collect();
    order.sort_unstable_by_key(|path| steps[*path]);
    let (mut nodes, mut renumbered) = (steps.map(|_| Node::default()), steps.map(|_| PathId::default()));
    for siblings in order.chunk_by(|a, b| steps[*a].0 == steps[*b].0) {
        let parent = steps[siblings[0]].0.map(|parent| renumbered[parent]);
        let (mut next, depth) = parent.map_or((0, 0), |parent| (parent.index() + 1, nodes[parent].depth + 1));
        for &path in siblings {
            renumbered[path] = PathId::at(next);
            nodes[PathId::at(next)] = Node { name: steps[path].1, parent, depth };
            next += sizes[path];
        }
    }
    (nodes, renumbered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_in_the_order_of_their_names_and_narrow_branches_count_for_their_callers() {
        let lines = |least| {
            // a, a > c, a > b, a > b > c
            let steps = [(None, 0), (Some(0), 2), (Some(0), 1), (Some(2), 2)];
            let steps = Table::from_iter(steps.map(|(parent, name)| (parent.map(PathId::at), NameId(name))));
            let (nodes, renumbered) = depth_first(&steps);
            let row = |(thread, path, samples)| Row {
                thread: NameId(thread),
                path: Some(renumbered[PathId::at(path)]),
                samples,
            };
            let mut rows = Vec::from([(3, 0, 1), (3, 1, 4), (3, 2, 2), (3, 3, 3), (4, 3, 1)].map(row));
            rows.sort_unstable();
            let mut folded =
                Folded { names: ["a", "b", "c", "t", "u"].map(str::to_owned).into(), nodes, rows };
            folded.prune(least);
            let mut lines = Vec::new();
            let add = |names: &[&str], samples| {
                lines.push(format!("{} {samples}", names.concat()));
                Ok::<_, ()>(())
            };
            folded.try_for_each(add).unwrap();
            lines
        };
        assert_eq!(lines(1), ["ta 1", "tab 2", "tabc 3", "tac 4", "uabc 1"]);
        assert_eq!(lines(5), ["ta 5", "tab 5", "u 1"]);
    }
}
