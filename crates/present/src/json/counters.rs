//! `stat`, `list` and top-down shares as JSON.

use serde_json::{Map, Value, json};
use stallscope_analyze::stat::{Section, Stat};
use stallscope_analyze::topdown::Analysis;

use super::{list, merged, nanoseconds};
use crate::counter_names::unit;

fn by_name(values: &[(&str, f64)]) -> Map<String, Value> {
    values.iter().map(|(name, value)| ((*name).to_owned(), (*value).into())).collect()
}

pub(crate) fn analysis(analysis: &Analysis) -> Value {
    let shares = &analysis.shares;
    json!({
        "ipc": analysis.ipc,
        "frontend_bound": shares.frontend_bound,
        "bad_speculation": shares.bad_speculation,
        "retiring": shares.retiring,
        "backend_bound": shares.backend_bound,
        "level_2": by_name(&shares.level_2),
        "cache_mpki": analysis.cache_mpki,
        "branch_mpki": analysis.branch_mpki,
        "advice": analysis.advice(),
    })
}

fn section(section: &Section, model: &str) -> Value {
    let events = list(&section.totals, |total| {
        let value = total
            .value
            .as_ref()
            .ok()
            .map(|value| if total.event.scale.is_some() { json!(value) } else { json!(*value as u64) });
        let event =
            json!({"name": total.event.name, "value": value, "unit": unit(total), "running": total.running});
        merged(event, total.value.as_ref().err().map_or(Value::Null, |reason| json!({"reason": reason})))
    });
    let topdown = match &section.topdown {
        Some(measured) => merged(json!({"available": true, "model": model}), analysis(measured)),
        None => {
            json!({"available": false, "reason": "no top-down counters were counted; they need a PMU, a known core, and no -e"})
        }
    };
    json!({"events": events, "metrics": by_name(&section.metrics), "topdown": topdown})
}

fn interval(stat: &Stat) -> Value {
    let parts = list(&stat.parts, |part| {
        let (tid, name) = part.place.thread.as_ref().map(|(tid, name)| (tid.0, name)).unzip();
        let place = json!({"tid": tid, "name": name, "cpu": part.place.cpu.map(|cpu| cpu.0), "cgroup": part.place.cgroup});
        merged(place, section(part, &stat.model))
    });
    let times = json!({"time_ns": nanoseconds(stat.time), "elapsed_ns": nanoseconds(stat.elapsed), "user_only": stat.user_only});
    merged(
        merged(times, section(&stat.whole, &stat.model)),
        json!({"parts": parts, "devices": super::devices::devices(&stat.devices)}),
    )
}

/// `stat`
pub fn stat(whole: &Stat, intervals: &[Stat]) -> Value {
    merged(interval(whole), json!({"intervals": list(intervals, interval)}))
}

/// `list`
pub fn events(events: &[(String, &str)]) -> Value {
    json!({"events": list(events, |(name, kind)| json!({"name": name, "kind": kind}))})
}
