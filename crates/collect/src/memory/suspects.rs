//! The cache lines that samples are being spent on, which watchpoints then look at.

use rustc_hash::FxHashMap;
use stallscope_perf::Task;
use stallscope_perf::live::{Burst, Trap};
use stallscope_recording::Access;
use stallscope_types::{Address, Pid, Tid};

use super::roaming::{Roaming, Touch};
use super::watch_plan::{MAX_THREADS, WatchPlan};

const MAX_LINES: usize = 20_000;
/// A suspect has at least one in so many samples, and at least `MIN_SAMPLES`.
const SHARE: u64 = 250;
const MIN_SAMPLES: u64 = 5;
/// How often each word of a line is watched at most.
const ROUNDS: u64 = 6;

#[derive(Default)]
struct Line {
    samples: u64,
    bursts: u64,
    threads: Vec<Tid>,
    last: Option<Touch>,
}

pub(super) struct Suspects {
    pub(super) line_bytes: u64,
    pub(super) samples: u64,
    lines: FxHashMap<(Pid, Address), Line>,
    pub(super) roaming: Roaming,
}

impl Suspects {
    pub(super) fn new(line_bytes: u64) -> Self {
        Self { line_bytes, samples: 0, lines: FxHashMap::default(), roaming: Roaming::default() }
    }

    pub(super) fn count_sample(&mut self) {
        self.samples += 1;
    }

    pub(super) fn count_access(&mut self, task: Task, access: &Access) {
        while self.lines.len() >= MAX_LINES {
            self.lines.retain(|_, line| {
                line.samples /= 2;
                line.samples > 0
            });
        }
        if access.sighting.is_spent() {
            let (key, touch) =
                ((task.pid, Address(access.address.0 & !(self.line_bytes - 1))), Touch::of(task, access));
            let line = self.lines.entry(key).or_default();
            line.last.replace(touch).into_iter().for_each(|last| self.roaming.add(key, [last, touch]));
            line.samples += 1;
            if line.threads.len() < MAX_THREADS && !line.threads.contains(&task.tid) {
                line.threads.push(task.tid);
            }
        }
    }

    /// Hotter lines come first, and each round on a line halves its priority.
    pub(super) fn next(&mut self) -> Option<WatchPlan> {
        let span = Burst::WORD_BYTES * Burst::WORDS as u64;
        let (parts, least) = (self.line_bytes.div_ceil(span), MIN_SAMPLES.max(self.samples / SHARE));
        let open =
            self.lines.iter_mut().filter(|(_, line)| line.samples >= least && line.bursts < ROUNDS * parts);
        let (&(pid, start), line) = open.max_by_key(|(_, line)| line.samples >> (line.bursts / parts))?;
        let first = start.0 + line.bursts % parts * span;
        line.bursts += 1;
        let words = (first..start.0 + self.line_bytes).step_by(Burst::WORD_BYTES as usize).take(Burst::WORDS);
        Some(WatchPlan {
            pid,
            threads: line.threads.clone(),
            trap: Trap::Access,
            addresses: words.map(Address).collect(),
            hits: Burst::HITS,
        })
    }
}
