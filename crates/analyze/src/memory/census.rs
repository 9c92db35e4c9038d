//! The first reading: how many samples each line, each region and each thread has.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Access, Accesses, Pass, Recording, RegionId, Sighting, Table, ThreadKey};
use stallscope_types::{Timestamp, UnresolvedReason};

use super::contention::slice_of;
use super::{HotData, LineKey};
use crate::Profile;

/// A line matters if one in this many samples is spent on it.
const SHARE: u64 = 200;
const MIN_SAMPLES: u64 = 5;
/// When this many lines have been seen, each loses a sample. That frees the cold ones, and costs no
/// line more than one in as many samples. So few keep the table in a core's own cache.
const MAX_LINES: usize = 3_000;

pub(super) struct Census {
    pub(super) samples_of_thread: FxHashMap<ThreadKey, u64>,
    pub(super) watched: u64,
    pub(super) placed: u64,
    pub(super) untimed: u64,
    pub(super) watched_slices: FxHashSet<u64>,
    /// When each burst of watchpoints began, in order.
    bursts: Vec<Timestamp>,
    lines: FxHashMap<LineKey, u64>,
    /// The most samples that a line can have lost.
    thinned: u64,
    regions: Table<RegionId, HotData<'static>>,
    unresolved: FxHashMap<UnresolvedReason, u64>,
}

impl Census {
    pub(super) fn take(profile: &Profile<'_>, passes: &[&Pass], line_size: u64) -> Self {
        let recording = profile.recording;
        let (mut by_thread, regions) =
            (recording.threads.map(|_| 0), recording.regions.map(|_| HotData::default()));
        let mut census = Self {
            samples_of_thread: FxHashMap::default(),
            watched: 0,
            placed: 0,
            untimed: 0,
            watched_slices: FxHashSet::default(),
            bursts: Vec::new(),
            lines: FxHashMap::default(),
            thinned: 0,
            regions,
            unresolved: FxHashMap::default(),
        };
        for (pass, batch) in
            passes.iter().flat_map(|pass| pass.stream::<Accesses>().map(move |batch| (pass, batch)))
        {
            census.bursts.extend(&batch.bursts);
            for sample in batch
                .unresolved
                .iter()
                .filter(|sample| profile.selection.admits_at(pass, sample.thread, sample.time))
            {
                by_thread[sample.thread] += 1;
                *census.unresolved.entry(sample.reason).or_default() += 1;
            }
            for access in batch
                .found
                .iter()
                .filter(|access| profile.selection.admits_at(pass, access.thread, access.time))
            {
                match access.sighting {
                    Sighting::Nearby => {}
                    Sighting::Watched => {
                        census.watched += 1;
                        census.watched_slices.insert(slice_of(access.time));
                    }
                    Sighting::Sampled | Sighting::Placed => {
                        census.placed += u64::from(access.sighting == Sighting::Placed);
                        census.untimed += u64::from(access.time.0 == 0);
                        by_thread[access.thread] += 1;
                        let region = &mut census.regions[access.region];
                        region.samples += 1;
                        region.writes += u64::from(access.direction.writes());
                        region.latency.add(access.latency);
                        LineKey::parts(recording, access, line_size).for_each(|(line, _)| census.count(line));
                    }
                }
            }
        }
        by_thread.iter().for_each(|(thread, samples)| {
            *census.samples_of_thread.entry(recording.threads[thread].key()).or_default() += samples
        });
        census.bursts.sort_unstable();
        census
    }

    /// The number of the burst that caught `access`, if that is known.
    pub(super) fn burst_of(&self, access: &Access) -> Option<usize> {
        let earlier = || self.bursts.partition_point(|start| *start <= access.time);
        (access.sighting == Sighting::Watched).then(earlier)?.checked_sub(1)
    }

    fn count(&mut self, line: LineKey) {
        *self.lines.entry(line).or_default() += 1;
        if self.lines.len() >= MAX_LINES {
            self.thinned += 1;
            self.lines.retain(|_, samples| {
                *samples -= 1;
                *samples > 0
            });
        }
    }

    pub(super) fn samples(&self) -> u64 {
        self.samples_of_thread.values().sum()
    }

    pub(super) fn hot_lines(&self) -> impl Iterator<Item = (LineKey, u64)> {
        let least = MIN_SAMPLES.max(self.samples() / SHARE);
        self.lines
            .iter()
            .map(|(line, samples)| (*line, samples + self.thinned))
            .filter(move |(_, samples)| *samples >= least)
    }

    pub(super) fn unresolved(&self) -> Vec<(UnresolvedReason, u64)> {
        let mut unresolved: Vec<_> =
            self.unresolved.iter().map(|(reason, samples)| (*reason, *samples)).collect();
        unresolved.sort_by_key(|(reason, samples)| (Reverse(*samples), *reason));
        unresolved
    }

    pub(super) fn data<'a>(&self, recording: &'a Recording) -> Vec<HotData<'a>> {
        let mut by_name: FxHashMap<_, HotData<'a>> = FxHashMap::default();
        for (id, counted) in self.regions.iter().filter(|(_, counted)| counted.samples > 0) {
            let (variable, mapping) =
                (recording.regions[id].symbol.as_deref(), recording.regions[id].mapping.as_str());
            let sum = by_name.entry((variable, mapping)).or_insert(HotData {
                variable,
                mapping,
                ..HotData::default()
            });
            (sum.samples, sum.writes) = (sum.samples + counted.samples, sum.writes + counted.writes);
            sum.latency.merge(counted.latency);
        }
        let mut data: Vec<_> = by_name.into_values().collect();
        data.sort_by_key(|data| (Reverse(data.samples), data.variable, data.mapping));
        data
    }
}
