//! Choosing between breakpoints and probes, and putting them in place.

use std::io;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use stallscope_binaries::find::Finder;
use stallscope_bpf::probe::{ProbeError, Prober};
use stallscope_host::Host;
use stallscope_perf::live::breakpoint::DebugRegisters;
use stallscope_perf::live::{Capabilities, spawn_paused};
use stallscope_recording::{Recording, Writer};
use stallscope_session::DeferredSuspension;
use stallscope_types::{Pid, ProbeMethod};

use super::error::Untraceable;
use super::governor::Limits;
use super::inherited::{self, InheritedBreakpoints};
use super::log::Log;
use super::named::{self, SearchScope};
use super::probe_set::{Attached, ProbeSet};
use super::running::{self, Outcome, Run, TracedProcesses};
use super::{hot, probing, turns};
use crate::worker::Worker;

/// What hears the hits, with those traps that are in place already.
enum Mechanism {
    Breakpoints(DebugRegisters, Option<Box<InheritedBreakpoints>>),
    Probes(Box<Prober>, Option<Attached>),
}

/// A trace that is being prepared.
pub(crate) struct Tracer {
    finder: Arc<Finder>,
    mechanism: Mechanism,
    probe_set: ProbeSet,
    /// The method that the user chose.
    wanted: Option<ProbeMethod>,
    subjects: TracedProcesses,
    /// Why a launched command could not be given its traps.
    failure: Option<Untraceable>,
    /// Why probes are used though the user did not ask for them.
    pub(super) fallback: Option<String>,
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

/// Probes for `probe_set` in place of the breakpoints that failed for `cause`, unless the user chose those.
fn fall_back(
    host: &Host,
    probe_set: &mut ProbeSet,
    wanted: Option<ProbeMethod>,
    cause: Untraceable,
) -> Result<(Box<Prober>, String), Untraceable> {
    if wanted.is_some() {
        return Err(cause);
    }
    match prober(host, None) {
        Ok(prober) => named::fit_to_probes(probe_set, prober.method())
            .map(|()| (prober, cause.to_string()))
            .map_err(Into::into),
        Err(error) => Err(Untraceable::Neither(Box::new(cause), error)),
    }
}

/// The best way to set probes here, and what a hit costs.
pub(crate) fn try_probes(host: &Host) -> Result<(ProbeMethod, Duration), ProbeError> {
    prober(host, None).map(|prober| (prober.method(), prober.hit_cost()))
}

impl Tracer {
    fn new(
        finder: Arc<Finder>,
        mechanism: Mechanism,
        probe_set: ProbeSet,
        wanted: Option<ProbeMethod>,
        roots: &[Pid],
    ) -> Self {
        let subjects = TracedProcesses::Attached(roots.to_vec());
        Self { finder, mechanism, probe_set, wanted, subjects, failure: None, fallback: None }
    }

    /// For the hot functions of `roots`, which are [chosen](Self::choose_hot) later. It never falls back to probes.
    pub(crate) fn for_hot(
        finder: Arc<Finder>,
        wanted: Option<ProbeMethod>,
        roots: &[Pid],
    ) -> Result<Self, Untraceable> {
        let mechanism = match wanted {
            None | Some(ProbeMethod::Breakpoint) => Mechanism::Breakpoints(registers(finder.host())?, None),
            Some(_) => Mechanism::Probes(prober(finder.host(), wanted)?, None),
        };
        Ok(Self::new(finder, mechanism, ProbeSet::default(), wanted, roots))
    }

    /// For the functions that match `patterns`.
    pub(super) fn for_named(
        finder: Arc<Finder>,
        wanted: Option<ProbeMethod>,
        patterns: &[String],
        subject: SearchScope<'_>,
    ) -> Result<Self, Untraceable> {
        let (host, mut probe_set, mut fallback) =
            (finder.host(), named::choose(&finder, patterns, subject)?, None);
        let roots = if let SearchScope::Processes(roots) = subject { roots } else { &[] };
        let breakpoints = || {
            let registers = registers(host)?;
            probe_set.check_fit(registers)?;
            let loses_privileges =
                roots.is_empty() && host.permissions().uid != 0 && probe_set.images[0].is_set_id();
            if loses_privileges { Err(Untraceable::SetId) } else { Ok(registers) }
        };
        let mechanism = match wanted.filter(|method| *method != ProbeMethod::Breakpoint) {
            Some(_) => {
                let prober = prober(host, wanted)?;
                named::fit_to_probes(&mut probe_set, prober.method())?;
                Mechanism::Probes(prober, None)
            }
            None => match breakpoints() {
                Ok(registers) => Mechanism::Breakpoints(registers, None),
                Err(cause) => {
                    let (prober, cause) = fall_back(host, &mut probe_set, wanted, cause)?;
                    fallback = Some(cause);
                    Mechanism::Probes(prober, None)
                }
            },
        };
        Ok(Self { fallback, ..Self::new(finder, mechanism, probe_set, wanted, roots) })
    }

