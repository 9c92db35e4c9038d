//! The chain of processes that decided a command's wall time.
//!
//! It is found from the end. A process went on when the last of its children had ended, so that child decided the time
//! until then. Before the child's start the same question is asked again. What lies between is the process's own.

use std::time::Duration;

use super::ProcessRow;

/// Children that end this close together end because of each other, as those of a pipeline do.
const TOGETHER: Duration = Duration::from_millis(20);
/// So many of them are compared.
const MOST_TOGETHER: usize = 16;

/// A stretch of time that one process decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The process, by its place in the list.
    pub row: usize,
    /// When the stretch began.
    pub start: Duration,
    /// How long it lasted.
    pub length: Duration,
}

/// The time on a CPU of each process with its descendants. A child is later in `rows` than its parent, unless both are
/// older than the recording.
fn family_times(rows: &[ProcessRow]) -> Vec<Duration> {
    let mut times: Vec<Duration> = rows.iter().map(|row| row.cpu).collect();
    for (index, row) in rows.iter().enumerate().rev() {
        times[index] = row.children.iter().fold(row.cpu, |sum, child| sum.saturating_add(times[*child]));
    }
    times
}

/// The children that `parent` waited for until `end`, latest first.
fn awaited(rows: &[ProcessRow], times: &[Duration], parent: &ProcessRow, mut end: Duration) -> Vec<usize> {
    let mut children: Vec<usize> =
        parent.children.iter().copied().filter(|child| rows[*child].end() <= parent.end()).collect();
    children.sort_by_key(|child| rows[*child].end());
    let (mut chain, mut covered) = (Vec::new(), Duration::ZERO);
    loop {
        children.truncate(children.partition_point(|child| rows[*child].end() <= end));
        let Some(last) = children.last().map(|last| &rows[*last]) else { break };
        let is_together = |(_, child): &(usize, &usize)| {
            let margin = TOGETHER.min(last.wall / 10);
            rows[**child].end() + margin >= last.end() && rows[**child].start <= last.start + TOGETHER
        };
        let together = children.iter().enumerate().rev().take(MOST_TOGETHER).filter(is_together);
        let Some((place, _)) = together.max_by_key(|(_, child)| times[**child]) else { break };
        let child = children.remove(place);
        (end, covered) = (rows[child].start, covered.saturating_add(rows[child].wall));
        chain.push(child);
    }
    // A process that was busy itself while its children ran did not wait for them.
    let busy_meanwhile = parent.cpu.saturating_sub(parent.wall.saturating_sub(covered));
    if busy_meanwhile > covered / 2 { Vec::new() } else { chain }
}

/// The steps of `root`, in order.
pub(super) fn of(rows: &[ProcessRow], root: usize) -> Vec<Step> {
    let (times, mut steps, mut pending) = (family_times(rows), Vec::new(), vec![root]);
    while let Some(row) = pending.pop() {
        let mut end = rows[row].end();
        let mut add = |start: Duration, end: Duration| {
            steps.extend((start < end).then(|| Step { row, start, length: end - start }));
        };
        for child in awaited(rows, &times, &rows[row], end) {
            add(rows[child].end(), end);
            end = rows[child].start;
            pending.push(child);
        }
        add(rows[row].start, end);
    }
    steps.sort_by_key(|step| step.start);
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process is its parent, and its start, end and CPU time in seconds. Gives each step's process and length.
    fn path(processes: &[(Option<usize>, u64, u64, u64)]) -> Vec<(usize, u64)> {
        let row = |(index, &(_, start, end, cpu))| ProcessRow {
            life: Default::default(),
            depth: 0,
            start: Duration::from_secs(start),
            wall: Duration::from_secs(end - start),
            cpu: Duration::from_secs(cpu),
            exit: None,
            subject: None,
            critical: Duration::ZERO,
            run: 0,
            origin: Default::default(),
            children: (0..processes.len()).filter(|child| processes[*child].0 == Some(index)).collect(),
        };
        let rows: Vec<_> = processes.iter().enumerate().map(row).collect();
        of(&rows, 0).into_iter().map(|step| (step.row, step.length.as_secs())).collect()
    }

    #[test]
    fn a_build_is_decided_by_its_serial_step_its_last_compiler_and_its_linker() {
        let build = [
            (None, 0, 20, 0),
            (Some(0), 0, 4, 0),
            (Some(0), 4, 6, 2),
            (Some(0), 4, 16, 0),
            (Some(3), 5, 16, 11),
            (Some(0), 17, 20, 3),
        ];
        assert_eq!(path(&build), [(1, 4), (3, 1), (4, 11), (0, 1), (5, 3)]);
    }

    #[test]
    fn children_that_took_no_time_are_each_visited_once() {
        let mut processes = vec![(None, 0, 2, 0)];
        for level in 0..64_usize {
            let parent = Some((2 * level).saturating_sub(1));
            processes.extend([(parent, 1, 1, 0); 2]);
        }
        assert_eq!(path(&processes), [(0, 1), (0, 1)]);
    }

    #[test]
    fn a_pipeline_is_decided_by_its_busiest_member_and_a_busy_parent_by_itself() {
        assert_eq!(path(&[(None, 0, 9, 0), (Some(0), 0, 9, 8), (Some(0), 0, 9, 1)]), [(1, 9)]);
        assert_eq!(path(&[(None, 0, 9, 9), (Some(0), 1, 8, 0)]), [(0, 9)]);
    }
}
