//! The use of GPUs and their counters as JSON.

use serde_json::{Map, Value, json};
use stallscope_analyze::gpu::Device;
use stallscope_gpu_channel::Offer;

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

/// A driver with its counters, for `list gpu`.
pub fn gpu_counters(driver: &str, offers: &[Offer]) -> Value {
    let counter = |offer: &Offer| json!({"name": offer.name, "group": (!offer.group.is_empty()).then_some(&offer.group), "at_once": offer.limit});
    json!({"driver": driver, "counters": list(offers, counter)})
}

/// The keys that were `found`, or why there are none.
pub fn availability(found: Result<Value, &String>) -> Value {
    match found {
        Ok(keys) => super::merged(json!({"available": true}), keys),
        Err(reason) => json!({"available": false, "reason": reason}),
    }
}