    /// How it hears of calls.
    pub(super) fn method(&self) -> ProbeMethod {
        match &self.mechanism {
            Mechanism::Breakpoints(..) => ProbeMethod::Breakpoint,
            Mechanism::Probes(prober, _) => prober.method(),
        }
    }

    /// What a hit costs a thread, at its most expensive.
    pub(crate) fn hit_cost(&self) -> Duration {
        match &self.mechanism {
            Mechanism::Breakpoints(registers, _) => registers.hit_cost,
            Mechanism::Probes(prober, _) => prober.hit_cost(),
        }
    }

    /// Whether the kernel itself limits what the trace costs the target.
    pub(super) fn is_capped(&self) -> bool {
        self.method() == ProbeMethod::Breakpoint && !self.probe_set.is_named
    }

    /// The named functions and the processes that are left out, each with the reason.
    pub(super) fn omissions(&self) -> Vec<String> {
        self.probe_set.omissions()
    }

    /// Chooses the hot functions of `recording`, and their main callers.
    pub(super) fn choose_hot(&mut self, recording: &Recording) {
        self.probe_set = hot::choose(&self.finder, recording, Limits::of(self.method()).candidates);
        if self.method() != ProbeMethod::Breakpoint {
            self.probe_set.skip_unprobeable();
        }
    }

    /// Whether any function has been chosen, even one that cannot be traced.
    pub(super) fn has_functions(&self) -> bool {
        !self.probe_set.functions.values().is_empty()
    }

    /// Names the launched command whose hot functions are traced.
    pub(super) fn adopt(&mut self, command: Pid) {
        self.subjects = TracedProcesses::Launched(command);
    }

    /// Has `spawn` start `command`, with the traps in place before any of the functions runs.
    pub(super) fn launch(
        &mut self,
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> io::Result<Child> {
        spawn_paused(command, spawn, |held| {
            let (host, pid, wanted) = (self.finder.host(), held.pid, self.wanted);
            self.subjects = TracedProcesses::Launched(pid);
            let attach = |probe_set: &mut ProbeSet, prober: &mut Prober| {
                probe_set.images.iter_mut().for_each(|image| image.users = vec![pid]);
                Some(probe_set.attach(host, prober))
            };
            let mut probes = None;
            match &mut self.mechanism {
                Mechanism::Probes(prober, attached) => *attached = attach(&mut self.probe_set, prober),
                Mechanism::Breakpoints(registers, inherited) => {
                    *inherited =
                        inherited::launch(host, *registers, &mut self.probe_set, held, |probe_set, cause| {
                            let fallen_back = fall_back(host, probe_set, wanted, cause);
                            probes =
                                Some(fallen_back.map(|(mut prober, cause)| {
                                    (attach(probe_set, &mut prober), prober, cause)
                                }));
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
    pub(super) fn arm(&mut self) -> Result<(), Untraceable> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (host, TracedProcesses::Attached(roots)) = (self.finder.host(), &self.subjects) else {
            return Ok(());
        };
        let Mechanism::Breakpoints(registers, inherited) = &mut self.mechanism else { return Ok(()) };
        match self.probe_set.is_named.then(|| inherited::attach(host, *registers, &mut self.probe_set, roots))
        {
            Some(Ok(attached)) => *inherited = Some(Box::new(attached)),
            Some(Err(cause)) => {
                let (prober, cause) = fall_back(host, &mut self.probe_set, self.wanted, cause)?;
                (self.mechanism, self.fallback) = (Mechanism::Probes(prober, None), Some(cause));
            }
            None => {}
        }
        Ok(())
    }

    /// Traces into `writer` for `window`, or until it is stopped or there is a request for the `suspension`.
    pub(super) fn start(
        self,
        writer: Writer,
        window: Option<Duration>,
        is_continuous: bool,
        suspension: Option<DeferredSuspension>,
    ) -> io::Result<Worker<io::Result<Outcome>>> {
        let (host, cost) = (self.finder.host().clone(), (self.method(), self.hit_cost()));
        let mut log = Log::new(host.clone(), writer, &self.probe_set, cost);
        log.is_continuous = is_continuous;
        let run = Run { host, probe_set: self.probe_set, log, window, is_stopped: Box::new(|| false) };
        running::spawn(run, self.subjects, suspension, |run| match self.mechanism {
            Mechanism::Breakpoints(_, Some(inherited)) => Ok(inherited::trace(run, *inherited)),
            Mechanism::Breakpoints(registers, None) => turns::trace(run, registers),
            Mechanism::Probes(prober, attached) => probing::trace(run, *prober, attached),
        })
    }
}
