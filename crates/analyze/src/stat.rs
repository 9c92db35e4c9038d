//! Totals of counted events, scaled for the time in which they had no counter.

use std::time::Duration;

use stallscope_recording::{Count, CountedEvent, Counts, GpuUse, Place, Reuses};

use crate::gpu::{Device, devices};
use crate::topdown::{Analysis, model_name};

/// How to divide the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakdown {
    /// Not at all.
    None,
    /// By thread.
    Thread,
    /// By CPU.
    Cpu,
    /// By cgroup.
    Cgroup,
}

/// One event's total.
#[derive(Clone, Debug, PartialEq)]
pub struct Total {
    /// The event.
    pub event: CountedEvent,
    /// Its scaled count, or why there is none.
    pub value: Result<f64, String>,
    /// The part of the time in which it had a counter, from 0 to 1.
    pub running: f64,
}

/// The totals of the whole target, or of one part.
#[derive(Clone, Debug, PartialEq)]
pub struct Section {
    /// The part; empty for the whole.
    pub place: Place,
    /// The events that were asked for.
    pub totals: Vec<Total>,
    /// Ratios among them, by the names that scripts see.
    pub metrics: Vec<(&'static str, f64)>,
    /// The top-down analysis, if its counters were there.
    pub topdown: Option<Analysis>,
}

/// What was counted in an interval of time.
#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    /// When it ended, from the start of counting.
    pub time: Duration,
    /// How long it lasted.
    pub elapsed: Duration,
    /// Whether time in the kernel went uncounted.
    pub user_only: bool,
    /// The kinds of core that the top-down analysis is for.
    pub model: String,
    /// The whole target.
    pub whole: Section,
    /// Its parts.
    pub parts: Vec<Section>,
    /// The machine's GPUs.
    pub devices: Vec<Device>,
}

/// Sums and scales `counts`.
pub fn stat(counts: &Counts, gpus: &[GpuUse], breakdown: Breakdown) -> Stat {
    let part_of = |place: &Place| match breakdown {
        Breakdown::None => None,
        Breakdown::Thread => Some(Place { thread: place.thread.clone(), ..Place::default() }),
        Breakdown::Cpu => Some(Place { cpu: place.cpu, ..Place::default() }),
        Breakdown::Cgroup => Some(Place { cgroup: place.cgroup.clone(), ..Place::default() }),
    };
    let mut parts: Vec<Section> = Vec::new();
    for part in counts.places.iter().filter_map(|(place, _)| part_of(place)) {
        if parts.iter().all(|known| known.place != part) {
            parts.push(section(counts, part.clone(), &|place| part_of(place).as_ref() == Some(&part)));
        }
    }
    let (whole, model) = (section(counts, Place::default(), &|_| true), model_name(&counts.cores));
    Stat {
        time: counts.to,
        elapsed: counts.to.saturating_sub(counts.from),
        user_only: counts.user_only,
        model,
        whole,
        parts,
        devices: devices(gpus, None, &Reuses::default()),
    }
}

/// Each place is scaled by itself, since one may have had the counter for longer than another.
fn total(event: &CountedEvent, counts: &[Count]) -> Total {
    let enabled: f64 = counts.iter().map(|count| count.enabled as f64).sum();
    let running: f64 = counts.iter().map(|count| count.running.min(count.enabled) as f64).sum();
    let measured = || counts.iter().filter(|count| count.running > 0);
    let sum = measured()
        .fold(0.0, |sum, count| sum + count.value as f64 * (count.enabled as f64 / count.running as f64));
    // A place that never had the counter is taken to have counted as fast as the others.
    let covered: f64 = measured().map(|count| count.enabled as f64).sum();
    let sum = if covered > 0.0 { sum * (enabled / covered) } else { sum };
    let value = match &event.unavailable {
        Some(reason) => Err(reason.clone()),
        None if enabled > 0.0 && running == 0.0 => {
            Err("it never got a counter; count fewer events at once".to_owned())
        }
        None => Ok(event.scale.as_ref().map_or(sum.round(), |(factor, _)| sum * factor)),
    };
    let running = if value.is_err() {
        0.0
    } else if enabled > 0.0 {
        running / enabled
    } else {
        1.0
    };
    Total { event: event.clone(), value, running }
}

