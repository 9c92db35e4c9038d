//! Findings from the kernel's accounts of threads: waiting for a CPU, losing it to the hypervisor, and being blocked.

use std::time::Duration;

use rustc_hash::FxHashSet;
use stallscope_recording::{Grain, Party, SchedTask};

use super::{Nature, Ranked, finding};
use crate::sched::{Verdict, account};
use crate::time::{ThreadTime, Time};
use crate::words::{brief, percent};
use crate::{Profile, SaturatingSum};

/// Waiting matters from this part of the time in which threads wanted to run, if it is also such a part of the recording.
const WAITING_SHARE: f64 = 0.2;
const MIN_PART_OF_RECORDING: f64 = 0.1;
/// With no more threads than this wanting a CPU on average, they are not in each other's way.
const ONE_THREAD: f64 = 1.2;
/// A thread takes part in the work from one part in so many of it.
const NOTABLE_THREAD: u32 = 100;
const BLOCKED_SHARE: f64 = 0.4;
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
/// Among more processes than these the target is a machine, and that is mostly blocked when all is well.
const MAX_PROCESSES: usize = 16;

pub(super) fn findings<'a>(profile: &Profile<'a>, time: &Time<'a>) -> Vec<Ranked<'a>> {
    let sum = |part: fn(&ThreadTime<'_>) -> Duration| time.threads.iter().map(part).saturating_sum();
    let (on_cpu, runnable, stolen) =
        (sum(|row| row.on_cpu), sum(|row| row.runnable.unwrap_or_default()), sum(|row| row.stolen));
    let share_if_notable = |lost: Duration| {
        let is_long = lost >= SHORTEST_WAIT
            && lost.div_duration_f64(profile.coverage.duration) >= MIN_PART_OF_RECORDING;
        Some(lost.div_duration_f64(lost.saturating_add(on_cpu)))
            .filter(|share| is_long && *share >= WAITING_SHARE)
    };
    let waits = share_if_notable(runnable).map(|share| for_cpu(profile, time, (runnable, on_cpu), share));
    let steal = share_if_notable(stolen).map(|share| {
        let title =
            format!("The hypervisor took about {} of the time in which threads had a CPU.", percent(share));
        let evidence = format!(
            "It took {} from this machine, of which an estimated {} from the target.",
            brief(time.steal),
            brief(stolen)
        );
        Ranked::new(
            Nature::Cause,
            stolen,
            finding(
                "steal",
                title,
                evidence,
                "Move to an instance with CPUs of its own, or to a quieter host.",
            ),
            "time",
        )
    });
    waits.into_iter().chain(steal).collect()
}

fn for_cpu<'a>(
    profile: &Profile<'a>,
    time: &Time<'a>,
    (runnable, on_cpu): (Duration, Duration),
    share: f64,
) -> Ranked<'a> {
    let (title, evidence) = (
        format!("Threads waited for a CPU for {} of the time in which they could run.", percent(share)),
        match on_cpu {
            Duration::ZERO => format!("They ran too little to be measured, and waited {}.", brief(runnable)),
            _ => format!("They ran {} and waited {}.", brief(on_cpu), brief(runnable)),
        },
    );
    let victims = account(profile, Grain::Process).map(|account| account.victims()).unwrap_or_default();
    let Some((victim, (verdict, time))) = victims.first().and_then(|victim| Some((victim, victim.verdict?)))
    else {
        let (others, wanting) = (time.busy.saturating_sub(on_cpu), runnable.saturating_add(on_cpu));
        let takes_part = |row: &&ThreadTime<'_>| row.on_cpu >= on_cpu / NOTABLE_THREAD;
        // With less than that to do, the machine is not short of CPUs.
        let wants_a_whole_cpu = wanting.saturating_add(others) >= profile.coverage.duration;
        let (cause, advice, nature) = match wanting.div_duration_f64(profile.coverage.duration) {
            _ if others > on_cpu / 4 && wants_a_whole_cpu => (
                format!("Other processes ran {} meanwhile.", brief(others)),
                "Give the machine more CPUs or less to do. A recording made as root with --sched says who held them.",
                Nature::Cause,
            ),
            ..ONE_THREAD if time.threads.iter().filter(takes_part).count() == 1 => (
                "One thread does nearly all of the work, so other processes or a quota held it back."
                    .to_owned(),
                "A recording made as root with --sched says which.",
                Nature::Cause,
            ),
            ..ONE_THREAD => (
                "Little else ran, so they became ready together, or a quota held them back.".to_owned(),
                "A recording made as root with --sched says which.",
                Nature::Symptom,
            ),
            threads => (
                format!(
                    "On average {threads:.1} of the target's own threads could run at once, and little else ran."
                ),
                "Run fewer workers at once, or give them more CPUs or a higher quota.",
                Nature::Cause,
            ),
        };
        let evidence = format!("{evidence} {cause}");
        return Ranked::new(nature, runnable, finding("cpu-wait", title, evidence, advice), "time");
    };
    let part = |time: Duration| percent(time.div_duration_f64(victim.total).min(1.0));
    let in_words = |party: &Party| match &party.process {
        Some(SchedTask { tid: pid, name, .. }) => format!("{name} (pid {pid})"),
        None => format!("the cgroup {}", String::from_utf8_lossy(&party.cgroup)),
    };
    let neighbour =
        victim.culprits.iter().find(|culprit| !culprit.is_own).map(|it| (in_words(&it.party), it.time));
    let (kind, cause, advice) = match (verdict, neighbour) {
        (Verdict::Quota, _) => (
            "cpu-quota",
            format!(
                "The CPU quota of {} caused {} of that.",
                String::from_utf8_lossy(&victim.party.cgroup),
                part(time)
            ),
            "Raise the quota, or run fewer threads at once.",
        ),
        (Verdict::Neighbour, Some((name, held))) => (
            "cpu-wait",
            format!("Other processes held the CPU for {} of that, {name} for {}.", part(time), part(held)),
            "Move or limit the neighbour, or raise this program's CPU weight.",
        ),
        _ if victim.party.process.is_none() => (
            "cpu-wait",
            format!(
                "In {}, its own members held the CPU for {} of that.",
                in_words(&victim.party),
                part(time)
            ),
            "Run fewer at once, or give them more CPUs. `report --sort pid` shows who ran.",
        ),
        _ => (
            "cpu-wait",
            format!("The target's own workers held the CPU for {} of that.", part(time)),
            "Run fewer workers at once, or give them more CPUs.",
        ),
    };
    Ranked::new(
        Nature::Cause,
        runnable,
        finding(kind, title, format!("{evidence} {cause}"), advice),
        if victim.party.process.is_some() { "sched --by process" } else { "sched" },
    )
}

