//! The views as JSON. Times are integer nanoseconds, and shares run from 0 to 1.

mod asm;
mod counters;
mod gpu;
mod long;
mod memory;
mod sched;
mod time;
mod trace;

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stallscope_analyze::counters::Columns;
use stallscope_analyze::diff::{Change, Diff, Measure, Part, Span, Total};
use stallscope_analyze::findings::{MOST_FINDINGS, Nature};
use stallscope_analyze::hot::HotFunction;
use stallscope_analyze::lines::HotLine;
use stallscope_analyze::quality::{Quality, Unresolved};
use stallscope_analyze::summary::{Finding, Summary};
use stallscope_analyze::table::{Cell, Column};
use stallscope_analyze::tree::{Label, Node};
use stallscope_analyze::{Amount, Distribution, Profile};
use stallscope_recording::{Exit, Unit};
use stallscope_types::{Check, MissReason};

pub use asm::asm;
pub use counters::{events, stat, topdown};
pub(crate) use gpu::gpu_overview;
pub use gpu::{gpu, gpu_counters};
pub use long::Long;
pub use memory::memory;
pub use sched::{recorded_sched, sched, sched_key, sched_stretch};
pub use time::time;
pub use trace::trace;

const SUMMARY_FUNCTIONS: usize = 10;

/// Writes one object and a newline.
pub fn write(out: &mut dyn Write, value: &Value) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn list<T>(items: impl IntoIterator<Item = T>, convert: impl FnMut(T) -> Value) -> Value {
    items.into_iter().map(convert).collect()
}

/// What every view starts with, followed by the keys of `view`.
fn with_coverage(profile: &Profile<'_>, view: Value) -> Value {
    let coverage = &profile.coverage;
    let common = json!({
        "available": true,
        "samples": coverage.samples,
        "lost": coverage.lost,
        "lost_task_records": coverage.lost_task_records,
        "throttled": coverage.throttled,
        "unsampled": list(&coverage.unsampled, |gap| json!({"reason": gap.cause.code(), "cpu_ns": nanoseconds(gap.time), "share": gap.share})),
        "truncated_file": coverage.cut_short,
        "duration_ns": nanoseconds(coverage.duration),
        "events": list(&coverage.events, |(id, samples)| json!({"name": profile.recording.events[*id].name, "samples": samples})),
        "event": profile.event.name,
        "weight": profile.total.weight,
        "weight_unit": if profile.event.unit == Unit::Nanoseconds { "ns" } else { "count" },
        "warnings": profile.warnings(),
        "notes": profile.remarks().collect::<Vec<_>>(),
    });
    merged(common, view)
}

/// The buckets of `spread`, whose counts have the key `what`.
fn histogram(spread: Option<&Distribution>, what: &str) -> Value {
    list(
        spread.iter().flat_map(|spread| &spread.buckets),
        |bucket| json!({"from_ns": nanoseconds(bucket.from), "to_ns": nanoseconds(bucket.to), what: bucket.count}),
    )
}

/// `object` with the keys of `more`.
fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

/// A view that the recording has no data for.
pub fn unavailable(profile: &Profile<'_>, reason: &str) -> Value {
    with_coverage(profile, json!({"available": false, "reason": reason}))
}

fn finding(finding: &Finding) -> Value {
    json!({"kind": finding.kind, "title": finding.title, "evidence": finding.evidence, "advice": finding.advice})
}

fn hot_function(profile: &Profile<'_>, row: &HotFunction) -> Value {
    let function = &profile.functions[row.function];
    json!({
        "name": function.name,
        "module": function.module,
        "self": row.own.samples,
        "total": row.total.samples,
        "self_weight": row.own.weight,
        "total_weight": row.total.weight,
        "kernel": function.is_kernel,
        "unresolved": function.miss.map(MissReason::code),
    })
}

/// `report -t summary`
pub fn summary(profile: &Profile<'_>, summary: &Summary<'_>, files: &str) -> Value {
    let findings = list(summary.findings.iter().take(MOST_FINDINGS), |ranked| {
        let nature = match ranked.nature {
            Nature::Cause => "cause",
            Nature::Symptom => "symptom",
            Nature::Caution => "caution",
        };
        let (file, line) = ranked.line.map(|line| (line.file, line.line)).unzip();
        let place = json!({
            "nature": nature,
            "at_stake_ns": nanoseconds(ranked.stake),
            "function": ranked.function,
            "file": file,
            "line": line,
            "command": format!("{}{files}", ranked.command),
        });
        merged(finding(&ranked.finding), place)
    });
    let passes = list(profile.recording.cpu_passes(), |pass| {
        let (setup, machine) = (&pass.setup, &pass.setup.machine);
        json!({
            "target": setup.target,
            "hostname": machine.hostname,
            "kernel_release": machine.kernel_release,
            "arch": machine.arch,
            "start_unix_ns": setup.start_unix_ns,
            "exit_status": pass.run.and_then(|run| run.exit).map(Exit::code),
            "wall_ns": pass.run.and_then(|run| run.wall),
            "cpu_ns": pass.run.and_then(|run| run.cpu),
        })
    });
    let view = json!({
        "recordings": passes,
        "cpu_ns": profile.cpu_time(profile.total).map(nanoseconds),
        "cpu_ns_estimated": profile.cpu_time_is_estimated(),
        "findings": findings,
        "functions": list(summary.functions.iter().take(SUMMARY_FUNCTIONS), |row| hot_function(profile, row)),
        "threads": list(&summary.threads, |(name, amount)| json!({"name": name, "samples": amount.samples, "weight": amount.weight})),
    });
    with_coverage(profile, view)
}

