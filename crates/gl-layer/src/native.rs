//! The driver's own counters, through its GL_AMD_performance_monitor.
//!
//! A group can count only so many at once, so the chosen ones are split into rounds, and each frame gets
//! the next round. Drivers have further limits that they do not state: a round that is refused is halved.

use std::collections::VecDeque;

use stallscope_gpu_channel::{Frame, Offer};

use crate::gl::{self, Errors};
use crate::queries::{MAX_PARTS, MAX_PENDING_FRAMES};

/// Asking whether its result is there clears the result, so it cannot be read without waiting.
const UNPOLLABLE_GROUP: &str = "Zink counters";

/// nouveau never recovers from a monitor that it had to refuse. Its metrics, and from Fermi on its counters,
/// each take an unstated number of slots.
fn needs_own_round(offer: &Offer) -> bool {
    offer.group == "Performance metrics" || (offer.group == "MP counters" && offer.limit > Some(4))
}

#[derive(Clone)]
pub(crate) struct Counter {
    pub(crate) offer: Offer,
    group: u32,
    id: u32,
}

/// The ids that `ask` gives, when it is called first for their count and then with room for them.
fn ids(mut ask: impl FnMut(&mut i32, i32, *mut u32)) -> Vec<u32> {
    let mut count = 0;
    ask(&mut count, 0, std::ptr::null_mut());
    let mut ids = vec![0; count.try_into().unwrap_or(0)];
    ask(&mut 0, ids.len() as i32, ids.as_mut_ptr());
    ids
}

fn name(ask: impl FnOnce(i32, &mut i32, *mut u8)) -> String {
    let (mut bytes, mut length) = ([0; 256], 0);
    ask(bytes.len() as i32, &mut length, bytes.as_mut_ptr());
    String::from_utf8_lossy(bytes.get(..length as usize).unwrap_or_default()).into_owned()
}

/// Every counter of the current context, whose driver must have the extension.
pub(crate) fn catalog() -> Vec<Counter> {
    let mut counters = Vec::new();
    // SAFETY: here and below, `ids` and `name` pass a buffer together with its room.
    for group in ids(|count, room, to| unsafe { gl::glGetPerfMonitorGroupsAMD(count, room, to) }) {
        let mut limit = 0;
        // SAFETY: as above.
        let members = ids(|count, room, to| unsafe {
            gl::glGetPerfMonitorCountersAMD(group, count, &mut limit, room, to)
        });
        // SAFETY: as above.
        let title =
            name(|room, length, to| unsafe { gl::glGetPerfMonitorGroupStringAMD(group, room, length, to) });
        counters.extend(members.into_iter().filter(|_| limit > 0 && title != UNPOLLABLE_GROUP).map(|id| {
            // SAFETY: as above.
            let name = name(|room, length, to| unsafe {
                gl::glGetPerfMonitorCounterStringAMD(group, id, room, length, to)
            });
            Counter { offer: Offer { group: title.clone(), name, limit: Some(limit as u64) }, group, id }
        }));
    }
    counters
}

struct Chosen {
    number: usize,
    counter: Counter,
    kind: u32,
}

/// Masks of counters that fit their groups' limits. A group with few counters repeats in later rounds.
fn split_into_rounds(chosen: &[Chosen]) -> Vec<u64> {
    let (alone, mut sorted): (Vec<&Chosen>, Vec<&Chosen>) =
        chosen.iter().partition(|chosen| needs_own_round(&chosen.counter.offer));
    sorted.sort_by_key(|chosen| chosen.counter.group);
    let mask = |batch: &[&Chosen]| batch.iter().fold(0u64, |mask, chosen| mask | 1 << chosen.number);
    let groups = sorted.chunk_by(|a, b| a.counter.group == b.counter.group);
    let batches: Vec<Vec<u64>> = groups
        .map(|group| group.chunks(group[0].counter.offer.limit.unwrap_or(1) as usize).map(mask).collect())
        .collect();
    let rounds = batches.iter().map(Vec::len).max().unwrap_or(0);
    let mixed = (0..rounds)
        .map(|round| batches.iter().fold(0, |mask, batches| mask | batches[round % batches.len()]));
    mixed.chain(alone.chunks(1).map(mask)).collect()
}

