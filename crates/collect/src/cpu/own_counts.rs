//! From the counts that the BPF program keeps for each thread to what each sample is charged.
//!
//! A sample comes with what its thread has counted since its sample before: its window. But the event overflows for the
//! CPU, so a window may be longer or shorter than a period. The sample still stands for one period, and is charged what
//! the thread counts in one at the window's rates. A thread that never runs for a whole period thus gets its share too.
//!
//! A thread's first window starts at its birth, and threads do other things then than later, such as faulting their
//! memory in. So a short window is filled up with what the thread goes on to count, once that is known.

use std::ops::Range;

use rustc_hash::FxHashMap;
use stallscope_perf::Sample;
use stallscope_recording::EventId;
use stallscope_types::Tid;

/// A window of less than this part of a period does not show the thread's rates.
const SHORTEST_PART: f64 = 1.0 / 64.0;
/// One of less than this part is filled up.
const SHORT_PART: f64 = 0.9;
/// Every thread that has been reaped has this number.
const REAPED: Tid = Tid(u32::MAX);

/// What a group of events has counted in a thread.
struct Window {
    /// The index of the group's first event.
    first: usize,
    /// Which of its members samples.
    sampler: usize,
    counts: Vec<f64>,
    period: f64,
    /// The sample's weight, which may be that of several periods.
    weight: f64,
    /// Where the charges of the other members are among the batch's counters.
    slots: Range<usize>,
}

#[derive(Default)]
pub(super) struct OwnCounts {
    /// For the samples in the current batch.
    short: FxHashMap<Tid, Vec<Window>>,
    /// For each event, the fraction of a count that rounding has left over.
    remainders: FxHashMap<usize, f64>,
}

fn number(count: &[u8; 8]) -> f64 {
    u64::from_ne_bytes(*count) as f64
}

impl OwnCounts {
    /// Charges `sample`, of so much `weight`, whose group begins with the event `first`. The last of the batch's
    /// `counters` are its own: one for each other member.
    pub(super) fn charge(
        &mut self,
        sample: &Sample<'_>,
        weight: u64,
        first: usize,
        counters: &mut [(EventId, u64)],
    ) {
        self.follow(sample.task.tid, first, sample.own_counts, counters);
        let window = Window {
            first,
            sampler: sample.event - first,
            counts: sample.own_counts.iter().map(number).collect(),
            period: sample.period as f64 / f64::from(sample.stands_for.max(1)),
            weight: weight as f64,
            slots: counters.len() + 1 - sample.own_counts.len()..counters.len(),
        };
        window.charge(&mut self.remainders, counters);
        if window.length() < SHORT_PART * window.period && sample.task.tid != REAPED {
            self.short.entry(sample.task.tid).or_default().push(window);
        }
    }

    /// Takes in what the events from `first` on have counted in a thread since their last samples of it.
    pub(super) fn follow(
        &mut self,
        tid: Tid,
        first: usize,
        counts: &[[u8; 8]],
        counters: &mut [(EventId, u64)],
    ) {
        let Some(windows) = self.short.get_mut(&tid) else { return };
        for mut window in
            windows.extract_if(.., |window| (first..first + counts.len()).contains(&window.first))
        {
            window.fill_up(&counts[window.first - first..]);
            window.charge(&mut self.remainders, counters);
        }
    }

    /// Says that the batch has been written.
    pub(super) fn end_batch(&mut self) {
        self.short.clear();
    }
}

impl Window {
    fn length(&self) -> f64 {
        self.counts.get(self.sampler).copied().unwrap_or_default()
    }

    fn fill_up(&mut self, next: &[[u8; 8]]) {
        let part =
            next.get(self.sampler).map_or(0.0, |length| (self.period - self.length()) / number(length));
        self.counts.iter_mut().zip(next).for_each(|(count, more)| *count += number(more) * part.min(1.0));
    }

    fn charge(&self, remainders: &mut FxHashMap<usize, f64>, counters: &mut [(EventId, u64)]) {
        let scale =
            if self.length() > SHORTEST_PART * self.period { self.weight / self.length() } else { 0.0 };
        let others = self.counts.iter().enumerate().filter(|(member, _)| *member != self.sampler);
        for ((member, count), (_, charge)) in others.zip(&mut counters[self.slots.clone()]) {
            let (exact, remainder) = (count * scale, remainders.entry(self.first + member).or_default());
            // What was not counted in this thread at all is never charged to it.
            let whole = if exact > 0.0 { (exact + *remainder).round() } else { 0.0 };
            *remainder += exact - whole;
            *charge = whole as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_perf::{Mode, Task};
    use stallscope_types::{Address, Pid, Timestamp};

    use super::*;

    /// The faults that each sample is charged. A step is a thread, its time and its faults, and whether it ends there.
    fn charges(steps: &[(u32, u64, u64, bool)]) -> Vec<u64> {
        let (mut own, mut counters) = (OwnCounts::default(), Vec::new());
        for &(tid, time, faults, ends) in steps {
            let (task, counts) = (Task { pid: Pid(1), tid: Tid(tid) }, [time, faults].map(u64::to_ne_bytes));
            if ends {
                own.follow(task.tid, 0, &counts, &mut counters);
                continue;
            }
            let mut sample = Sample::bare(task, Mode::User, Address(0), Timestamp(0), None);
            (sample.period, sample.own_counts) = (1000, &counts);
            counters.push((EventId::default(), 0));
            own.charge(&sample, 1000, 0, &mut counters);
        }
        counters.into_iter().map(|(_, count)| count).collect()
    }

    #[test]
    fn a_short_thread_has_the_rates_of_its_whole_life_wherever_it_is_sampled() {
        for (time, faults) in [(5, 4), (20, 10), (150, 10)] {
            assert_eq!(charges(&[(7, time, faults, false), (7, 200 - time, 10 - faults, true)]), [50]);
        }
    }

    #[test]
    fn what_a_long_thread_does_at_its_start_is_not_multiplied() {
        assert_eq!(charges(&[(7, 100, 30, false), (8, 2000, 8, false), (7, 1000, 10, false)]), [39, 4, 10]);
    }

    #[test]
    fn a_thread_never_fills_up_anothers_window() {
        assert_eq!(
            charges(&[
                (7, 100, 0, false),
                (8, 100, 9, true),
                (u32::MAX, 100, 0, false),
                (u32::MAX, 100, 9, true)
            ]),
            [0, 0]
        );
    }
}
