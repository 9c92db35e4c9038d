//! Threads and processes, whose numbers the kernel gives out again.
//!
//! A pass notes when a number that it saw end was given to a new task, and each entry for a thread has a moment at
//! which that lived. The reader counts the first before the second.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use stallscope_types::{Pid, Tid, Timestamp};

/// Passes that run together each note a reuse, no further apart than this.
const SAME_BIRTH: Duration = Duration::from_millis(1);

/// A thread under one name and in one cgroup. A thread that is renamed or moved gets another entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    /// Its process.
    pub pid: Pid,
    /// Its number.
    pub tid: Tid,
    /// Its name.
    pub name: String,
    /// The name of its process's main thread.
    pub process_name: String,
    /// A moment at which it lived; zero in files from before format 3.
    pub seen: Timestamp,
    /// How many others in the recording had its `pid`, and its `tid`, before it. The reader works that out.
    #[serde(skip)]
    pub generations: (u32, u32),
    /// The path of its cgroup; empty if that is not known. It is stored in [`Tables::cgroups`](crate::Tables::cgroups).
    #[serde(skip)]
    pub cgroup: String,
}

/// A thread in the first version of its chunks.
#[derive(Deserialize)]
pub(crate) struct ThreadV1(Pid, Tid, String, String);

impl From<ThreadV1> for Thread {
    fn from(ThreadV1(pid, tid, name, process_name): ThreadV1) -> Self {
        Self { pid, tid, name, process_name, ..Self::default() }
    }
}

/// One process among all that had its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey {
    /// Its number.
    pub pid: Pid,
    /// How many had that before it.
    pub generation: u32,
}

/// One thread among all that had its number, under any name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadKey {
    /// Its number.
    pub tid: Tid,
    /// How many had that before it.
    pub generation: u32,
    /// Its process.
    pub process: ProcessKey,
}

impl Thread {
    /// Which thread it is.
    pub fn key(&self) -> ThreadKey {
        let process = ProcessKey { pid: self.pid, generation: self.generations.0 };
        ThreadKey { tid: self.tid, generation: self.generations.1, process }
    }
}

/// Gives the entries that were written without a cgroup that of another entry of their thread, or else of their process.
pub(crate) fn complete_cgroups(threads: &mut [Thread]) {
    let (mut by_thread, mut by_process) = (FxHashMap::default(), FxHashMap::default());
    for (index, thread) in threads.iter().enumerate().filter(|(_, thread)| !thread.cgroup.is_empty()) {
        by_thread.insert(thread.key(), index);
        by_process.insert(thread.key().process, index);
    }
    for index in 0..threads.len() {
        let key = threads[index].key();
        if threads[index].cgroup.is_empty()
            && let Some(other) = by_thread.get(&key).or(by_process.get(&key.process))
        {
            threads[index].cgroup = threads[*other].cgroup.clone();
        }
    }
}

/// The moments at which each number was given out again.
#[derive(Clone, Debug, Default)]
pub struct Reuses {
    of_numbers: FxHashMap<Tid, Vec<Timestamp>>,
    /// At these all numbers were.
    pub(crate) reboots: Vec<Timestamp>,
}

impl Reuses {
    pub(crate) fn add(&mut self, tid: Tid, time: Timestamp) {
        self.of_numbers.entry(tid).or_default().push(time);
    }

    /// Sets the generations of `threads`.
    pub(crate) fn number(&mut self, threads: &mut [Thread]) {
        for times in self.of_numbers.values_mut() {
            times.sort_unstable();
            times.dedup_by(|later, earlier| later.since(*earlier) < SAME_BIRTH);
        }
        for thread in threads {
            let generation = |tid| self.generation(tid, thread.seen);
            thread.generations = (generation(thread.pid.main_thread()), generation(thread.tid));
        }
    }

    /// How many had the number `tid` before the task that had it at `time`.
    pub fn generation(&self, tid: Tid, time: Timestamp) -> u32 {
        let reused = self.of_numbers.get(&tid).map_or(0, |times| times.partition_point(|it| *it <= time));
        (reused + self.reboots.iter().filter(|it| **it <= time).count()) as u32
    }
}