fn section(counts: &Counts, place: Place, includes: &dyn Fn(&Place) -> bool) -> Section {
    let column = |index: usize| {
        counts
            .places
            .iter()
            .filter(|(place, _)| includes(place))
            .map(|(_, row)| row[index])
            .collect::<Vec<_>>()
    };
    let mut totals: Vec<Total> =
        counts.events.iter().enumerate().map(|(index, event)| total(event, &column(index))).collect();
    let value = |name: &str| {
        let is_it = |total: &&Total| crate::filter::plain_event_name(&total.event.name) == name;
        totals.iter().find(is_it)?.value.as_ref().ok().copied()
    };
    let elapsed = counts.to.saturating_sub(counts.from).as_nanos() as f64;
    let clock = value("task-clock").or(value("cpu-clock"));
    let ratios = [
        ("cpus_utilized", clock, Some(elapsed)),
        ("ghz", value("cycles"), clock),
        ("ipc", value("instructions"), value("cycles")),
        ("branch_miss_rate", value("branch-misses"), value("branches")),
        ("cache_miss_rate", value("cache-misses"), value("cache-references")),
    ];
    let metrics = ratios
        .into_iter()
        .filter_map(|(name, part, whole)| Some((name, part? / whole?)))
        .filter(|(_, ratio)| ratio.is_finite())
        .collect();
    // A counter and the cycles of its own group ran at the same moments and on the same kind of core.
    let raw = |index: usize| column(index).iter().map(|count| count.value as f64).sum::<f64>();
    let measure = |name: &str| {
        let named = counts
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.name == name && event.unavailable.is_none());
        named
            .filter_map(|(index, event)| Some((raw(index), raw(event.cycles_at?))))
            .reduce(|a, b| (a.0 + b.0, a.1 + b.1))
    };
    let analysis = Analysis::new(&counts.cores, &measure, &measure);
    totals.retain(|total| total.event.cycles_at.is_none());
    Section {
        place,
        totals,
        metrics,
        topdown: Some(analysis).filter(|analysis| analysis.shares.level_1() != [None; 4]),
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::{CoreCounters, Unit};

    use super::*;

    #[test]
    fn multiplexed_counts_are_scaled_and_uncounted_ones_are_not_zero() {
        let event = CountedEvent {
            name: "cycles".into(),
            unit: Unit::Count,
            scale: None,
            unavailable: None,
            cycles_at: None,
        };
        let count = |value, enabled, running| Count { value, enabled, running };
        let scaled = total(&event, &[count(100, 40, 10), count(60, 60, 60), count(0, 0, 0)]);
        assert_eq!((scaled.value, scaled.running), (Ok(460.0), 0.7));
        assert!(total(&event, &[count(0, 40, 0)]).value.is_err());
        assert_eq!(total(&event, &[count(0, 0, 0)]).value, Ok(0.0));
        assert_eq!(total(&event, &[count(100, 40, 20), count(0, 20, 0)]).value, Ok(300.0));
    }

    #[test]
    fn each_kind_of_core_weighs_as_much_as_its_cycles() {
        let columns = [
            ("cycles", 0, 9000),
            ("large fe", 0, 900),
            ("large be", 0, 900),
            ("cycles", 3, 1000),
            ("small fe", 3, 500),
            ("small be", 3, 100),
        ];
        let event = |name: &str, cycles_at| CountedEvent {
            name: name.into(),
            unit: Unit::Count,
            scale: None,
            unavailable: None,
            cycles_at,
        };
        let core = |kind: &str| CoreCounters {
            model: "neoverse-n1".into(),
            width: 0,
            events: vec![
                ("stall_frontend".into(), format!("{kind} fe")),
                ("stall_backend".into(), format!("{kind} be")),
            ],
        };
        let counts = Counts {
            events: columns.iter().map(|(name, cycles_at, _)| event(name, Some(*cycles_at))).collect(),
            places: vec![(
                Place::default(),
                columns.iter().map(|(.., value)| Count { value: *value, enabled: 10, running: 5 }).collect(),
            )],
            cores: vec![core("large"), core("small")],
            user_only: false,
            from: Duration::ZERO,
            to: Duration::ZERO,
        };
        assert_eq!(
            stat(&counts, &[], Breakdown::None).whole.topdown.unwrap().shares.frontend_bound,
            Some(0.14)
        );
    }
}
