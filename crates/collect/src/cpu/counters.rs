//! From the running totals that come with samples to what each sample is charged.
//!
//! A sample is charged what its group counted since the sample before, but only if all of that was
//! its own thread's. A counter for a whole CPU may have seen others in between, and then that
//! sample is charged nothing.
//!
//! The BPF program keeps each thread's counts apart itself. But its event overflows for the CPU, so a thread may have run
//! for more or less than a period since its last sample. The sample still stands for one period, and is charged what the
//! thread counts in one at that rate. A thread that never runs for a whole period thus gets its share too.

use rustc_hash::FxHashMap;
use stallscope_perf::Sample;
use stallscope_types::Tid;

use super::event_info::EventInfo;

/// A thread that has run for less than this part of a period does not show its rates.
const SHORTEST_PART: u64 = 64;

#[derive(Default)]
pub(super) struct Totals {
    /// For each thread, or for none: each counter's last total, and the thread that was sampled then.
    last: FxHashMap<Option<Tid>, FxHashMap<u64, (u64, Tid)>>,
    growth: Vec<(usize, u64)>,
    /// For each event, the fraction of a count that rounding has left over.
    remainders: FxHashMap<usize, f64>,
}

impl Totals {
    /// Each event of the sample's group with its growth; nothing if that is not the thread's alone.
    pub(super) fn charge(&mut self, events: &impl EventInfo, sample: &Sample<'_>) -> &[(usize, u64)] {
        let (tid, mut is_mixed) = (sample.task.tid, false);
        self.growth.clear();
        self.scale_own_counts(events.group_start(sample.event), sample);
        for counter in sample.counters() {
            let Some(role) = events.counter(counter.id) else { continue };
            let totals = self.last.entry(role.is_per_thread.then_some(tid)).or_default();
            let (before, sampled_before) =
                totals.insert(counter.id, (counter.value, tid)).unwrap_or((0, tid));
            // A total that fell belongs to a new thread with an old one's number.
            let growth = counter.value.checked_sub(before).unwrap_or(counter.value);
            is_mixed |= sampled_before != tid || (role.event.is_none() && growth > 0);
            self.growth.extend(role.event.map(|event| (event, growth)));
        }
        if is_mixed { &[] } else { &self.growth }
    }

    fn scale_own_counts(&mut self, first: usize, sample: &Sample<'_>) {
        let own = sample.own_counts.get(sample.event - first).copied().map(u64::from_ne_bytes);
        let one_period = sample.period / u64::from(sample.stands_for.max(1));
        let Some(own) = own.filter(|own| *own > one_period / SHORTEST_PART) else { return };
        for (event, count) in (first..).zip(sample.own_counts).filter(|(event, _)| *event != sample.event) {
            let remainder = self.remainders.entry(event).or_default();
            let exact = u64::from_ne_bytes(*count) as f64 * sample.period as f64 / own as f64;
            // What was not counted in this thread at all is never charged to it.
            let whole = if exact > 0.0 { (exact + *remainder).round() } else { 0.0 };
            *remainder += exact - whole;
            self.growth.push((event, whole as u64));
        }
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        self.last.remove(&Some(tid));
    }
}
