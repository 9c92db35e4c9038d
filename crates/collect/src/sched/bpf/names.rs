//! The names behind the BPF program's ids. It notes them itself, so they outlast their cgroups and
//! tasks, and are the host's in any namespace.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_recording::{Birth, Party, SchedTask, TaskKey};
use stallscope_types::Tid;

use super::layout::{Name, Who};
use crate::sched::tally::UNKNOWN_CGROUP;

/// A wait may be divided among tasks whose names were last noted this long ago.
const KEPT: Duration = Duration::from_secs(30);
/// The program follows a cgroup's parents no further.
const DEEPEST_CGROUP: usize = 32;
const TASK_NAME_BYTES: usize = 16;

struct Known {
    noted: Instant,
    parent: u64,
    /// A cgroup's name, or a process's and a thread's.
    texts: [Box<[u8]>; 2],
}

#[derive(Default)]
pub(super) struct Names {
    known: FxHashMap<Who, Known>,
    parties: FxHashMap<Who, Arc<Party>>,
}

impl Names {
    /// Begins another epoch.
    pub(super) fn advance(&mut self) {
        self.parties.clear();
        self.known.retain(|_, known| known.noted.elapsed() < KEPT);
    }

    /// For a task, returns its process and that one's parent.
    pub(super) fn add(&mut self, who: Who, name: &Name) -> Option<(TaskKey, TaskKey)> {
        let texts = [0, TASK_NAME_BYTES]
            .map(|start| name.text[start..].split(|byte| *byte == 0).next().unwrap_or_default().into());
        self.known.insert(who, Known { noted: Instant::now(), parent: name.parent, texts });
        let parent = (Tid(name.parent as u32), Birth((name.parent >> 32) as u32));
        (who.pid != 0).then_some(((Tid(who.pid), Birth(who.process_birth)), parent))
    }

    fn path(&self, cgroup: u64) -> Vec<u8> {
        let find = |cgroup| self.known.get(&Who { cgroup, ..Who::default() });
        let line: Vec<&Known> =
            std::iter::successors(find(cgroup), |known| find(known.parent)).take(DEEPEST_CGROUP).collect();
        match line.split_last() {
            Some((root, [])) if root.parent == 0 => b"/".to_vec(),
            Some((root, below)) if root.parent == 0 => {
                below.iter().rev().flat_map(|known| b"/".iter().chain(&known.texts[0])).copied().collect()
            }
            _ => UNKNOWN_CGROUP.to_vec(),
        }
    }

    pub(super) fn party(&mut self, who: Who) -> Arc<Party> {
        self.parties.get(&who).cloned().unwrap_or_else(|| {
            let name = |index: usize| {
                self.known
                    .get(&Who { cgroup: 0, ..who })
                    .map(|known| String::from_utf8_lossy(&known.texts[index]).into_owned())
                    .unwrap_or_default()
            };
            let task = |tid: u32, birth: u32, index: usize| {
                (tid != 0).then(|| SchedTask { tid: Tid(tid), name: name(index), birth: Birth(birth) })
            };
            let party = Arc::new(Party {
                cgroup: self.path(who.cgroup),
                process: task(who.pid, who.process_birth, 0),
                thread: task(who.tid, who.thread_birth, 1),
            });
            self.parties.insert(who, Arc::clone(&party));
            party
        })
    }
}