/// Each counter's number and value in a result, which is a run of a group, an id and one or two words.
fn unpack(mut words: &[u32], chosen: &[Chosen]) -> Vec<(usize, f64)> {
    let next = || {
        let place = words.split_off(..2)?;
        let known = chosen.iter().find(|chosen| place == [chosen.counter.group, chosen.counter.id])?;
        let first = *words.split_off_first()?;
        let value = match known.kind {
            gl::UNSIGNED_INT => first.into(),
            gl::UNSIGNED_INT64 => (u64::from(*words.split_off_first()?) << 32 | u64::from(first)) as f64,
            _ => f32::from_bits(first).into(),
        };
        Some((known.number, value))
    };
    std::iter::from_fn(next).collect()
}

fn delete(monitor: u32) {
    // SAFETY: there is one monitor.
    unsafe { gl::glDeletePerfMonitorsAMD(1, &monitor) };
}

/// The counters of one frame, and a monitor for each of the parts that `queries` describes.
#[derive(Default)]
struct FrameMonitors {
    round: u64,
    parts: Vec<u32>,
    is_open: bool,
}

#[derive(Default)]
pub(crate) struct Rotation {
    chosen: Vec<Chosen>,
    rounds: VecDeque<u64>,
    current: FrameMonitors,
    /// The parts of each earlier frame, after its number unless it was cut short.
    pending: VecDeque<(Option<u64>, Vec<u32>)>,
}

impl Rotation {
    /// The counters are numbered from `first` on.
    pub(crate) fn new(counters: Vec<Counter>, first: usize) -> Self {
        let choose = |(counter, number): (Counter, usize)| {
            let mut kind = [0; 4];
            gl::glGetPerfMonitorCounterInfoAMD(counter.group, counter.id, gl::COUNTER_TYPE, &mut kind);
            Chosen { number, counter, kind: kind[0] }
        };
        let chosen: Vec<Chosen> = counters.into_iter().zip(first..).map(choose).collect();
        Self { rounds: split_into_rounds(&chosen).into(), chosen, ..Self::default() }
    }

    fn members(&self, round: u64) -> Vec<&Chosen> {
        self.chosen.iter().filter(|chosen| round >> chosen.number & 1 == 1).collect()
    }

    /// Returns whether the driver has begun to count `round`.
    fn begin(&mut self, round: u64, errors: &mut Errors) -> bool {
        let mut monitor = 0;
        self.current.is_open = errors.attempt(|| {
            // SAFETY: there is room for one monitor, and each list has one counter.
            unsafe {
                gl::glGenPerfMonitorsAMD(1, &mut monitor);
                for Chosen { counter, .. } in self.members(round) {
                    gl::glSelectPerfMonitorCountersAMD(monitor, 1, counter.group, 1, &counter.id);
                }
            }
            gl::glBeginPerfMonitorAMD(monitor);
        });
        if self.current.is_open {
            self.current.round = round;
            self.current.parts.push(monitor);
        } else {
            errors.attempt(|| delete(monitor));
        }
        self.current.is_open
    }

    /// Begins the next round, unless the program has a monitor of its own open. The error is a counter
    /// that the driver refuses even alone, and that is not tried again.
    pub(crate) fn open(
        &mut self,
        frame: &mut Frame,
        is_taken: bool,
        errors: &mut Errors,
    ) -> Result<(), String> {
        let Some(round) = self.rounds.pop_front() else { return Ok(()) };
        if is_taken {
            frame.yielded |= round;
        } else if self.pending.len() >= MAX_PENDING_FRAMES {
            frame.dropped |= round;
        } else if !self.begin(round, errors) {
            self.split(round)?;
            return self.open(frame, is_taken, errors);
        }
        self.rounds.push_back(round);
        Ok(())
    }

    fn split(&mut self, round: u64) -> Result<(), String> {
        let members = self.members(round);
        if let [alone] = members[..] {
            let name = alone.counter.offer.name.clone();
            self.rounds =
                self.rounds.iter().map(|other| other & !round).filter(|other| *other != 0).collect();
            return Err(name);
        }
        let half = members[..members.len() / 2].iter().fold(0, |mask, chosen| mask | 1 << chosen.number);
        [round & !half, half].into_iter().for_each(|part| self.rounds.push_front(part));
        Ok(())
    }

