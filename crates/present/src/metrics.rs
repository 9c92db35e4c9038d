//! Metrics in Prometheus's text format.

use std::io;

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use stallscope_analyze::sched::series::{BOUNDS, Registry, Series};
use stallscope_recording::{GpuMetric, GpuUse, SchedSource};

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).to_owned());
        pair.set_value((*value).to_owned());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

fn counter(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), Counter::default());
    counter.set_value(value);
    metric.set_counter(counter);
    metric
}

fn gauge(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut gauge) = (labelled(labels), Gauge::default());
    gauge.set_value(value);
    metric.set_gauge(gauge);
    metric
}

fn histogram(cgroup: &str, series: &Series, has_buckets: bool) -> Metric {
    let bucket = |(bound, count): (u64, u64)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(seconds(bound));
        bucket.set_cumulative_count(count);
        bucket
    };
    let (mut metric, mut histogram) = (labelled(&[("cgroup", cgroup)]), Histogram::default());
    histogram.set_sample_count(series.count);
    histogram.set_sample_sum(seconds(series.total));
    histogram.set_bucket(BOUNDS.into_iter().zip(series.below).filter(|_| has_buckets).map(bucket).collect());
    metric.set_histogram(histogram);
    metric
}

/// What has become of the profiles for one back end.
#[derive(Clone, Copy, Debug)]
pub struct Pushed {
    /// Its protocol.
    pub backend: &'static str,
    /// The profiles that were sent, rejected and dropped.
    pub profiles: [u64; 3],
    /// The requests that were tried again.
    pub retries: u64,
    /// The size of those that wait.
    pub queued_bytes: u64,
}

/// The figures of the sampler that runs all the time. Each is absent if what it counts is off.
#[derive(Clone, Debug, Default)]
pub struct Sampling {
    /// The samples that did not reach it.
    pub lost: Option<u64>,
    /// The bytes of its history, and how often a write has failed.
    pub history: Option<(u64, u64)>,
    /// Each back end.
    pub pushed: Vec<Pushed>,
}

/// The whole page. `uncounted` is how many cgroups have no counters, if events are counted at all.
pub fn page(
    registry: &Registry,
    source: SchedSource,
    uncounted: Option<usize>,
    gpus: &[GpuUse],
    sampling: &Sampling,
) -> io::Result<String> {
    let mut page = String::new();
    let mut add = |name: &str, kind: MetricType, help: &str, metrics: &mut dyn Iterator<Item = Metric>| {
        let mut family = MetricFamily::default();
        family.set_name(format!("stallscope_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(metrics.collect());
        if family.get_metric().is_empty() {
            Ok(())
        } else {
            TextEncoder::new().encode_utf8(&[family], &mut page).map_err(io::Error::other)
        }
    };
    let all = || registry.series.iter().map(|(cgroup, series)| (cgroup.as_str(), series));
    add(
        "sched_wait_seconds",
        MetricType::HISTOGRAM,
        "Waits for a CPU, from a wake-up or a preemption until running.",
        &mut all().map(|(cgroup, series)| histogram(cgroup, series, source != SchedSource::Schedstat)),
    )?;
    add(
        "sched_waited_behind_seconds_total",
        MetricType::COUNTER,
        "The part of the waits for which the culprit held the CPU, without throttled time.",
        &mut all().flat_map(|(cgroup, series)| {
            series.behind.iter().map(move |(culprit, behind)| {
                counter(&[("cgroup", cgroup), ("culprit", culprit)], seconds(behind.total))
            })
        }),
    )?;
    add(
        "sched_throttled_seconds_total",
        MetricType::COUNTER,
        "The part of the waits that a CPU quota caused.",
        &mut all().map(|(cgroup, series)| counter(&[("cgroup", cgroup)], seconds(series.throttled))),
    )?;
    add(
        "events_total",
        MetricType::COUNTER,
        "Events in the cgroup and in those below it.",
        &mut all().flat_map(|(cgroup, series)| {
            series
                .events
                .iter()
                .map(move |(event, count)| counter(&[("cgroup", cgroup), ("event", event)], *count as f64))
        }),
    )?;
    add(
        "uncounted_cgroups",
        MetricType::GAUGE,
        "Cgroups whose events cannot be counted.",
        &mut uncounted.into_iter().map(|count| gauge(&[], count as f64)),
    )?;
    add(
        "lost_records_total",
        MetricType::COUNTER,
        "Waits or scheduler events that the kernel had no room for.",
        &mut std::iter::once(counter(&[], registry.lost as f64)),
    )?;
    let mut single = |name, kind, help, value: Option<u64>| {
        let metric = if kind == MetricType::GAUGE { gauge } else { counter };
        add(name, kind, help, &mut value.into_iter().map(|value| metric(&[], value as f64)))
    };
    let (bytes, failures) = sampling.history.unzip();
    single(
        "lost_samples_total",
        MetricType::COUNTER,
        "Samples that the kernel had no room for.",
        sampling.lost,
    )?;
    single("history_bytes", MetricType::GAUGE, "The size of the history's files.", bytes)?;
    single(
        "history_write_failures_total",
        MetricType::COUNTER,
        "Writes to the history that failed.",
        failures,
    )?;
    let pushed = || sampling.pushed.iter();
    add(
        "push_profiles_total",
        MetricType::COUNTER,
        "Profiles that the back end took or rejected, or that were dropped from the queue.",
        &mut pushed().flat_map(|it| {
            let outcomes = ["sent", "rejected", "dropped"].into_iter().zip(it.profiles);
            outcomes.map(|(outcome, count)| {
                counter(&[("backend", it.backend), ("outcome", outcome)], count as f64)
            })
        }),
    )?;
    add(
        "push_retries_total",
        MetricType::COUNTER,
        "Requests that failed, and were to be sent again.",
        &mut pushed().map(|it| counter(&[("backend", it.backend)], it.retries as f64)),
    )?;
    add(
        "push_queue_bytes",
        MetricType::GAUGE,
        "The size of the requests that wait to be sent.",
        &mut pushed().map(|it| gauge(&[("backend", it.backend)], it.queued_bytes as f64)),
    )?;
    let families = [
        (None, "gpu_utilization_ratio", "The share of a GPU, or of one part of it, that was in use lately."),
        (Some(GpuMetric::Memory), "gpu_memory_bytes", "A GPU's memory that is in use."),
        (Some(GpuMetric::MemoryTotal), "gpu_memory_total_bytes", "All of a GPU's memory."),
        (Some(GpuMetric::Power), "gpu_power_watts", "The power that a GPU draws."),
    ];
    for (kind, name, help) in &families {
        let is_member = |metric: &GpuMetric| {
            families.iter().find_map(|family| family.0.as_ref().filter(|own| *own == metric)) == kind.as_ref()
        };
        let readings = gpus.iter().flat_map(|used| used.metrics.iter().map(move |reading| (used, reading)));
        let mut gauges =
            readings.filter(|(_, (metric, _))| is_member(metric)).map(|(used, (metric, value))| {
                gauge(
                    &[("gpu", &*used.id), ("model", &used.name), ("part", &metric.code())]
                        [..2 + usize::from(kind.is_none())],
                    *value,
                )
            });
        add(name, MetricType::GAUGE, help, &mut gauges)?;
    }
    add(
        "info",
        MetricType::GAUGE,
        "The version, and where waits come from.",
        &mut std::iter::once(gauge(
            &[("version", env!("CARGO_PKG_VERSION")), ("source", source.code())],
            1.0,
        )),
    )?;
    Ok(page)
}
