//! The use of GPUs and their counters as JSON.

use serde_json::{Map, Value, json};
use stallscope_analyze::gpu::Device;
use stallscope_gl_channel::Offer;

use super::{list, nanoseconds};

/// A count is written without a fraction.
pub(crate) fn quantity(value: f64) -> Value {
    if value == value as u64 as f64 { json!(value as u64) } else { json!(value) }
}

pub(crate) fn devices(devices: &[Device]) -> Value {
    list(devices, |device| {
        let metrics = device.metrics.iter().map(|series| {
            let points = list(
                &series.points,
                |(time, value)| json!({"time_ns": nanoseconds(*time), "value": quantity(*value)}),
            );
            (
                series.metric.code(),
                json!({"mean": quantity(series.mean), "max": quantity(series.max), "readings": points}),
            )
        });
        let users = list(
            &device.users,
            |user| json!({"pid": user.pid.0, "name": user.name, "busy": user.busy, "memory_bytes": user.memory}),
        );
        json!({"id": device.id, "name": device.name, "source": device.source, "metrics": metrics.collect::<Map<_, _>>(), "processes": users})
    })
}

/// What `list gpu` adds to the events: a driver with its counters, or why there is none.
pub fn gpu_counters(catalog: Result<(&str, &[Offer]), &str>) -> Value {
    let counter = |offer: &Offer| {
        let (group, limit) = (!offer.group.is_empty()).then_some((&offer.group, offer.limit)).unzip();
        json!({"name": offer.name, "group": group, "at_once": limit})
    };
    match catalog {
        Ok((driver, offers)) => {
            json!({"available": true, "driver": driver, "counters": list(offers, counter)})
        }
        Err(reason) => json!({"available": false, "reason": reason}),
    }
}
