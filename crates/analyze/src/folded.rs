//! Distinct stacks by thread name, for flame graphs.
//!
//! As text these can take gigabytes, since each thread repeats each stack. So a name is a number here, in the
//! order of the names, and each path of names is kept once.

use stallscope_recording::{Id, id};

use crate::Profile;

id!(NameId);

/// Stacks as names. Functions of one name in two modules are one.
pub struct Folded {
    names: Vec<String>,
    /// Each from its outermost name, in order.
    paths: Vec<Vec<NameId>>,
    /// In order.
    rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    thread: NameId,
    path: u32,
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

        let path = |stack| {
            let cut = profile.cut(stack).map(|reason| id(&reason.label()));
            let mut path: Vec<NameId> =
                profile.levels(stack).map(|level| functions[level.function]).chain(cut).collect();
            path.reverse();
            path.shrink_to_fit();
            (path, stack)
        };
        let mut stacks: Vec<_> = profile.stacks.iter().map(|(stack, _)| path(*stack)).collect();
        stacks.sort_unstable();
        let (mut paths, mut path_of) = (Vec::new(), profile.recording.stacks.map(|_| 0));
        for (path, stack) in stacks {
            if paths.last() != Some(&path) {
                paths.push(path);
            }
            path_of[stack] = paths.len() as u32 - 1;
        }

        let mut rows: Vec<Row> = (profile.by_thread.iter())
            .map(|&(thread, stack, amount)| Row {
                thread: threads[thread],
                path: path_of[stack],
                samples: amount.samples,
            })
            .collect();
        rows.sort_unstable();
        rows.dedup_by(|row, kept| {
            let is_same = (row.thread, row.path) == (kept.thread, kept.path);
            kept.samples += if is_same { row.samples } else { 0 };
            is_same
        });
        Self { names, paths, rows }
    }

    /// The thread's name, and then those of the stack.
    fn names_of(&self, row: &Row) -> impl Iterator<Item = &str> {
        std::iter::once(row.thread)
            .chain(self.paths[row.path as usize].iter().copied())
            .map(|id| self.names[id.index()].as_str())
    }

    /// Each distinct stack with its samples, in the order of the names. It starts with its thread's name.
    pub fn all(&self) -> impl Iterator<Item = (impl Iterator<Item = &str>, u64)> {
        self.rows.iter().map(|row| (self.names_of(row), row.samples))
    }

    /// The same in no order, where a branch of fewer than `least` samples counts for its caller.
    pub fn coarse(&self, least: u64) -> Vec<(Vec<&str>, u64)> {
        let sum = |rows: &[Row]| rows.iter().map(|row| row.samples).sum::<u64>();
        let mut found = Vec::new();
        // Rows that share so many names after their thread's.
        let mut pending: Vec<(&[Row], usize)> =
            self.rows.chunk_by(|a, b| a.thread == b.thread).map(|rows| (rows, 0)).collect();
        while let Some((rows, depth)) = pending.pop() {
            let (next, mut own) = (|row: &Row| self.paths[row.path as usize].get(depth), 0);
            for branch in rows.chunk_by(|a, b| next(a) == next(b)) {
                match sum(branch) {
                    samples if samples < least || next(&branch[0]).is_none() => own += samples,
                    _ => pending.push((branch, depth + 1)),
                }
            }
            if own > 0 {
                found.push((self.names_of(&rows[0]).take(depth + 1).collect(), own));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_branches_count_for_their_callers() {
        let row = |(thread, path, samples)| Row { thread: NameId(thread), path, samples };
        let folded = Folded {
            names: ["a", "b", "c", "t", "u"].map(str::to_owned).into(),
            paths: [&[0][..], &[0, 1], &[0, 1, 2], &[0, 2]]
                .map(|path| path.iter().copied().map(NameId).collect())
                .into(),
            rows: [(3, 0, 1), (3, 1, 2), (3, 2, 3), (3, 3, 4), (4, 2, 1)].map(row).into(),
        };
        let coarse = |least| {
            let mut lines: Vec<_> = folded
                .coarse(least)
                .iter()
                .map(|(names, samples)| format!("{} {samples}", names.concat()))
                .collect();
            lines.sort();
            lines
        };
        assert_eq!(coarse(1), ["ta 1", "tab 2", "tabc 3", "tac 4", "uabc 1"]);
        assert_eq!(coarse(5), ["ta 5", "tab 5", "u 1"]);
    }
}
