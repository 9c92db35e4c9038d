//! Tracing named functions with breakpoints that every thread has throughout, and hands down to new ones.

use std::io;
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_perf::live::breakpoint::{DebugRegisters, Inheritance, Inherited};
use stallscope_perf::live::{Held, now};
use stallscope_session::raise_descriptor_limit;
use stallscope_types::{Address, Pid, Timestamp};

use super::error::Untraceable;
use super::lineup::Lineup;
use super::running::Run;

const TICK: Duration = Duration::from_millis(2);
/// An attempt fails if a thread is born in the microseconds in which its parent is given the breakpoints.
const ATTEMPTS: usize = 10;
/// Loading hundreds of libraries takes fewer stops. In musl nothing else shows the end, since the loader is libc.
const MOST_STOPS: usize = 10_000;

/// Breakpoints that are in place.
pub(super) struct Following {
    breakpoints: Inherited,
    /// When the last was set. Hits from before then may lack their counterparts.
    since: Timestamp,
}

fn rings(host: &Host, registers: DebugRegisters) -> Result<Inherited, Untraceable> {
    raise_descriptor_limit();
    Inherited::new(registers, &host.online_cpus().map_err(io::Error::other)?).map_err(Untraceable::from)
}

/// Sets the breakpoints in every thread of `roots` and of their descendants.
pub(super) fn attach(
    host: &Host,
    registers: DebugRegisters,
    lineup: &mut Lineup,
    roots: &[Pid],
) -> Result<Following, Untraceable> {
    for _ in 0..ATTEMPTS {
        let mut breakpoints = rings(host, registers)?;
        if cover(host, &mut breakpoints, registers, lineup, roots)? {
            return Ok(Following { breakpoints, since: now() });
        }
    }
    Err(Untraceable::Threads)
}

/// Returns whether each thread has each breakpoint once.
fn cover(
    host: &Host,
    breakpoints: &mut Inherited,
    registers: DebugRegisters,
    lineup: &mut Lineup,
    roots: &[Pid],
) -> Result<bool, Untraceable> {
    let mut seen = FxHashSet::default();
    for pass in 0..ATTEMPTS {
        let family = super::family(host, roots);
        lineup.find_in(host, &family);
        lineup.check_fit(registers)?;
        // All are listed before any is given a breakpoint, so that none of the first pass has inherited one.
        let threads = family.into_iter().map(|pid| (pid, host.process(pid).threads().unwrap_or_default()));
        let mut is_settled = true;
        for (pid, threads) in threads.collect::<Vec<_>>() {
            let wanted = lineup.breakpoints(&lineup.active(), pid, |_| true);
            for tid in threads.into_iter().filter(|tid| !wanted.is_empty() && seen.insert(*tid)) {
                let inheritance = if pass == 0 {
                    Ok(Inheritance::Nothing)
                } else {
                    breakpoints.inheritance(tid, wanted.len())
                };
                let added = match inheritance {
                    Ok(Inheritance::Part) => return Ok(false),
                    Ok(Inheritance::All) => continue,
                    Ok(Inheritance::Nothing) => {
                        breakpoints.follow_tasks(tid).and_then(|()| breakpoints.add(tid, &wanted))
                    }
                    Err(error) => Err(error),
                };
                is_settled = false;
                added.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })?;
            }
        }
        if is_settled {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::SRCH | Errno::NOENT))
}

/// Sets each breakpoint in a launched command as soon as its file is mapped, and so before its code first runs.
/// If that fails, `instead` is called while the command still stands.
pub(super) fn launch(
    host: &Host,
    registers: DebugRegisters,
    lineup: &mut Lineup,
    held: &mut Held,
    mut instead: impl FnMut(&mut Lineup, Untraceable),
) -> Option<Following> {
    if !host.proc_matches_our_pids() {
        instead(lineup, Untraceable::Unseen);
        return None;
    }
    let mut following = None::<Following>;
    let (mut missing, mut loader, mut stops) = (lineup.active(), None, 0);
    let mut set_mapped = |lineup: &mut Lineup, pid: Pid| -> Result<bool, Untraceable> {
        let Following { breakpoints, .. } = match &mut following {
            Some(following) => following,
            none => {
                let mut breakpoints = rings(host, registers)?;
                breakpoints.follow_tasks(pid.main_thread())?;
                none.insert(Following { breakpoints, since: now() })
            }
        };
        lineup.find_in(host, &[pid]);
        let mapped: Vec<_> =
            missing.extract_if(.., |id| !lineup.breakpoints(&[*id], pid, |_| true).is_empty()).collect();
        breakpoints.add(pid.main_thread(), &lineup.breakpoints(&mapped, pid, |_| true))?;
        if missing.is_empty() {
            return Ok(true);
        }
        let mapping = mapping_at_instruction(host, pid).ok_or(Untraceable::Unseen)?;
        stops += 1;
        Ok(*loader.get_or_insert(mapping) != mapping || stops == MOST_STOPS)
    };
    let mut has_failed = false;
    let stepped = held.step_until(|pid| {
        set_mapped(lineup, pid).unwrap_or_else(|cause| {
            instead(lineup, cause);
            has_failed = true;
            true
        })
    });
    stepped.unwrap_or_else(|error| instead(lineup, Untraceable::Ptrace(error)));
    let following = following.filter(|_| !has_failed)?;
    missing
        .into_iter()
        .for_each(|id| lineup.skip(id, "the program started without loading its library".to_owned()));
    Some(following)
}

/// The start of the mapping in which the stopped process `pid` stands. While it loads libraries, that is the loader's.
fn mapping_at_instruction(host: &Host, pid: Pid) -> Option<Address> {
    let process = host.process(pid);
    let [_, instruction] = process.blocked_at(pid.main_thread()).ok()??;
    process
        .maps()
        .ok()?
        .into_iter()
        .find(|entry| (entry.start..entry.end).contains(&instruction))
        .map(|entry| entry.start)
}

/// Returns when the trace ended.
pub(super) fn trace(run: &mut Run, Following { mut breakpoints, since }: Following) -> Timestamp {
    run.log.begin(run.lineup.listed(), since);
    let deadline = run.deadline();
    loop {
        let (is_stopped, time) = ((run.is_stopped)(), now().min(deadline));
        breakpoints.read(time, |hit| {
            run.log.state.hits += 1;
            run.log.add(&run.lineup, hit, |_| true);
        });
        (run.log.watches.execs, run.log.state.stopped) = (breakpoints.execs(), run.log.overflow());
        if is_stopped || time == deadline || run.log.state.stopped.is_some() {
            run.log.state.lost = breakpoints.losses();
            run.log.state.hits += run.log.state.lost;
            return time;
        }
        run.log.flush_or_sleep(TICK);
    }
}
