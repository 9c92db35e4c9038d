//! The thread that traces, and what it has to say at its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use stallscope_host::Host;
use stallscope_recording::{Exit, Note, TraceSetup};
use stallscope_session::DeferredSuspension;
use stallscope_types::{Pid, ProbeMethod, Timestamp};

use super::log::Log;
use super::probe_set::ProbeSet;
use crate::worker::Worker;

/// Probes cost the target until this thread gets a CPU and takes them away.
const NICENESS: i32 = -15;

/// What each way of tracing works with.
pub(super) struct Run {
    pub(super) host: Host,
    pub(super) probe_set: ProbeSet,
    pub(super) log: Log,
    /// `None` for as long as a command runs.
    pub(super) window: Option<Duration>,
    pub(super) is_stopped: Box<dyn Fn() -> bool + Send>,
}

impl Run {
    /// When the window is over, once the log has begun.
    pub(super) fn deadline(&self) -> Timestamp {
        self.window.map_or(Timestamp::MAX, |window| {
            Timestamp(self.log.since.0.saturating_add(window.as_nanos() as u64))
        })
    }
}

/// The processes that the user named.
pub(super) enum TracedProcesses {
    Attached(Vec<Pid>),
    /// A command is expected to exit.
    Launched(Pid),
}

/// How a trace went.
pub(super) struct Outcome {
    /// Its last state.
    pub(super) state: TraceSetup,
    /// How long it lasted.
    pub(super) length: Duration,
    /// That the target died meanwhile, as sentences.
    pub(super) death: Option<String>,
    /// How often a traced process started another program, and so lost its breakpoints.
    pub(super) execs: u64,
}

/// Runs `trace` on a thread of its own. That returns when it ended, and by then has removed its traps.
///
/// It also ends at a request for the `suspension`, which comes once the thread has ended.
pub(super) fn spawn(
    mut run: Run,
    subjects: TracedProcesses,
    suspension: Option<DeferredSuspension>,
    trace: impl FnOnce(&mut Run) -> io::Result<Timestamp> + Send + 'static,
) -> io::Result<Worker<io::Result<Outcome>>> {
    let living = match &subjects {
        TracedProcesses::Attached(roots) => {
            roots.iter().copied().filter(|pid| run.host.process(*pid).is_alive()).collect()
        }
        TracedProcesses::Launched(pid) => vec![*pid],
    };
    let suspension = Arc::new(suspension);
    let is_suspending = move || suspension.as_ref().as_ref().is_some_and(DeferredSuspension::is_requested);
    Worker::spawn("trace", move |stop| {
        // On Linux this affects the calling thread alone, and those that it starts.
        let _ = rustix::process::setpriority_process(None, NICENESS);
        let (stop, is_suspended) = (Arc::clone(stop), is_suspending.clone());
        run.is_stopped = Box::new(move || stop.is_requested() || is_suspended());
        let end = trace(&mut run)?;
        let death =
            living.iter().find_map(|pid| death(&run, *pid, matches!(subjects, TracedProcesses::Launched(_))));
        let Run { probe_set, mut log, .. } = run;
        if death.is_some() {
            log.state.stopped = Some("the target ended".to_owned());
        } else if is_suspending() {
            log.state.stopped = Some("the recorder was suspended".to_owned());
        }
        let (length, execs) = (end.since(log.since), log.watches.execs);
        let state = log.finish(&probe_set, end, death.clone().map(Note::Death).as_ref());
        Ok(Outcome { state, length, death, execs })
    })
}

/// What to say if the process `pid` has ended. How it did is known only until its parent collects it.
fn death(run: &Run, pid: Pid, is_launched: bool) -> Option<String> {
    let process = Some(run.host.process(pid)).filter(|process| !process.is_alive())?;
    let exit = process.wait_status().map(Exit::from_wait_status);
    let is_killed = matches!(exit, Some(Exit::Signal(_)));
    let how = exit.and_then(Exit::failure).unwrap_or_else(|| "ended".to_owned());
    let may_be_our_fault = run.log.state.method != ProbeMethod::Breakpoint && exit != Some(Exit::Status(0));
    let blame = if may_be_our_fault { " Probes had changed its code, and may be the cause." } else { "" };
    (is_killed || !is_launched).then(|| format!("The target (pid {pid}) {how} during the trace.{blame}"))
}
