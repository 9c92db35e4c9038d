//! The thread that traces, and what it has to say at its end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use stallscope_host::Host;
use stallscope_recording::{Exit, Note, TraceSetup};
use stallscope_types::{Pid, ProbeMethod, Timestamp};

use super::lineup::Lineup;
use super::log::Log;
use crate::sampling::SamplingError;

/// Probes cost the target until this thread gets a CPU and takes them away.
const NICENESS: i32 = -15;

/// What each way of tracing works with.
pub(super) struct Run {
    pub(super) host: Host,
    pub(super) lineup: Lineup,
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
pub struct Outcome {
    /// Its last state.
    pub state: TraceSetup,
    /// How long it lasted.
    pub length: Duration,
    /// That the target died meanwhile, as sentences.
    pub death: Option<String>,
    /// How often a traced process started another program, and so lost its breakpoints.
    pub execs: u64,
}

/// A trace that is under way.
pub struct Trace {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<io::Result<Outcome>>,
}

impl Trace {
    /// Runs `trace`, which returns when it ended, and by then has removed its traps.
    pub(super) fn start(
        mut run: Run,
        subjects: TracedProcesses,
        is_suspending: impl Fn() -> bool + Send + Sync + 'static,
        trace: impl FnOnce(&mut Run) -> io::Result<Timestamp> + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, is_suspending) = (Arc::<AtomicBool>::default(), Arc::new(is_suspending));
        let (is_asked, suspension) = (Arc::clone(&stop), Arc::clone(&is_suspending));
        run.is_stopped = Box::new(move || is_asked.load(Relaxed) || suspension());
        let living = match &subjects {
            TracedProcesses::Attached(roots) => {
                roots.iter().copied().filter(|pid| run.host.process(*pid).is_alive()).collect()
            }
            TracedProcesses::Launched(pid) => vec![*pid],
        };
        let thread = thread::Builder::new().name("trace".into()).spawn(move || {
            // On Linux this affects the calling thread alone, and those that it starts.
            let _ = rustix::process::setpriority_process(None, NICENESS);
            let end = trace(&mut run)?;
            let death = living
                .iter()
                .find_map(|pid| death(&run, *pid, matches!(subjects, TracedProcesses::Launched(_))));
            let Run { lineup, mut log, .. } = run;
            if death.is_some() {
                log.state.stopped = Some("the target ended".to_owned());
            } else if is_suspending() {
                log.state.stopped = Some("the recorder was suspended".to_owned());
            }
            let (length, execs) = (end.since(log.since), log.watches.execs);
            let state = log.finish(&lineup, end, death.clone().map(Note::Death).as_ref())?;
            Ok(Outcome { state, length, death, execs })
        })?;
        Ok(Self { stop, thread })
    }

    /// Whether it has ended by itself, and its traps are gone.
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Ends it, and waits until its traps are gone.
    pub fn close(self) -> Result<Outcome, SamplingError> {
        self.stop.store(true, Relaxed);
        self.thread
            .join()
            .map_err(|_| io::Error::other("the thread that traces failed"))?
            .map_err(SamplingError::Write)
    }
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
