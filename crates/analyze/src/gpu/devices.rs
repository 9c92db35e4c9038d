//! The use of whole GPUs over time.

use std::collections::BTreeMap;
use std::time::Duration;

use stallscope_recording::{GpuMetric, GpuUse, GpuUser, Reuses};
use stallscope_types::Timestamp;

/// One metric of one GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricSeries {
    /// The metric.
    pub metric: GpuMetric,
    /// Its mean over the time for which it is known.
    pub mean: f64,
    /// Its highest reading.
    pub max: f64,
    /// Each reading, after the time at which its interval ended.
    pub points: Vec<(Duration, f64)>,
}

impl MetricSeries {
    /// The means of at most `count` equal runs of its readings.
    pub fn thinned(&self, count: usize) -> Vec<f64> {
        let runs = self.points.chunks(self.points.len().div_ceil(count).max(1));
        runs.map(|run| run.iter().map(|(_, value)| value).sum::<f64>() / run.len() as f64).collect()
    }
}

/// One GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// Its PCI address, or else its driver.
    pub id: String,
    /// Its model, or else its driver.
    pub name: String,
    /// Where its figures come from.
    pub source: String,
    /// The moment from which their times count.
    pub origin: Timestamp,
    /// Its metrics.
    pub metrics: Vec<MetricSeries>,
    /// Each process with its mean share and its most memory, busiest first.
    pub users: Vec<GpuUser>,
}

/// Sums `readings` by GPU and by process. Times count from `start`, or else from the first of them.
pub fn devices(readings: &[GpuUse], start: Option<Timestamp>, reuses: &Reuses) -> Vec<Device> {
    let start = start.or(readings.first().map(|used| used.from)).unwrap_or_default();
    let mut by_device: BTreeMap<&str, Vec<&GpuUse>> = BTreeMap::new();
    readings.iter().for_each(|used| by_device.entry(&used.id).or_default().push(used));
    by_device.values().map(|readings| device(readings, start, reuses)).collect()
}

fn device(readings: &[&GpuUse], start: Timestamp, reuses: &Reuses) -> Device {
    let seconds = |used: &GpuUse| used.to.since(used.from).as_secs_f64().max(1e-9);
    let whole: f64 = readings.iter().map(|used| seconds(used)).sum();
    let (mut by_metric, mut users) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, GpuUser>::new());
    for used in readings {
        used.metrics
            .iter()
            .for_each(|(metric, value)| by_metric.entry(metric).or_default().push((*used, *value)));
        for user in &used.users {
            let process = (user.pid, reuses.generation(user.pid.main_thread(), used.to));
            let sum = users.entry(process).or_insert(GpuUser { pid: user.pid, ..GpuUser::default() });
            sum.name = sum.name.take().or_else(|| user.name.clone());
            sum.memory = sum.memory.max(user.memory);
            sum.busy =
                user.busy.map(|busy| busy * seconds(used) / whole + sum.busy.unwrap_or(0.0)).or(sum.busy);
        }
    }
    let series = |(metric, values): (&GpuMetric, Vec<(&GpuUse, f64)>)| {
        let (known, max) = values
            .iter()
            .fold((0.0, 0.0), |(known, max), (used, value)| (known + seconds(used), value.max(max)));
        // Summed as the shortfall from the peak, a constant comes out exactly.
        let mean =
            max - values.iter().map(|(used, value)| (max - value) * seconds(used)).sum::<f64>() / known;
        MetricSeries {
            metric: metric.clone(),
            mean: mean.max(0.0),
            max,
            points: values.iter().map(|(used, value)| (used.to.since(start), *value)).collect(),
        }
    };
    let mut users: Vec<GpuUser> = users.into_values().collect();
    users.sort_by(|a, b| {
        b.busy.unwrap_or(0.0).total_cmp(&a.busy.unwrap_or(0.0)).then(b.memory.cmp(&a.memory))
    });
    let GpuUse { id, name, source, .. } = readings[0].clone();
    Device { id, name, source, origin: start, metrics: by_metric.into_iter().map(series).collect(), users }
}

#[cfg(test)]
mod tests {
    use stallscope_types::Pid;

    use super::*;

    #[test]
    fn means_are_weighted_by_time_and_an_absent_process_is_idle() {
        let used = |from: u64, to: u64, busy: f64| GpuUse {
            id: "a".into(),
            name: String::new(),
            source: String::new(),
            from: Timestamp(from * 1_000_000_000),
            to: Timestamp(to * 1_000_000_000),
            metrics: vec![(GpuMetric::Busy, busy)],
            users: Vec::from_iter((busy > 0.0).then_some(GpuUser {
                pid: Pid(1),
                name: None,
                busy: Some(busy),
                memory: None,
            })),
        };
        let device = &devices(&[used(5, 6, 1.0), used(6, 9, 0.0)], None, &Reuses::default())[0];
        assert_eq!(
            (device.metrics[0].mean, device.metrics[0].max, device.users[0].busy),
            (0.25, 1.0, Some(0.25))
        );
        assert_eq!(device.metrics[0].points[1].0, Duration::from_secs(4));
    }
}