/// Idle threads are blocked all the time, which is no problem. So only the busiest thread is judged, and only
/// if the target as a whole leaves a CPU unused. This is for recordings without the stacks of waits.
pub(super) fn blocked<'a>(profile: &Profile<'a>, time: &Time<'a>) -> Option<Ranked<'a>> {
    let processes: FxHashSet<_> = time.threads.iter().map(|row| row.thread.key().process).collect();
    let row = time
        .threads
        .first()
        .filter(|row| processes.len() <= MAX_PROCESSES && row.blocked >= SHORTEST_WAIT)?;
    let busy = time
        .threads
        .iter()
        .map(|row| row.on_cpu + row.runnable.unwrap_or_default() + row.stolen)
        .saturating_sum();
    let share = row.blocked.div_duration_f64(row.wall);
    if share < BLOCKED_SHARE || busy.div_duration_f64(profile.coverage.duration) > 1.0 - BLOCKED_SHARE {
        return None;
    }
    let title =
        format!("The busiest thread, {}, was blocked for {} of its time.", row.thread.name, percent(share));
    let evidence = format!("It was blocked for {} and ran {}.", brief(row.blocked), brief(row.on_cpu));
    let advice = format!(
        "Unless it is waiting for work, {} to see where it blocks.",
        crate::for_blocked_stacks(profile)
    );
    Some(Ranked::new(Nature::Symptom, row.blocked, finding("blocked", title, evidence, &advice), "time"))
}
