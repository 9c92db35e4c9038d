//! Pairs of instructions that meet on one line after another, as they do on two members of many objects.
//!
//! No such line has enough samples to be a suspect by itself. But now and then two threads are sampled on the same line,
//! and that is then a fair example of all. Watchpoints on its two words show how the threads take turns there.

use rustc_hash::FxHashMap;
use stallscope_perf::Task;
use stallscope_perf::live::{Burst, Trap};
use stallscope_recording::Access;
use stallscope_types::{Address, Pid, Tid};

use super::watch_plan::WatchPlan;

const MAX_PAIRS: usize = 1000;
/// A pair is worth watching once it has met on so many lines.
const MIN_LINES: usize = 4;
/// Each so many bursts halve its priority, and it gets no more than the last.
const BURSTS_IN_A_ROUND: u64 = 4;
const MAX_BURSTS: u64 = 40;

/// What a sample found a thread doing on a line.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    tid: Tid,
    ip: Address,
    address: Address,
    size: u16,
    writes: bool,
}

impl Touch {
    pub(super) fn of(task: Task, access: &Access) -> Self {
        let Access { ip, address, size, direction, .. } = *access;
        Self { tid: task.tid, ip, address, size: size.max(1), writes: direction.writes() }
    }

    fn is_apart_from(self, other: Self) -> bool {
        let ends_before = |a: Self, b: Self| a.address.0.saturating_add(a.size.into()) <= b.address.0;
        self.tid != other.tid
            && (self.writes || other.writes)
            && (ends_before(self, other) || ends_before(other, self))
    }
}

struct Pair {
    meetings: u64,
    bursts: u64,
    /// The first few lines that it met on.
    lines: Vec<Address>,
    /// Its latest meeting, unless that has been watched.
    example: Option<[Touch; 2]>,
}

#[derive(Default)]
pub(super) struct Roaming(FxHashMap<(Pid, Address, Address), Pair>);

impl Roaming {
    /// Takes in two samples in a row on one `line` of a process.
    pub(super) fn add(&mut self, (pid, line): (Pid, Address), touches @ [one, other]: [Touch; 2]) {
        if !one.is_apart_from(other) {
            return;
        }
        while self.0.len() >= MAX_PAIRS {
            self.0.retain(|_, pair| {
                pair.meetings /= 2;
                pair.meetings > 0
            });
        }
        let new = || Pair { meetings: 0, bursts: 0, lines: Vec::new(), example: None };
        let pair = self.0.entry((pid, one.ip.min(other.ip), one.ip.max(other.ip))).or_insert_with(new);
        (pair.meetings, pair.example) = (pair.meetings + 1, Some(touches));
        pair.lines.extend((pair.lines.len() < MIN_LINES && !pair.lines.contains(&line)).then_some(line));
    }

    /// The latest example of the pair that has met most often.
    pub(super) fn next(&mut self) -> Option<WatchPlan> {
        let is_open =
            |pair: &Pair| pair.lines.len() == MIN_LINES && pair.bursts < MAX_BURSTS && pair.example.is_some();
        let open = self.0.iter_mut().filter(|(_, pair)| is_open(pair));
        let (&(pid, ..), pair) =
            open.max_by_key(|(_, pair)| pair.meetings >> (pair.bursts / BURSTS_IN_A_ROUND))?;
        pair.bursts += 1;
        let touches = pair.example.take()?;
        let mut addresses = touches.map(|touch| Address(touch.address.0 & !(Burst::WORD_BYTES - 1))).to_vec();
        addresses.dedup();
        let threads = touches.map(|touch| touch.tid).to_vec();
        Some(WatchPlan { pid, threads, trap: Trap::Access, addresses, hits: Burst::HITS_ON_TWO_WORDS })
    }
}
