//! What the forms of `stat` call units and parts of the target.

use stallscope_analyze::stat::Total;
use stallscope_recording::{Place, Unit};

pub(crate) fn unit(total: &Total) -> &str {
    match (&total.event.scale, total.event.unit) {
        (Some((_, unit)), _) => unit,
        (None, Unit::Nanoseconds) => "ns",
        (None, Unit::Count | Unit::Cycles | Unit::Bytes) => "count",
    }
}

/// What to call a part of a target.
pub(crate) fn place(place: &Place) -> String {
    let thread = place.thread.as_ref().map(|(tid, name)| format!("{name} ({tid})"));
    thread
        .or(place.cgroup.clone())
        .or(place.cpu.map(|cpu| format!("CPU {cpu}")))
        .unwrap_or_else(|| "all".to_owned())
}