    pub(crate) fn suspend(&mut self) {
        if std::mem::take(&mut self.current.is_open) {
            self.current.parts.last().into_iter().for_each(|monitor| gl::glEndPerfMonitorAMD(*monitor));
        }
    }

    pub(crate) fn resume(&mut self, frame: &mut Frame, errors: &mut Errors) {
        let FrameMonitors { round, ref parts, is_open } = self.current;
        if round != 0 && !is_open && (parts.len() >= MAX_PARTS || !self.begin(round, errors)) {
            self.yield_to_program(frame);
        }
    }

    /// Returns the counters that were counting.
    fn finish(&mut self, frame: Option<u64>) -> u64 {
        self.suspend();
        let FrameMonitors { round, parts, .. } = std::mem::take(&mut self.current);
        self.pending.extend((round != 0).then_some((frame, parts)));
        round
    }

    pub(crate) fn close(&mut self, frame: &mut Frame) {
        frame.asked |= self.finish(Some(frame.number));
    }

    pub(crate) fn yield_to_program(&mut self, frame: &mut Frame) {
        frame.yielded |= self.finish(None);
    }

    /// Passes each result that has arrived to `send`, after its frame and its counter.
    pub(crate) fn collect_results(&mut self, send: &mut impl FnMut(u64, usize, f64)) {
        let room = 4 * self.chosen.len();
        let ask = |monitor: u32, what: u32| {
            let (mut words, mut written) = (vec![0; room], 0);
            // SAFETY: Mesa ignores the stated room, but there is enough for every chosen counter at its largest.
            unsafe {
                gl::glGetPerfMonitorCounterDataAMD(
                    monitor,
                    what,
                    4 * room as i32,
                    words.as_mut_ptr(),
                    &mut written,
                )
            };
            words.truncate(if what == gl::PERFMON_RESULT { written as usize / 4 } else { 1 });
            words
        };
        let is_ready = |monitor: &u32| ask(*monitor, gl::PERFMON_RESULT_AVAILABLE) != [0];
        while let Some((frame, parts)) = self.pending.pop_front_if(|(_, parts)| parts.iter().all(is_ready)) {
            let values: Vec<(usize, f64)> =
                parts.iter().flat_map(|part| unpack(&ask(*part, gl::PERFMON_RESULT), &self.chosen)).collect();
            for (frame, chosen) in self.chosen.iter().filter_map(|chosen| Some((frame?, chosen))) {
                let own =
                    values.iter().filter(|(number, _)| *number == chosen.number).map(|(_, value)| value);
                // A ratio cannot be put together from parts.
                let can_sum =
                    parts.len() == 1 || matches!(chosen.kind, gl::UNSIGNED_INT | gl::UNSIGNED_INT64);
                if can_sum && own.clone().count() == parts.len() {
                    send(frame, chosen.number, own.sum());
                }
            }
            parts.into_iter().for_each(delete);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counters of these groups, limits and types, whose ids are their numbers.
    fn chosen(counters: &[(u32, u64, u32)]) -> Vec<Chosen> {
        let one = |(number, &(group, limit, kind))| {
            let offer = Offer { group: String::new(), name: String::new(), limit: Some(limit) };
            Chosen { number, counter: Counter { offer, group, id: number as u32 }, kind }
        };
        counters.iter().enumerate().map(one).collect()
    }

    #[test]
    fn rounds_keep_to_the_limit_of_each_group() {
        let (two, one) = ((7, 2, 0), (3, 1, 0));
        assert_eq!(
            split_into_rounds(&chosen(&[two, one, two, two, two, two])),
            [0b00_0111, 0b01_1010, 0b10_0010]
        );
        assert_eq!(split_into_rounds(&[]), []);
    }

    #[test]
    fn results_are_matched_by_id_and_read_by_type() {
        let chosen = chosen(&[(5, 1, gl::UNSIGNED_INT), (6, 1, gl::UNSIGNED_INT64), (6, 1, 0x8BC3)]);
        let words = [6, 2, 12.5f32.to_bits(), 6, 1, 3, 1, 5, 0, 9, 6, 1, 3];
        assert_eq!(unpack(&words, &chosen), [(2, 12.5), (1, 4_294_967_299.0), (0, 9.0)]);
    }
}
