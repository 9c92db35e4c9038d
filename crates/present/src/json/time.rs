//! The time view as JSON.

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::time::Time;
use stallscope_types::CutReason;

use super::{list, nanoseconds, with_coverage};

/// `report -t time`
pub fn time(profile: &Profile<'_>, time: &Time<'_>) -> Value {
    let threads = list(&time.threads, |row| {
        json!({
            "pid": row.thread.pid.0,
            "tid": row.thread.tid.0,
            "name": row.thread.name,
            "wall_ns": nanoseconds(row.wall),
            "on_cpu_ns": nanoseconds(row.on_cpu),
            "user_ns": row.modes.map(|(user, _)| nanoseconds(user)),
            "kernel_ns": row.modes.map(|(_, kernel)| nanoseconds(kernel)),
            "runnable_ns": row.runnable.map(nanoseconds),
            "blocked_ns": nanoseconds(row.blocked),
            "estimated_steal_ns": nanoseconds(row.stolen),
        })
    });
    let blocking = time.blocking.as_ref().map(|rows| {
        list(rows, |row| {
            json!({
                "thread": row.thread,
                "blocked_ns": nanoseconds(row.time),
                "stack": list(row.functions.iter().rev(), |id| profile.functions[*id].name.as_str().into()),
                "incomplete": row.cut.map(CutReason::code),
            })
        })
    });
    let view = json!({
        "threads": threads,
        "steal_ns": nanoseconds(time.steal),
        "unaccounted_threads": time.unaccounted,
        "estimated": time.is_estimated,
        "blocking": blocking,
    });
    with_coverage(profile, view)
}
