//! Tracing named functions with breakpoints that every thread has throughout, and hands down to new ones.

use std::io;
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_perf::live::breakpoint::{DebugRegisters, Inheritance, Inherited};
use stallscope_perf::live::{PausedChild, now};
use stallscope_session::raise_descriptor_limit;
use stallscope_types::{Address, Pid, Timestamp};

use super::error::Untraceable;
use super::probe_set::ProbeSet;
use super::running::Run;

const TICK: Duration = Duration::from_millis(2);
/// An attempt fails if a thread is born in the microseconds in which its parent is given the breakpoints.
const ATTEMPTS: usize = 10;
/// Loading hundreds of libraries takes fewer stops. In musl nothing else shows the end, since the loader is libc.
const MAX_STOPS: usize = 10_000;

/// Breakpoints that are in place.
pub(super) struct InheritedBreakpoints {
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
    probe_set: &mut ProbeSet,
    roots: &[Pid],
) -> Result<InheritedBreakpoints, Untraceable> {
    for _ in 0..ATTEMPTS {
        let mut breakpoints = rings(host, registers)?;
        if cover(host, &mut breakpoints, registers, probe_set, roots)? {
            return Ok(InheritedBreakpoints { breakpoints, since: now() });
        }
    }
    Err(Untraceable::Threads)
}

/// Returns whether each thread has each breakpoint once.
fn cover(
    host: &Host,
    breakpoints: &mut Inherited,
    registers: DebugRegisters,
    probe_set: &mut ProbeSet,
    roots: &[Pid],
) -> Result<bool, Untraceable> {
    let mut seen = FxHashSet::default();
    for pass in 0..ATTEMPTS {
        let family = super::family(host, roots);
        probe_set.find_in(host, &family);
        probe_set.check_fit(registers)?;
        // All are listed before any is given a breakpoint, so that none of the first pass has inherited one.
        let threads = family.into_iter().map(|pid| (pid, host.process(pid).threads().unwrap_or_default()));
        let mut is_settled = true;
        for (pid, threads) in threads.collect::<Vec<_>>() {
            let wanted = probe_set.breakpoints(&probe_set.active(), pid, |_| true);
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
    probe_set: &mut ProbeSet,
    held: &mut PausedChild,
    mut instead: impl FnMut(&mut ProbeSet, Untraceable),
) -> Option<InheritedBreakpoints> {
    if !host.proc_matches_our_pids() {
        instead(probe_set, Untraceable::Unseen);
        return None;
    }
    let mut inherited = None::<InheritedBreakpoints>;
    let (mut missing, mut loader, mut stops) = (probe_set.active(), None, 0);
    let mut set_mapped = |probe_set: &mut ProbeSet, pid: Pid| -> Result<bool, Untraceable> {
        let InheritedBreakpoints { breakpoints, .. } = match &mut inherited {
            Some(inherited) => inherited,
            none => {
                let mut breakpoints = rings(host, registers)?;
                breakpoints.follow_tasks(pid.main_thread())?;
                none.insert(InheritedBreakpoints { breakpoints, since: now() })
            }
        };
        probe_set.find_in(host, &[pid]);
        let mapped: Vec<_> =
            missing.extract_if(.., |id| !probe_set.breakpoints(&[*id], pid, |_| true).is_empty()).collect();
        breakpoints.add(pid.main_thread(), &probe_set.breakpoints(&mapped, pid, |_| true))?;
        if missing.is_empty() {
            return Ok(true);
        }
        let mapping = mapping_at_instruction(host, pid).ok_or(Untraceable::Unseen)?;
        stops += 1;
        Ok(*loader.get_or_insert(mapping) != mapping || stops == MAX_STOPS)
    };
    let mut has_failed = false;
    let stepped = held.step_until(|pid| {
        set_mapped(probe_set, pid).unwrap_or_else(|cause| {
            instead(probe_set, cause);
            has_failed = true;
            true
        })
    });
    stepped.unwrap_or_else(|error| instead(probe_set, Untraceable::Ptrace(error)));
    let inherited = inherited.filter(|_| !has_failed)?;
    missing
        .into_iter()
        .for_each(|id| probe_set.skip(id, "the program started without loading its library".to_owned()));
    Some(inherited)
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
pub(super) fn trace(
    run: &mut Run,
    InheritedBreakpoints { mut breakpoints, since }: InheritedBreakpoints,
) -> Timestamp {
    run.log.begin(run.probe_set.listed(), since);
    let deadline = run.deadline();
    loop {
        let (is_stopped, time) = ((run.is_stopped)(), now().min(deadline));
        breakpoints.read(time, |hit| {
            run.log.state.hits += 1;
            run.log.add(&run.probe_set, hit, |_| true);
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
