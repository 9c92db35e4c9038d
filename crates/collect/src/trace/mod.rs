//! The pass that traces function calls.
//!
//! ```text
//!                     hardware breakpoints            probes, which change the target's code
//! hot functions       turns, within a budget          probing, after a census
//! named functions     following, in every thread      probing
//! ```
//!
//! Probes are used only if the user asks for them, or names functions that breakpoints cannot cover. Nothing
//! limits what named functions cost.

mod budget;
mod census;
mod following;
mod goroutines;
mod governor;
mod hot;
mod image;
mod lineup;
mod log;
mod named;
mod namesakes;
mod probing;
mod running;
mod turns;

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use stallscope_binaries::find::Finder;
use stallscope_host::Host;
use stallscope_perf::live::breakpoint::{BreakpointError, DebugRegisters};
use stallscope_perf::live::probe::{ProbeError, Prober};
use stallscope_perf::live::{Capabilities, spawn_held};
use stallscope_recording::{Recording, Writer};
use stallscope_types::{Pid, ProbeMethod};

pub use named::NameError;
pub use running::{Outcome, Trace};

use following::Following;
use governor::Limits;
use lineup::{Attached, Lineup};
use log::Log;
use running::{Run, TracedProcesses};

/// How long to trace a running process, unless the user chooses.
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(1);
/// Each process needs probes of its own.
const MOST_PROCESSES: usize = 16;
const TOO_OFTEN: &str = "it is called too often to trace within the budget";

