//! JSON: what the views share, and the commands other than `report`. Times are integer nanoseconds, and shares run
//! from 0 to 1.

pub(crate) mod counters;
pub(crate) mod devices;
mod document;
mod sched;

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use stallscope_analyze::diff::{Change, Diff, Measure, Part, Span, Total};
use stallscope_analyze::{Distribution, Finding, FunctionId, Profile};
use stallscope_recording::Unit;
use stallscope_types::{Check, MissReason};

pub use counters::{events, stat};
pub use devices::{availability, gpu_counters};
pub use document::Document;
pub(crate) use document::{Field, LongList};
pub use sched::{sched, sched_interval, sched_key};

/// Writes one object and a newline.
pub fn write(out: &mut dyn Write, value: &Value) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn microseconds(time: Duration) -> i64 {
    time.as_micros() as i64
}

pub(crate) fn list<T>(items: impl IntoIterator<Item = T>, convert: impl FnMut(T) -> Value) -> Value {
    items.into_iter().map(convert).collect()
}

/// The names of `functions`, which are innermost first, from the outermost.
pub(crate) fn stack(profile: &Profile<'_>, functions: &[FunctionId]) -> Value {
    list(functions.iter().rev(), |id| profile.functions[*id].name.as_str().into())
}

/// What every view starts with, followed by the keys of `view`.
pub(crate) fn with_coverage(profile: &Profile<'_>, view: Value) -> Value {
    let coverage = &profile.coverage;
    let common = json!({
        "available": true,
        "samples": coverage.samples,
        "lost": coverage.lost,
        "lost_task_records": coverage.lost_task_records,
        "throttled": coverage.throttled,
        "passed_over": coverage.passed_over,
        "unsampled": list(&coverage.unsampled, |gap| json!({"reason": gap.cause.code(), "cpu_ns": nanoseconds(gap.time), "share": gap.share})),
        "truncated_file": coverage.cut_short,
        "gaps": list(&coverage.interruptions, |gap| json!({"from_unix_ns": gap.time.from.0, "to_unix_ns": gap.time.to.0, "reason": gap.cause.code()})),
        "duration_ns": nanoseconds(coverage.duration),
        "events": list(&coverage.events, |(id, samples)| json!({"name": profile.recording.events[*id].name, "samples": samples})),
        "event": profile.event.name,
        "weight": profile.total.weight,
        "weight_unit": match profile.event.unit {
            Unit::Nanoseconds => "ns",
            Unit::Bytes => "bytes",
            Unit::Count | Unit::Cycles => "count",
        },
        "warnings": profile.warnings(),
        "notes": profile.remarks().collect::<Vec<_>>(),
    });
    merged(common, view)
}

/// The buckets of `spread`, whose counts have the key `what`.
pub(crate) fn histogram(spread: Option<&Distribution>, what: &str) -> Value {
    list(
        spread.iter().flat_map(|spread| &spread.buckets),
        |bucket| json!({"from_ns": nanoseconds(bucket.from), "to_ns": nanoseconds(bucket.to), what: bucket.count}),
    )
}

/// `object` with the keys of `more`.
pub(crate) fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

pub(crate) fn finding(finding: &Finding) -> Value {
    json!({"kind": finding.kind, "title": finding.title, "evidence": finding.evidence, "advice": finding.advice})
}

/// `has_costs` says whether more than shares were compared.
fn change(change: &Change, has_costs: bool) -> Value {
    let cost = |part: &Part| has_costs.then_some(part.cost.round() as u64);
    json!({
        "name": change.name,
        "module": change.module,
        "before": change.before.share,
        "after": change.after.share,
        "significant": change.significant,
        "before_samples": change.before.own.samples,
        "after_samples": change.after.own.samples,
        "before_cpu_ns": change.before.cpu_time.map(nanoseconds),
        "after_cpu_ns": change.after.cpu_time.map(nanoseconds),
        "kernel": change.is_kernel,
        "language": change.language.code(),
        "unresolved": change.miss.map(MissReason::code),
        "growth": change.growth,
        "before_cost": cost(&change.before),
        "after_cost": cost(&change.after),
    })
}

/// `diff`
pub fn diff(before: &Profile<'_>, after: &Profile<'_>, diff: &Diff) -> Value {
    let side = |profile: &Profile<'_>| {
        let cpu_ns = profile.cpu_time(profile.total).map(nanoseconds);
        with_coverage(
            profile,
            json!({"cpu_ns": cpu_ns, "cpu_ns_estimated": profile.cpu_time_is_estimated(), "runs": profile.passes().count()}),
        )
    };
    let has_costs = diff.measure != Measure::Share;
    let total = |total: &Total| {
        let [before, after] = [total.before, total.after].map(|cost| cost.round() as u64);
        json!({"name": total.name, "before_cost": before, "after_cost": after, "growth": total.growth(), "significant": total.significant})
    };
    json!({
        "by": if has_costs { "time" } else { "share" },
        "cost_unit": has_costs.then_some(match diff.measure { measure if measure.is_time() => "ns", Measure::Bytes => "bytes", _ => "count" }),
        "cost_per": has_costs.then_some(if diff.span == Span::Run { "run" } else { "second" }),
        "noise": if diff.has_spread { "runs" } else { "samples" },
        "totals": list(&diff.totals, total),
        "findings": list(&diff.cautions, finding),
        "before": side(before),
        "after": side(after),
        "functions": list(&diff.functions, |row| change(row, has_costs)),
        "named_kernel_functions": list(&diff.named_kernel, |row| change(row, false)),
        "named_user_functions": list(&diff.named_user, |row| change(row, false)),
    })
}

/// `doctor`
pub fn doctor(checks: &[Check]) -> Value {
    json!({"checks": list(checks, |check| json!({"name": check.name, "works": check.works, "detail": check.detail, "fix": check.fix}))})
}
