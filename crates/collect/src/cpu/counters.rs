//! From the running totals that come with samples to what each sample is charged.
//!
//! A sample is charged what its group counted since the sample before, but only if all of that was
//! its own thread's. A counter for a whole CPU may have seen others in between, and then that
//! sample is charged nothing.

use rustc_hash::FxHashMap;
use stallscope_perf::Sample;
use stallscope_types::Tid;

use super::event_info::EventInfo;

#[derive(Default)]
pub(super) struct Totals {
    /// For each thread, or for none: each counter's last total, and the thread that was sampled then.
    last: FxHashMap<Option<Tid>, FxHashMap<u64, (u64, Tid)>>,
    growth: Vec<(usize, u64)>,
}

impl Totals {
    /// Each event of the sample's group with its growth; nothing if that is not the thread's alone.
    pub(super) fn charge(&mut self, events: &impl EventInfo, sample: &Sample<'_>) -> &[(usize, u64)] {
        let (tid, mut is_mixed) = (sample.task.tid, false);
        self.growth.clear();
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

    pub(super) fn forget(&mut self, tid: Tid) {
        self.last.remove(&Some(tid));
    }
}
