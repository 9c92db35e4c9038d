//! The rolling figures of the live view.

use std::collections::VecDeque;

use stallscope_recording::{Blocked, GpuMetric, Recording, Resident, ResidentSet};

use crate::stat::Stat;
use crate::waits::{WaitKind, waits};
use crate::{Filter, Profile};

/// More than any terminal has columns for.
const POINTS: usize = 400;

/// Something that is shown over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    /// CPUs in use.
    Cpu,
    /// Threads that are waiting for one, on average.
    RunQueue,
    /// Threads that are blocked in their work, on average.
    Blocked,
    /// Page faults in a second.
    Faults,
    /// Resident bytes that no file backs.
    Anonymous,
    /// Those of mapped files and of shared memory.
    Files,
    /// The share of time in which the busiest GPU worked.
    Gpu,
    /// Instructions in a cycle.
    Ipc,
    /// The front-end bound share of the core's slots.
    Frontend,
    /// The share lost to bad speculation.
    Speculation,
    /// The back-end bound share.
    Backend,
}

/// The latest values of each gauge that has had any, oldest first.
#[derive(Clone, Debug, Default)]
pub struct History(pub std::collections::BTreeMap<Gauge, VecDeque<Option<f64>>>);

impl History {
    /// Adds one interval: its counts, the last account of threads in `recording`, and how many threads were `stalled`.
    pub fn add(&mut self, stat: &Stat, recording: &Recording, stalled: Option<f64>) {
        let metric = |wanted: &str| {
            stat.whole.metrics.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
        };
        let faults = stat
            .whole
            .totals
            .iter()
            .find(|total| total.event.name.starts_with("page-faults"))
            .and_then(|total| total.value.clone().ok());
        let account = recording.cpu_passes().next_back().and_then(|pass| pass.times().next_back());
        let account = account.as_ref();
        let per_second = |part: fn(&stallscope_recording::Spent) -> Option<u64>| {
            let sum =
                account?.threads.iter().filter_map(|(_, spent)| part(spent)).reduce(u64::saturating_add)?;
            Some(sum as f64 / account?.to.since(account?.from).as_nanos() as f64)
        };
        let busy = stat
            .devices
            .iter()
            .flat_map(|device| &device.metrics)
            .filter(|series| series.metric == GpuMetric::Busy);
        let shares = stat.whole.topdown.as_ref().map(|topdown| &topdown.shares);
        let sets = recording
            .cpu_passes()
            .next_back()
            .and_then(|pass| pass.stream::<Resident>().next_back()?.0.pop());
        let resident = |part: fn(&ResidentSet) -> u64| {
            sets.as_ref().map(|(_, sets)| sets.iter().map(|set| part(set) as f64).sum())
        };
        let values = [
            (Gauge::Cpu, per_second(|spent| Some(spent.on_cpu))),
            (Gauge::RunQueue, per_second(|spent| spent.runnable)),
            (Gauge::Blocked, stalled),
            (Gauge::Faults, faults.map(|faults| faults / stat.elapsed.as_secs_f64())),
            (Gauge::Anonymous, resident(|set| set.anonymous)),
            (Gauge::Files, resident(|set| set.file)),
            (Gauge::Gpu, busy.map(|series| series.mean).reduce(f64::max)),
            (Gauge::Ipc, metric("ipc")),
            (Gauge::Frontend, shares.and_then(|shares| shares.frontend_bound)),
            (Gauge::Speculation, shares.and_then(|shares| shares.bad_speculation)),
            (Gauge::Backend, shares.and_then(|shares| shares.backend_bound)),
        ];
        for (gauge, value) in values.map(|(gauge, value)| (gauge, value.filter(|value| value.is_finite()))) {
            if value.is_some() || self.0.contains_key(&gauge) {
                let points = self.0.entry(gauge).or_default();
                points.push_back(value);
                points.drain(..points.len().saturating_sub(POINTS));
            }
        }
    }
}

/// How many threads were held up in their work, on average over the last interval that all waits are in for.
pub fn stalled_threads(recording: &Recording) -> Option<f64> {
    let pass = recording.cpu_passes().next_back()?;
    let account = pass.times().next_back()?;
    let length = account.to.since(account.from);
    // Waits that go on are known up to the last survey, which has a timer of its own and may have missed a chunk.
    let latest = pass.stream::<Blocked>().rev().take(2).flat_map(|chunk| chunk.waits);
    let surveyed = latest.filter(|wait| wait.goes_on).map(|wait| wait.until()).max();
    let end = surveyed.filter(|time| account.from.since(*time) < 2 * length).unwrap_or(account.from);
    let to = end.since(pass.start);
    let filter = Filter { from: Some(to.checked_sub(length)?), to: Some(to), ..Filter::default() };
    let profile = Profile::new(recording, &filter).ok()?;
    Some(waits(&profile).ok()?.sum(WaitKind::is_stall).div_duration_f64(length))
}
