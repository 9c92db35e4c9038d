//! How much of each process was in memory, over time.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Pass, Resident};
use stallscope_types::Pid;

use crate::Profile;
use crate::trend::{Growth, Trend};

/// Less growth than this is not worth a word.
const LEAST_GROWTH: f64 = (4 << 20) as f64;

/// A resident set at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// From the start of its pass.
    pub at: Duration,
    /// The bytes that no file backs.
    pub anonymous: u64,
    /// Those of mapped files and of shared memory.
    pub file: u64,
}

impl Reading {
    /// Both.
    pub fn total(self) -> u64 {
        self.anonymous.saturating_add(self.file)
    }
}

/// The memory of one process.
#[derive(Clone, Debug)]
pub struct ProcessMemory {
    /// Its number.
    pub pid: Pid,
    /// Its last name.
    pub name: String,
    /// In order of time; at least one.
    pub readings: Vec<Reading>,
    /// That of its anonymous memory, if it is steady.
    pub growth: Option<Growth>,
}

impl ProcessMemory {
    /// The first reading, the highest and the last.
    pub fn outline(&self) -> [Reading; 3] {
        let highest = self.readings.iter().max_by_key(|reading| reading.total());
        [self.readings.first(), highest, self.readings.last()]
            .map(|reading| reading.copied().unwrap_or_default())
    }
}

/// The resident view.
#[derive(Clone, Debug, Default)]
pub struct ResidentSets {
    /// Those that grow first, and then the largest.
    pub processes: Vec<ProcessMemory>,
    /// Their sum at each moment of the first pass. A page that several share counts for each.
    pub total: Vec<Reading>,
}

/// Whether resident sets were read.
pub fn has_data(profile: &Profile<'_>) -> bool {
    profile.passes().any(Pass::has::<Resident>)
}

/// The view, or why the recording cannot give it.
pub fn resident(profile: &Profile<'_>) -> Result<ResidentSets, &'static str> {
    let (recording, selection) = (profile.recording, &profile.selection);
    let chosen = recording.threads.iter().filter(|(id, _)| selection.has_thread(*id));
    let chosen: FxHashSet<Pid> = chosen.map(|(_, thread)| thread.pid).collect();
    let (mut processes, mut total) = (FxHashMap::<_, ProcessMemory>::default(), Vec::new());
    for (run, pass) in profile.passes().enumerate() {
        let readings = pass.stream::<Resident>().flat_map(|chunk| chunk.0);
        for (time, sets) in readings.filter(|(time, _)| selection.covers(pass, *time)) {
            let mut sum = Reading { at: time.since(pass.start), ..Reading::default() };
            for set in sets.into_iter().filter(|set| !selection.chooses_threads || chosen.contains(&set.pid))
            {
                let (pid, generation) = (set.pid, recording.reuses.generation(set.pid.main_thread(), time));
                let new = || ProcessMemory { pid, name: String::new(), readings: Vec::new(), growth: None };
                let process = processes.entry((run, pid, generation)).or_insert_with(new);
                process.name = set.name;
                process.readings.push(Reading { anonymous: set.anonymous, file: set.file, ..sum });
                (sum.anonymous, sum.file) =
                    (sum.anonymous.saturating_add(set.anonymous), sum.file.saturating_add(set.file));
            }
            total.extend((run == 0).then_some(sum));
        }
    }
    if processes.is_empty() {
        return Err(
            "The recording has no readings of resident memory. `stallscope record` takes them of every process that lives for 10 ms.",
        );
    }
    let mut processes = Vec::from_iter(processes.into_values());
    for process in &mut processes {
        let anonymous = process.readings.iter().map(|reading| (reading.at, reading.anonymous));
        process.growth = Trend::of_readings(anonymous).growth(LEAST_GROWTH);
    }
    processes.sort_by_cached_key(|it| {
        (std::cmp::Reverse((it.growth.map(|growth| growth.bytes as u64), it.outline()[1].total())), it.pid)
    });
    Ok(ResidentSets { processes, total })
}
