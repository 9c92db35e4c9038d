//! Which thread was on each CPU when, for traces that do not say.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use stallscope_perf::Task;
use stallscope_types::{Cpu, Timestamp};

/// A trace is handed over at the next switch at the latest, so few are needed.
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct RunningTasks(FxHashMap<Cpu, VecDeque<(Timestamp, Option<Task>)>>);

impl RunningTasks {
    pub(super) fn switch(&mut self, cpu: Cpu, time: Timestamp, task: Task) {
        let history = self.0.entry(cpu).or_default();
        if history.len() == REMEMBERED {
            history.pop_front();
        }
        history.push_back((time, Some(task)));
    }

    /// Switches may have been lost since the last that was heard of, until `time`.
    pub(super) fn lose_track(&mut self, time: Timestamp) {
        for history in self.0.values_mut() {
            history
                .back_mut()
                .into_iter()
                .filter(|(since, _)| *since <= time)
                .for_each(|(_, task)| *task = None);
        }
    }

    pub(super) fn at(&self, cpu: Cpu, time: Timestamp) -> Option<Task> {
        let history = self.0.get(&cpu)?;
        history[history.partition_point(|(since, _)| *since <= time).checked_sub(1)?].1
    }
}