/// `report -t hot`
pub fn hot(profile: &Profile<'_>, rows: &[HotFunction], columns: &Columns) -> Value {
    let functions = list(rows, |row| {
        let growth = |id| columns.charges[row.function].get(id).map_or(0, |charge| charge.growth);
        let counters: Map<String, Value> = columns
            .events
            .iter()
            .map(|(id, _)| (profile.recording.events[*id].name.clone(), growth(id).into()))
            .collect();
        let function = &profile.functions[row.function];
        let counted = if counters.is_empty() { Value::Null } else { json!({"counters": counters}) };
        merged(
            merged(hot_function(profile, row), counted),
            json!({"plain_name": function.plain_name(), "folded_with": function.folded}),
        )
    });
    with_coverage(profile, json!({"functions": functions}))
}

/// `report -t tree` and `-t callers`. The list is flat, because parsers limit how deep JSON may nest.
pub fn tree(profile: &Profile<'_>, nodes: impl Iterator<Item = Node>) -> Long<impl Iterator<Item = Value>> {
    let rows = nodes.map(|node| {
        let (module, inlined) = match node.label {
            Label::Function(level) => (Some(&profile.functions[level.function].module), level.inlined),
            Label::Incomplete(_) => (None, false),
        };
        json!({
            "name": node.label.name(profile),
            "module": module,
            "inlined": inlined,
            "parent": node.parent,
            "depth": node.depth,
            "self": node.own.samples,
            "total": node.total.samples,
            "self_weight": node.own.weight,
            "total_weight": node.total.weight,
        })
    });
    Long { rest: with_coverage(profile, json!({"nodes": []})), key: "nodes", rows }
}

/// `report -t lines`
pub fn lines(profile: &Profile<'_>, rows: &[HotLine<'_>]) -> Value {
    let lines = list(rows, |row| {
        let function = &profile.functions[row.function];
        json!({
            "file": row.place.map(|place| place.file),
            "line": row.place.map(|place| place.line),
            "function": function.name,
            "module": function.module,
            "self": row.own.samples,
            "self_weight": row.own.weight,
        })
    });
    with_coverage(profile, json!({"lines": lines}))
}

/// `report --sort`
pub fn table(profile: &Profile<'_>, columns: &[Column], rows: &[(Vec<Cell<'_>>, Amount)]) -> Value {
    let rows = list(rows, |(cells, amount)| {
        let mut row = Map::new();
        for (column, cell) in columns.iter().zip(cells) {
            let value = match *cell {
                Cell::Name(name) => name.into(),
                Cell::Task(number, ..) => number.cast_signed().into(),
                Cell::Function(function) => profile.functions[function].name.as_str().into(),
                Cell::Line(place) => place.map(|place| format!("{}:{}", place.file, place.line)).into(),
            };
            row.insert(column.key().to_owned(), value);
        }
        row.extend([
            ("samples".to_owned(), amount.samples.into()),
            ("weight".to_owned(), amount.weight.into()),
        ]);
        row.into()
    });
    with_coverage(profile, json!({"rows": rows}))
}

fn unresolved(cause: &Unresolved<'_>) -> Value {
    json!({
        "reason": cause.reason.code(),
        "module": cause.module.name(),
        "path": cause.module.path,
        "build_id": cause.module.build_id.as_ref().map(ToString::to_string),
        "samples": cause.amount.samples,
        "cause": cause.cause,
        "searched": list(cause.searched, |attempt| json!({"place": attempt.place, "outcome": attempt.outcome})),
        "fix": cause.fix,
    })
}

/// `report -t quality`
pub fn quality(profile: &Profile<'_>, quality: &Quality<'_>) -> Value {
    let incomplete = list(
        &quality.incomplete,
        |cut| json!({"reason": cut.reason.code(), "samples": cut.amount.samples, "cause": cut.cause, "fix": cut.fix}),
    );
    let view = json!({
        "complete": quality.complete.samples,
        "incomplete": incomplete,
        "unresolved": list(&quality.unresolved, unresolved),
        "unresolved_callers": list(&quality.unresolved_callers, unresolved),
    });
    with_coverage(profile, view)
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
        "cost_unit": has_costs.then_some(if diff.measure.is_time() { "ns" } else { "count" }),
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
