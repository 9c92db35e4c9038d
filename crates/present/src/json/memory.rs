//! The memory view as JSON.

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::memory::{Line, Memory};
use stallscope_recording::GapKind;

use super::{list, nanoseconds, with_coverage};

fn line(profile: &Profile<'_>, memory: &Memory<'_>, line: &Line<'_>) -> Value {
    let accesses = list(&line.uses, |used| {
        json!({
            "offset": used.offset,
            "size": used.size,
            "kind": used.direction.code(),
            "pid": used.thread.pid.0,
            "tid": used.thread.tid.0,
            "thread": used.thread.name,
            "ip": used.ip.0,
            "function": profile.functions[used.site.function].name,
            "module": used.site.module,
            "file": used.site.line.map(|line| line.file),
            "line": used.site.line.map(|line| line.line),
            "variable": used.variable,
            "samples": used.samples,
            "watched": used.watched,
        })
    });
    json!({
        "address": line.address.0,
        "mapping": line.mapping,
        "verdict": line.verdict.code(),
        "samples": line.samples,
        "share": memory.share(line.samples),
        "peer_loads": line.peer_loads,
        "hitm_loads": line.modified_loads,
        "latency_cycles": line.latency.mean(),
        "accesses": accesses,
        "fix": line.fix,
    })
}

/// `report -t memory`. The counts of samples and losses are those of the passes that collected accesses.
pub fn memory(profile: &Profile<'_>, memory: &Memory<'_>) -> Value {
    let data = list(
        &memory.data,
        |data| json!({"variable": data.variable, "mapping": data.mapping, "samples": data.samples, "writes": data.writes, "latency_cycles": data.latency.mean()}),
    );
    let view = json!({
        "samples": memory.samples,
        "lost": memory.gaps(GapKind::LostSamples),
        "truncated_file": memory.passes.iter().any(|pass| pass.cut_short),
        "duration_ns": nanoseconds(memory.duration),
        "warnings": memory.warnings().into_iter().chain(profile.noted_warnings()).collect::<Vec<_>>(),
        "unjudged": memory.unjudged,
        "source": memory.source.code(),
        "passes": memory.passes.len(),
        "line_size": memory.line_size,
        "resolved": memory.resolved(),
        "unresolved": list(&memory.blanks, |(reason, samples)| json!({"reason": reason.code(), "samples": samples})),
        "placed": memory.placed,
        "watched": memory.watched,
        "trace_truncations": memory.gaps(GapKind::TraceTruncated),
        "trace_collisions": memory.gaps(GapKind::TraceCollided),
        "lines": list(&memory.lines, |row| line(profile, memory, row)),
        "data": data,
    });
    with_coverage(profile, view)
}
