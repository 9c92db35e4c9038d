//! The part of `record` that traces functions: its flags, when it happens, and what is said about it.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use stallscope_binaries::find::Finder;
use stallscope_collect::sampling::Target;
use stallscope_collect::trace::{DEFAULT_WINDOW, Outcome, Subject, Trace, Tracer, Untraceable};
use stallscope_present::text::brief;
use stallscope_recording::{Note, Writer};
use stallscope_types::{Pid, ProbeMethod};

use super::passes::Passes;
use super::watch::Ending;
use crate::args::{UsageError, values};
use crate::interrupts::DeferredSuspension;
use crate::terminal;

/// A trace that may have cost more of its time than this is worth a warning.
const NOTABLE_COST: f64 = 0.1;

#[derive(clap::Args)]
pub(super) struct TraceArgs {
    /// How long to trace function calls, after sampling; 0 turns that off [default: 1 with -p, else 0]
    #[arg(short, long, value_name = "SEC", value_parser = values::seconds)]
    trace: Option<Duration>,
    /// Trace this function, whatever that costs, in place of the hot ones; in a COMMAND, from its start (repeatable; `*` matches anything)
    #[arg(long = "function", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) functions: Vec<String>,
    /// How calls are heard of [default: breakpoint, and probes only for named functions that do not fit]
    #[arg(long, value_name = "METHOD", value_enum)]
    trace_method: Option<Method>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// Hardware breakpoints, which change nothing in the target and need no root
    Breakpoint,
    /// Probes in the target's code, all on one BPF link; from Linux 6.6
    #[value(name = "uprobe_multi", alias = "multi")]
    Multi,
    /// Probes in the target's code, with a perf event for each
    #[value(name = "perf_uprobe", alias = "perf")]
    Perf,
}

/// A trace that is to come.
pub(super) struct Tracing {
    pub(super) tracer: Tracer,
    /// `None` for as long as a command runs.
    window: Option<Duration>,
    pub(super) is_named: bool,
    /// Whether it runs beside the sampling, from the start of a command.
    pub(super) is_from_start: bool,
    /// Whether a flag asked for it, so that the user is told if nothing comes of it.
    is_asked: bool,
    /// From the launch of a command that has traps.
    suspension: Option<DeferredSuspension>,
}

impl Tracing {
    pub(super) fn time_after_sampling(&self) -> Duration {
        self.window.filter(|_| !self.is_from_start).unwrap_or_default()
    }

    /// Has `spawn` start the command, with its traps if it is traced from its start.
    pub(super) fn launch(
        &mut self,
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> io::Result<Child> {
        if !self.is_from_start {
            return spawn(command);
        }
        self.suspension = Some(DeferredSuspension::begin()?);
        self.tracer.launch(command, spawn)
    }
}

fn untraced(cause: &impl Display) -> String {
    format!("Functions are not traced, because {cause}.")
}

impl TraceArgs {
    pub(super) fn check(&self, target: &Target) -> Result<(), UsageError> {
        match target {
            _ if self.functions.is_empty() => Ok(()),
            _ if self.trace == Some(Duration::ZERO) => {
                Err(UsageError("-t 0 turns tracing off, and --function asks for it; leave one out"))
            }
            Target::Everything | Target::Cgroup(_) => {
                Err(UsageError("--function needs to know the program; use it with -p PID or -- COMMAND"))
            }
            _ => Ok(()),
        }
    }

