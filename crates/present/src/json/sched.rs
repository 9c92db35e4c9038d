//! Waits for a CPU as JSON.

use serde_json::{Value, json};
use stallscope_analyze::sched::{Account, Victim};
use stallscope_recording::{Grain, Party};

use super::{list, merged, nanoseconds};
use crate::container::short_name;

fn party(party: &Party) -> Value {
    let path = String::from_utf8_lossy(&party.cgroup);
    let process = party.process.as_ref().map(|task| json!({"pid": task.tid.0, "process": task.name}));
    let thread = party.thread.as_ref().map(|task| json!({"tid": task.tid.0, "thread": task.name}));
    process.into_iter().chain(thread).fold(json!({"path": path, "name": short_name(&path)}), merged)
}

fn victim(victim: &Victim) -> Value {
    let spread = victim.spread.as_ref();
    let waits = json!({
        "waits": victim.count,
        "wait_ns": nanoseconds(victim.total),
        "p50_ns": spread.map(|spread| nanoseconds(spread.p50)),
        "p99_ns": spread.map(|spread| nanoseconds(spread.p99)),
        "max_ns": spread.map(|spread| nanoseconds(spread.max)),
        "verdict": victim.verdict.map(|(verdict, _)| verdict.code()),
        "throttled_ns": nanoseconds(victim.throttled),
        "idle_ns": nanoseconds(victim.idle),
        "unattributed_ns": nanoseconds(victim.unattributed),
        "waited_behind": list(&victim.culprits, |culprit| merged(party(&culprit.party), json!({"wait_ns": nanoseconds(culprit.time)}))),
        "histogram": super::histogram(spread, "waits"),
    });
    merged(party(&victim.party), waits)
}

/// The key of the list for a grain.
pub fn sched_key(grain: Grain) -> &'static str {
    match grain {
        Grain::Cgroup => "cgroups",
        Grain::Process => "processes",
        Grain::Thread => "threads",
    }
}

/// One interval of time, with a list for each of `accounts`. They differ only in their grain.
pub fn sched_interval(accounts: &[Account]) -> Value {
    let common = accounts.last().map(|account| {
        json!({
            "source": account.source.map(|source| source.code()),
            "duration_ns": nanoseconds(account.duration),
            "lost": account.lost,
            "throttling_estimated": account.is_throttling_estimated,
            "warnings": account.warnings(),
        })
    });
    let rows = |account: &Account| json!({sched_key(account.grain): list(&account.victims(), victim)});
    accounts.iter().map(rows).fold(common.unwrap_or_default(), merged)
}

/// `sched`
pub fn sched(accounts: &[Account], intervals: Vec<Value>) -> Value {
    merged(sched_interval(accounts), json!({"intervals": intervals}))
}