/// Where to look for functions by their names.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// In these processes and their descendants.
    Processes(&'a [Pid]),
    /// In a program that is about to be launched, and the libraries that it links to.
    Program(&'a Path),
}

/// Why functions cannot be traced, as a clause.
#[derive(Debug, thiserror::Error)]
pub enum Untraceable {
    /// The machine has no breakpoints to offer.
    #[error(transparent)]
    Breakpoints(#[from] BreakpointError),
    /// The functions have too many entries and ways out.
    #[error("the named functions need {needed} hardware breakpoints, and a thread has {count}")]
    TooMany {
        /// How many they need.
        needed: usize,
        /// How many there are.
        count: usize,
    },
    /// No attempt to reach every thread succeeded.
    #[error("the target starts threads too fast for each to be given breakpoints")]
    Threads,
    /// The command cannot be stopped after its exec.
    #[error("a command gets its breakpoints under ptrace, which is refused here: {0}")]
    Ptrace(io::Error),
    /// Its mappings cannot be read.
    #[error("/proc does not show where the command's code is")]
    Unseen,
    /// That would change how the command runs.
    #[error("a set-id command would lose its privileges while it is given breakpoints")]
    SetId,
    /// Probes were asked for.
    #[error(transparent)]
    Probes(#[from] ProbeError),
    /// Both ways are barred.
    #[error("{0}, and {1}")]
    Neither(Box<Self>, ProbeError),
    /// The names are at fault.
    #[error(transparent)]
    Names(#[from] NameError),
}

impl From<io::Error> for Untraceable {
    fn from(error: io::Error) -> Self {
        let is_taken = Errno::from_io_error(&error) == Some(Errno::NOSPC);
        Self::Breakpoints(if is_taken { BreakpointError::Taken } else { error.into() })
    }
}

/// What hears the hits, with those traps that are in place already.
enum Mechanism {
    Breakpoints(DebugRegisters, Option<Box<Following>>),
    Probes(Box<Prober>, Option<Attached>),
}

/// A trace that is being prepared.
pub struct Tracer {
    finder: Arc<Finder>,
    mechanism: Mechanism,
    lineup: Lineup,
    /// The method that the user chose.
    wanted: Option<ProbeMethod>,
    subjects: TracedProcesses,
    /// Why a launched command could not be given its traps.
    failure: Option<Untraceable>,
    /// Why probes are used though the user did not ask for them.
    pub fallback: Option<String>,
}

fn registers(host: &Host) -> Result<DebugRegisters, Untraceable> {
    let cpu = host.online_cpus().map_err(io::Error::other)?.first().copied().unwrap_or_default();
    Ok(DebugRegisters::probe(Capabilities::probe(cpu)?)?)
}

fn prober(host: &Host, method: Option<ProbeMethod>) -> Result<Box<Prober>, ProbeError> {
    if !host.permissions().privileged {
        return Err(ProbeError::Forbidden);
    }
    Prober::new(host, &host.online_cpus().map_err(io::Error::other)?, method).map(Box::new)
}

/// Probes for `lineup` in place of the breakpoints that failed for `cause`, unless the user chose those.
fn fall_back(
    host: &Host,
    lineup: &mut Lineup,
    wanted: Option<ProbeMethod>,
    cause: Untraceable,
) -> Result<(Box<Prober>, String), Untraceable> {
    if wanted.is_some() {
        return Err(cause);
    }
    match prober(host, None) {
        Ok(prober) => named::fit_to_probes(lineup, prober.method())
            .map(|()| (prober, cause.to_string()))
            .map_err(Into::into),
        Err(error) => Err(Untraceable::Neither(Box::new(cause), error)),
    }
}

/// `roots` and their descendants, without ourselves.
fn family(host: &Host, roots: &[Pid]) -> Vec<Pid> {
    let mut family = host.with_descendants(roots).unwrap_or_else(|_| roots.to_vec());
    family.retain(|pid| pid.0 != std::process::id());
    family
}

/// The best way to set probes here, and what a hit costs.
pub(crate) fn try_probes(host: &Host) -> Result<(ProbeMethod, Duration), ProbeError> {
    prober(host, None).map(|prober| (prober.method(), prober.hit_cost()))
}

impl Tracer {
    fn new(
        finder: Arc<Finder>,
        mechanism: Mechanism,
        lineup: Lineup,
        wanted: Option<ProbeMethod>,
        roots: &[Pid],
    ) -> Self {
        let subjects = TracedProcesses::Attached(roots.to_vec());
        Self { finder, mechanism, lineup, wanted, subjects, failure: None, fallback: None }
    }

    /// For the hot functions of `roots`, which are [chosen](Self::choose_hot) later. It never falls back to probes.
    pub fn for_hot(
        finder: Arc<Finder>,
        wanted: Option<ProbeMethod>,
        roots: &[Pid],
    ) -> Result<Self, Untraceable> {
        let mechanism = match wanted {
            None | Some(ProbeMethod::Breakpoint) => Mechanism::Breakpoints(registers(finder.host())?, None),
            Some(_) => Mechanism::Probes(prober(finder.host(), wanted)?, None),
        };
        Ok(Self::new(finder, mechanism, Lineup::default(), wanted, roots))
    }

    /// For the functions that match `patterns`.
    pub fn for_named(
        finder: Arc<Finder>,
        wanted: Option<ProbeMethod>,
        patterns: &[String],
        subject: Subject<'_>,
    ) -> Result<Self, Untraceable> {
        let (host, mut lineup, mut fallback) =
            (finder.host(), named::choose(&finder, patterns, subject)?, None);
        let roots = if let Subject::Processes(roots) = subject { roots } else { &[] };
        let breakpoints = || {
            let registers = registers(host)?;
            lineup.check_fit(registers)?;
            let loses_privileges =
                roots.is_empty() && host.permissions().uid != 0 && lineup.images[0].is_set_id();
            if loses_privileges { Err(Untraceable::SetId) } else { Ok(registers) }
        };
        let mechanism = match wanted.filter(|method| *method != ProbeMethod::Breakpoint) {
            Some(_) => {
                let prober = prober(host, wanted)?;
                named::fit_to_probes(&mut lineup, prober.method())?;
                Mechanism::Probes(prober, None)
            }
            None => match breakpoints() {
                Ok(registers) => Mechanism::Breakpoints(registers, None),
                Err(cause) => {
                    let (prober, cause) = fall_back(host, &mut lineup, wanted, cause)?;
                    fallback = Some(cause);
                    Mechanism::Probes(prober, None)
                }
            },
        };
        Ok(Self { fallback, ..Self::new(finder, mechanism, lineup, wanted, roots) })
    }

    /// How it hears of calls.
    pub fn method(&self) -> ProbeMethod {
        match &self.mechanism {
            Mechanism::Breakpoints(..) => ProbeMethod::Breakpoint,
            Mechanism::Probes(prober, _) => prober.method(),
        }
    }

    /// What a hit costs a thread, at its dearest.
    pub fn hit_cost(&self) -> Duration {
        match &self.mechanism {
            Mechanism::Breakpoints(registers, _) => registers.hit_cost,
            Mechanism::Probes(prober, _) => prober.hit_cost(),
        }
    }

    /// Whether the kernel itself limits what the trace costs the target.
    pub fn is_capped(&self) -> bool {
        self.method() == ProbeMethod::Breakpoint && !self.lineup.is_named
    }

    /// The named functions and the processes that are left out, each with the reason.
    pub fn omissions(&self) -> Vec<String> {
        self.lineup.omissions()
    }

    /// Chooses the hot functions of `recording`, and their main callers.
    pub fn choose_hot(&mut self, recording: &Recording) {
        self.lineup = hot::choose(&self.finder, recording, Limits::of(self.method()).candidates);
        if self.method() != ProbeMethod::Breakpoint {
            self.lineup.skip_unprobeable();
        }
    }

    /// Whether any function has been chosen, even one that cannot be traced.
    pub fn has_functions(&self) -> bool {
        !self.lineup.functions.values().is_empty()
    }

    /// Names the launched command whose hot functions are traced.
    pub fn adopt(&mut self, command: Pid) {
        self.subjects = TracedProcesses::Launched(command);
    }

    /// Has `spawn` start `command`, with the traps in place before any of the functions runs.
    pub fn launch(
        &mut self,
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> io::Result<Child> {
        spawn_held(command, spawn, |held| {
            let (host, pid, wanted) = (self.finder.host(), held.pid, self.wanted);
            self.subjects = TracedProcesses::Launched(pid);
            let attach = |lineup: &mut Lineup, prober: &mut Prober| {
                lineup.images.iter_mut().for_each(|image| image.users = vec![pid]);
                Some(lineup.attach(host, prober))
            };
            let mut probes = None;
            match &mut self.mechanism {
                Mechanism::Probes(prober, attached) => *attached = attach(&mut self.lineup, prober),
                Mechanism::Breakpoints(registers, following) => {
                    *following =
                        following::launch(host, *registers, &mut self.lineup, held, |lineup, cause| {
                            let fallen_back = fall_back(host, lineup, wanted, cause);
                            probes = Some(
                                fallen_back
                                    .map(|(mut prober, cause)| (attach(lineup, &mut prober), prober, cause)),
                            );
                        })
                        .map(Box::new)
                }
            }
            match probes {
                Some(Ok((attached, prober, cause))) => {
                    (self.mechanism, self.fallback) = (Mechanism::Probes(prober, attached), Some(cause))
                }
                Some(Err(failure)) => self.failure = Some(failure),
                None => {}
            }
        })
    }

    /// Sets the breakpoints of named functions in running processes, which settles the [method](Self::method).
    pub fn arm(&mut self) -> Result<(), Untraceable> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (host, TracedProcesses::Attached(roots)) = (self.finder.host(), &self.subjects) else {
            return Ok(());
        };
        let Mechanism::Breakpoints(registers, following) = &mut self.mechanism else { return Ok(()) };
        match self.lineup.is_named.then(|| following::attach(host, *registers, &mut self.lineup, roots)) {
            Some(Ok(attached)) => *following = Some(Box::new(attached)),
            Some(Err(cause)) => {
                let (prober, cause) = fall_back(host, &mut self.lineup, self.wanted, cause)?;
                (self.mechanism, self.fallback) = (Mechanism::Probes(prober, None), Some(cause));
            }
            None => {}
        }
        Ok(())
    }

    /// Traces into `writer` for `window`, or until it is stopped. `target` says in words what is traced.
    ///
    /// The trace also ends once `is_suspending`, which is dropped when its last trap is gone.
    pub fn start(
        self,
        writer: Writer<File>,
        target: String,
        window: Option<Duration>,
        is_suspending: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<Trace> {
        let (host, cost) = (self.finder.host().clone(), (self.method(), self.hit_cost()));
        let log = Log::new(host.clone(), writer, target, &self.lineup, cost);
        let run = Run { host, lineup: self.lineup, log, window, is_stopped: Box::new(|| false) };
        Trace::start(run, self.subjects, is_suspending, |run| match self.mechanism {
            Mechanism::Breakpoints(_, Some(following)) => following::trace(run, *following),
            Mechanism::Breakpoints(registers, None) => turns::trace(run, registers),
            Mechanism::Probes(prober, attached) => probing::trace(run, *prober, attached),
        })
    }
}
