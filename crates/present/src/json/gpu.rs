//! The GPU view, the GPUs in `stat`, and `list gpu` as JSON.

use serde_json::{Map, Value, json};
use stallscope_analyze::gpu::{Context, Device, Frame, Gpu, Times};
use stallscope_analyze::{Distribution, Profile};
use stallscope_gl_channel::Offer;

use super::{list, merged, nanoseconds, with_coverage};

/// A count is written without a fraction.
fn quantity(value: f64) -> Value {
    if value == value as u64 as f64 { json!(value as u64) } else { json!(value) }
}

fn times(times: &Times) -> Value {
    let spread = |spread: &Distribution| {
        let [p50, p90, p99, max] = [spread.p50, spread.p90, spread.p99, spread.max].map(nanoseconds);
        json!({"p50_ns": p50, "p90_ns": p90, "p99_ns": p99, "max_ns": max})
    };
    let [cpu, swap, gpu] = [&times.cpu, &times.swap, &times.gpu].map(|it| it.as_ref().map(spread));
    json!({"frames_per_second": times.rate, "frame": spread(&times.frame), "cpu": cpu, "swap": swap, "gpu": gpu})
}

fn frame(index: usize, context: &Context, frame: &Frame) -> Value {
    let values =
        || context.about.counters.iter().cloned().enumerate().map(|(index, name)| (name, frame.value(index)));
    json!({
        "context": index,
        "number": frame.timing.number,
        "tid": frame.timing.tid.0,
        "start_ns": nanoseconds(frame.timing.start.since(context.origin)),
        "frame_ns": frame.timing.length,
        "swap_ns": frame.timing.in_swap,
        "cpu_ns": frame.timing.cpu,
        "gpu_ns": frame.span().map(nanoseconds),
        "counters": values().skip(1).map(|(name, value)| (name, value.map_or(Value::Null, quantity))).collect::<Map<_, _>>(),
        "missing": values().filter_map(|(name, value)| Some((name, value.err()?.code().into()))).collect::<Map<_, _>>(),
    })
}

pub(super) fn devices(devices: &[Device]) -> Value {
    list(devices, |device| {
        let metrics = device.courses.iter().map(|course| {
            let points = list(
                &course.points,
                |(time, value)| json!({"time_ns": nanoseconds(*time), "value": quantity(*value)}),
            );
            (
                course.metric.code(),
                json!({"mean": quantity(course.mean), "max": quantity(course.max), "readings": points}),
            )
        });
        let users = list(
            &device.users,
            |user| json!({"pid": user.pid.0, "name": user.name, "busy": user.busy, "memory_bytes": user.memory}),
        );
        json!({"id": device.id, "name": device.name, "source": device.source, "metrics": metrics.collect::<Map<_, _>>(), "processes": users})
    })
}

/// `report -t gpu`
pub fn gpu(profile: &Profile<'_>, view: &Gpu) -> Value {
    let all = view
        .contexts
        .iter()
        .enumerate()
        .flat_map(|(index, context)| context.frames.iter().map(move |it| frame(index, context, it)));
    let mut whole = gpu_overview(profile, view);
    whole["frames"] = all.collect();
    whole
}

/// The same without each frame.
pub(crate) fn gpu_overview(profile: &Profile<'_>, view: &Gpu) -> Value {
    let contexts = list(
        &view.contexts,
        |Context { about, frames, times: own, .. }| json!({"pid": about.pid.0, "api": about.api, "renderer": about.renderer, "frames": frames.len(), "times": times(own)}),
    );
    let counters = list(&view.counters, |counter| {
        let [min, mean, max] = [0, 1, 2].map(|index| counter.range.map(|range| quantity(range[index])));
        let missing: Map<_, _> =
            counter.absent.iter().map(|(reason, frames)| (reason.code().to_owned(), json!(frames))).collect();
        json!({"name": counter.name, "frames": counter.frames, "min": min, "mean": mean, "max": max, "missing": missing})
    });
    let worst = list(&view.worst, |slow| {
        let functions = list(
            &slow.functions,
            |(id, samples)| json!({"name": profile.functions[*id].name, "module": profile.functions[*id].module, "samples": samples}),
        );
        merged(
            frame(slow.context, &view.contexts[slow.context], &slow.frame),
            json!({"samples": slow.samples, "functions": functions}),
        )
    });
    let keys = json!({
        "warnings": profile.warnings().into_iter().chain(view.warnings()).collect::<Vec<_>>(),
        "no_frames_reason": view.times.as_ref().err(),
        "times": view.times.as_ref().ok().map(times),
        "dropped_frames": view.dropped,
        "lost_frames": view.lost,
        "pending_frames": view.pending,
        "contexts": contexts,
        "counters": counters,
        "worst_frames": worst,
        "devices": devices(&view.devices),
    });
    with_coverage(profile, keys)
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