    /// Gets ready to trace, if that is wanted and possible. Functions that were named are looked up now,
    /// so that a mistake costs no time. `notes` is told why there will be no trace.
    pub(super) fn prepare(
        &self,
        finder: &Arc<Finder>,
        target: &Target,
        (roots, program): (&[Pid], Option<&Path>),
        is_default: bool,
        notes: &mut Vec<Note>,
    ) -> anyhow::Result<Option<Tracing>> {
        let is_named = !self.functions.is_empty();
        let (is_asked, is_from_start) =
            (is_named || self.trace.is_some(), is_named && *target == Target::Launched);
        if self.trace == Some(Duration::ZERO) || !(is_asked || (is_default && !roots.is_empty())) {
            return Ok(None);
        }
        let method = self.trace_method.map(|method| match method {
            Method::Breakpoint => ProbeMethod::Breakpoint,
            Method::Multi => ProbeMethod::Multi,
            Method::Perf => ProbeMethod::Perf,
        });
        let subject = program.filter(|_| is_from_start).map_or(Subject::Processes(roots), Subject::Program);
        let tracer = match is_named {
            true => Tracer::for_named(Arc::clone(finder), method, &self.functions, subject),
            false => Tracer::for_hot(Arc::clone(finder), method, roots),
        };
        let tracer = match tracer {
            Ok(tracer) => tracer,
            Err(Untraceable::Names(error)) => return Err(error.into()),
            Err(error @ Untraceable::TooMany { .. }) => {
                bail!("{error}; name fewer, or leave --trace-method out")
            }
            Err(error) => {
                notes.push(Note::Remark(untraced(&error)));
                return Ok(None);
            }
        };
        if is_named {
            tracer.omissions().iter().for_each(|warning| terminal::warning(warning));
            terminal::warning(&format!(
                "Functions that are named are traced whatever that costs, which is up to {} for each call.",
                brief(2 * tracer.hit_cost())
            ));
        }
        if is_from_start {
            notes.push(Note::Remark(
                "Functions were traced during the sampling, so the samples include the cost of that."
                    .to_owned(),
            ));
        }
        let window = self.trace.or((!is_from_start).then_some(DEFAULT_WINDOW));
        Ok(Some(Tracing { tracer, window, is_named, is_from_start, is_asked, suspension: None }))
    }
}

impl Passes<'_> {
    /// Starts the trace, or says why it cannot.
    pub(super) fn start_trace(&self, tracing: Tracing) -> anyhow::Result<Option<Trace>> {
        let Tracing { mut tracer, window, is_named, suspension, .. } = tracing;
        // Only the recorder can take traps away that the kernel does not cap, so it must not stop while they are there.
        let suspension = suspension
            .map(Ok)
            .or_else(|| (!tracer.is_capped()).then(DeferredSuspension::begin))
            .transpose()?;
        self.command().inspect(|command| tracer.adopt(command.pid()));
        if let Err(error) = tracer.arm() {
            terminal::warning(&untraced(&error));
            return Ok(None);
        }
        let (whose, method) = (if is_named { "named" } else { "hot" }, tracer.method());
        let length = terminal::length(window);
        terminal::status(&format!(
            "Tracing the {whose} functions of {} {length}: {}",
            self.target,
            method.code()
        ));
        if method != ProbeMethod::Breakpoint {
            let cause = tracer
                .fallback
                .as_ref()
                .map(|cause| format!(" They are used because {cause}."))
                .unwrap_or_default();
            terminal::warning(&format!(
                "Probes change the target's code, which can break a program that checks or copies its own.{cause}"
            ));
        }
        let is_suspending = move || suspension.as_ref().is_some_and(DeferredSuspension::is_requested);
        tracer
            .start(Writer::append(self.file.try_clone()?), self.target.clone(), window, is_suspending)
            .map(Some)
            .map_err(|error| anyhow!("cannot start tracing: {error}"))
    }

    /// Traces now that sampling has ended in `ending`, and returns how that ended in turn.
    pub(super) fn trace_afterwards(&mut self, tracing: Tracing, ending: Ending) -> anyhow::Result<Ending> {
        let obstacle = match ending {
            Ending::Interrupted | Ending::WriteFailed => Some("the recording was interrupted"),
            _ if self.is_gone() => Some("the target ended first; --function traces a command from its start"),
            _ if !tracing.tracer.has_functions() => {
                Some("the samples show no hot function; name some with --function")
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            if tracing.is_asked {
                terminal::note(&untraced(&obstacle));
            }
            return Ok(ending);
        }
        let Some(trace) = self.start_trace(tracing)? else { return Ok(ending) };
        let trace_ending = self.watch.trace(&trace, || self.is_gone());
        self.close_trace(trace)?;
        Ok(if trace_ending == Ending::TimeUp { ending } else { trace_ending })
    }

    pub(super) fn close_trace(&self, trace: Trace) -> anyhow::Result<()> {
        let Outcome { state, length, death, execs } =
            trace.close().map_err(|error| self.explain(error, true))?;
        let cost = state.cost();
        if let Some(death) = &death {
            terminal::warning(death);
        } else if let Some(cause) = &state.stopped {
            terminal::warning(&format!("The trace stopped early, because {cause}."));
        } else if cost > length.mul_f64(NOTABLE_COST)
            && state.functions.values().iter().all(|function| function.rate.is_none())
        {
            terminal::warning(&format!(
                "Tracing slowed the target: {} hits cost it up to {} in {}.",
                state.hits,
                brief(cost),
                brief(length)
            ));
        }
        if state.forks > 0 && state.functions.values().iter().all(|function| function.rate.is_none()) {
            terminal::warning(&format!(
                "Calls in the processes that the target forked ({}) are not counted.",
                state.forks
            ));
        }
        if execs > 0 {
            terminal::warning(&format!(
                "Calls in the programs that the target started ({execs}) are not counted."
            ));
        }
        if state.lost > 0 {
            terminal::warning(&format!(
                "{} hits of probes were lost, so the counts of calls are too low. Trace fewer functions.",
                state.lost
            ));
        }
        Ok(())
    }
}
