//! Tracing with probes, which change the target's code: from the census until they are gone.

use std::cmp::Reverse;
use std::io;
use std::time::Duration;

use stallscope_bpf::probe::{Prober, Probes};
use stallscope_perf::live::now;
use stallscope_recording::TracedId;
use stallscope_types::Timestamp;

use super::census;
use super::governor::Governor;
use super::probe_set::Attached;
use super::running::Run;

/// A rate that jumps is noticed within this time.
const TICK: Duration = Duration::from_millis(2);
/// The threads of a process that exits have all let go of its memory within this time.
const EXITING: Duration = Duration::from_millis(100);

/// Returns when the trace ended. `attached` are the probes of a launched command.
pub(super) fn trace(run: &mut Run, mut prober: Prober, attached: Option<Attached>) -> io::Result<Timestamp> {
    let governor = (run.window.filter(|_| !run.probe_set.is_named))
        .map(|window| Governor::new(window, prober.hit_cost(), prober.method()));
    if let Some(governor) = &governor {
        run.log.state.hits =
            census::take(&run.host, &mut prober, &mut run.probe_set, governor, &run.is_stopped);
    }
    let Attached { mut probes, since } =
        attached.unwrap_or_else(|| run.probe_set.attach(&run.host, &mut prober));
    run.log.begin(run.probe_set.listed(), since);
    let deadline = run.deadline();
    let (end, stopped) = loop {
        let (is_stopped, time) = ((run.is_stopped)(), now().min(deadline));
        prober.read(time, |hit| {
            run.log.state.hits += 1;
            run.log.add(&run.probe_set, hit, |_| true);
        });
        if let Some(governor) = &governor {
            give_up_costliest(run, &mut prober, governor, time.since(since), &mut probes);
        }
        if let Some(ended) = probes_ended(run, &prober, time) {
            let cause =
                "the thread that held the probes ended, which only uprobe_multi survives, until a fork";
            break (ended, Some(cause.to_owned()));
        } else if is_stopped || time == deadline || probes.is_empty() {
            break (time, None);
        } else if governor
            .as_ref()
            .is_some_and(|governor| governor.is_spent(run.log.state.hits, prober.forks()))
        {
            let has_forked = !prober.forks().exposure.is_zero();
            let cause =
                if has_forked { "calls and forks" } else { "calls that came faster than in the census" };
            break (time, Some(format!("{cause} had used up the budget")));
        } else if let Some(cause) = run.log.overflow() {
            break (time, Some(cause));
        }
        run.log.flush_or_sleep(TICK);
    };
    let (lost, log) = (prober.losses(), &mut run.log);
    let heard: u64 = run.probe_set.active().iter().map(|id| log.hits_of[*id]).sum();
    log.state.hits +=
        (heard as f64 * prober.removal_delay().div_duration_f64(end.since(since).max(TICK))) as u64;
    probes.sort_by_key(|(id, _)| Reverse(id.map(|id| log.hits_of[id])));
    prober.remove(probes.into_iter().map(|(_, probes)| probes).collect());
    log.flush();
    prober.await_removals();
    prober.read(now(), |_| log.state.hits += 1);
    let forks = prober.forks();
    (log.state.forks, log.state.inherited_ns) = (forks.count, forks.exposure.as_nanos() as u64);
    (log.state.lost, log.state.stopped) = (lost?, stopped);
    Ok(end)
}

/// If the trace is ahead of its plan, stops tracing the function that is furthest above its rate in the
/// census, so that the others can go on. One that has all the hits is left to end the trace.
fn give_up_costliest(
    Run { probe_set, log, .. }: &mut Run,
    prober: &mut Prober,
    governor: &Governor,
    elapsed: Duration,
    probes: &mut Vec<(Option<TracedId>, Probes)>,
) {
    let active = probe_set.active();
    let hits: u64 = active.iter().map(|id| log.hits_of[*id]).sum();
    let rate = |id: TracedId| (log.hits_of[id] as f64 / 2.0 / elapsed.as_secs_f64()) as u64;
    let excess = |id: &TracedId| rate(*id).saturating_sub(probe_set.functions[*id].traced.rate.unwrap_or(0));
    if governor.is_ahead(hits, elapsed)
        && let Some(id) = active
            .into_iter()
            .max_by_key(excess)
            .filter(|id| log.hits_of[*id] < hits && !probe_set.shares_probes(*id))
    {
        prober.remove(
            probes.extract_if(.., |(owner, _)| *owner == Some(id)).map(|(_, probes)| probes).collect(),
        );
        probe_set.functions[id].traced.rate = Some(rate(id));
        log.state.hits += (2.0 * rate(id) as f64 * prober.removal_delay().as_secs_f64()) as u64;
        probe_set.skip(id, "its calls came faster than in the census, so it was given up".to_owned());
    }
}

/// When the probes of a process stopped, if that has outlived the thread that held them.
fn probes_ended(run: &Run, prober: &Prober, time: Timestamp) -> Option<Timestamp> {
    let (task, ended) = prober.probes_lost()?;
    (time.since(ended) > EXITING && run.host.process(task.pid).live_thread().is_some()).then_some(ended)
}
