//! The trace view as JSON.

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::trace::{Function, Sums, Trace, TracedPass};
use stallscope_recording::Traced;

use super::{list, merged, nanoseconds, with_coverage};

fn sums(traced: &Traced, sums: Sums) -> Value {
    json!({
        "name": traced.name,
        "module": traced.module,
        "calls": sums.calls,
        "unfinished": sums.unfinished,
        "total_ns": nanoseconds(sums.total),
        "self_ns": nanoseconds(sums.own),
    })
}

fn function(function: &Function<'_>) -> Value {
    let spread = function.spread.as_ref();
    let durations = json!({
        "p50_ns": spread.map(|spread| nanoseconds(spread.p50)),
        "p99_ns": spread.map(|spread| nanoseconds(spread.p99)),
        "max_ns": spread.map(|spread| nanoseconds(spread.max)),
        "probe_dominated": function.is_dominated,
        "histogram": super::histogram(spread, "calls"),
        "interleaved": function.sums.interleaved,
        "watched_ns": nanoseconds(function.watched),
        "threads": (!function.threads.is_empty()).then(|| {
            list(&function.threads, |(thread, time)| json!({"tid": thread.tid.0, "name": thread.name, "watched_ns": nanoseconds(*time)}))
        }),
    });
    merged(sums(function.traced, function.sums), durations)
}

/// `report -t trace`. The duration and the losses are those of the passes that traced.
pub fn trace(profile: &Profile<'_>, trace: &Trace<'_>) -> Value {
    let passes = || trace.passes.iter();
    let sum = |part: fn(&TracedPass<'_>) -> u64| passes().map(part).fold(0, u64::saturating_add);
    let skipped = list(
        &trace.skipped,
        |traced| json!({"name": traced.name, "module": traced.module, "reason": traced.skipped, "calls_per_second": traced.rate}),
    );
    let slowest = list(&trace.slowest, |slow| {
        json!({
            "name": slow.traced.name,
            "tid": slow.thread.tid.0,
            "thread": slow.thread.name,
            "start_ns": nanoseconds(slow.at),
            "duration_ns": nanoseconds(slow.duration),
        })
    });
    let view = json!({
        "lost": sum(|pass| pass.setup.lost),
        "truncated_file": passes().any(|pass| pass.pass.cut_short),
        "duration_ns": sum(|pass| nanoseconds(pass.pass.duration())),
        "warnings": profile.noted_warnings().chain(passes().flat_map(TracedPass::warnings)).collect::<Vec<_>>(),
        "method": passes().next().map(|pass| pass.setup.method.code()),
        "hit_ns": passes().map(|pass| pass.setup.hit_ns).max(),
        "cost_ns": passes().try_fold(0, |sum: u64, pass| Some(sum.saturating_add(nanoseconds(pass.cost()?)))),
        "stopped_early": passes().any(|pass| pass.setup.stopped.is_some()),
        "functions": list(&trace.functions, function),
        "skipped": skipped,
        "tree": list(&trace.tree, |node| merged(sums(node.traced, node.sums), json!({"depth": node.depth, "interleaved": node.sums.interleaved}))),
        "slowest": slowest,
    });
    with_coverage(profile, view)
}
