//! Totals of counted events, scaled for the time in which they had no counter.

use std::time::Duration;

use stallscope_models::CYCLES;
use stallscope_recording::{Count, CountedEvent, Counts, Place};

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

/// What was counted in a stretch of time.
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
}

/// Sums and scales `counts`.
pub fn stat(counts: &Counts, breakdown: Breakdown) -> Stat {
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
    }
}

/// Each place is scaled by itself, since one may have had the counter for longer than another.
fn total(event: &CountedEvent, counts: &[Count]) -> Total {
    let enabled: f64 = counts.iter().map(|count| count.enabled as f64).sum();
    let running: f64 = counts.iter().map(|count| count.running.min(count.enabled) as f64).sum();
    let measured = || counts.iter().filter(|count| count.running > 0);
    let sum = measured()
        .fold(0.0, |sum, count| sum + count.value as f64 * (count.enabled as f64 / count.running as f64));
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
    let analysis = Analysis::new(&counts.cores, &|name| value(name).zip(value(CYCLES.name)));
    totals.retain(|total| !total.event.is_internal);
    Section {
        place,
        totals,
        metrics,
        topdown: Some(analysis).filter(|analysis| analysis.shares.level_1() != [None; 4]),
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Unit;

    use super::*;

    #[test]
    fn multiplexed_counts_are_scaled_and_uncounted_ones_are_not_zero() {
        let event = CountedEvent {
            name: "cycles".into(),
            unit: Unit::Count,
            scale: None,
            unavailable: None,
            is_internal: false,
        };
        let count = |value, enabled, running| Count { value, enabled, running };
        let scaled = total(&event, &[count(100, 40, 10), count(60, 60, 60), count(0, 0, 0)]);
        assert_eq!((scaled.value, scaled.running), (Ok(460.0), 0.7));
        assert!(total(&event, &[count(0, 40, 0)]).value.is_err());
        assert_eq!(total(&event, &[count(0, 0, 0)]).value, Ok(0.0));
    }
}
