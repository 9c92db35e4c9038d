//! The pass that traces function calls.
//!
//! ```text
//! hot or named functions -> their probes -> census -> attach -> hits -> file
//! ```
//!
//! Functions that the user names skip the census, and nothing limits what they cost.

mod census;
mod governor;
mod hot;
mod image;
mod lineup;
mod named;
mod run;

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use stallscope_binaries::find::Finder;
pub use stallscope_perf::live::probe::ProbeError;
use stallscope_perf::live::probe::Prober;
use stallscope_perf::live::spawn_held;
use stallscope_recording::{Recording, TraceSetup, Writer};
use stallscope_types::{Pid, ProbeMethod};

pub use named::NameError;

use crate::sampling::SamplingError;
use lineup::{Attached, Lineup};
use run::Run;

/// How long to trace a running process, unless the user chooses.
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(1);
/// Each process needs probes of its own.
const MOST_PROCESSES: usize = 16;

/// Where to look for functions by their names.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// In these processes and their descendants.
    Processes(&'a [Pid]),
    /// In a program that is about to be launched, and the libraries that it links to.
    Program(&'a Path),
}

/// A trace that is being prepared. The target has not been touched.
pub struct Tracer {
    finder: Arc<Finder>,
    prober: Prober,
    lineup: Lineup,
    /// The probes of a launched command.
    attached: Option<Attached>,
}

impl Tracer {
    /// Checks that probes work here, and measures their cost.
    pub fn new(finder: Arc<Finder>, method: Option<ProbeMethod>) -> Result<Self, ProbeError> {
        let host = finder.host();
        if !host.permissions().privileged {
            return Err(ProbeError::Forbidden);
        }
        let prober = Prober::new(host, &host.online_cpus().map_err(io::Error::other)?, method)?;
        Ok(Self { finder, prober, lineup: Lineup::default(), attached: None })
    }

    /// How it sets probes.
    pub fn method(&self) -> ProbeMethod {
        self.prober.method()
    }

    /// What a hit costs a thread, at its dearest.
    pub fn hit_cost(&self) -> Duration {
        self.prober.hit_cost()
    }

    /// Chooses the functions that match `patterns`. Returns what the user should be warned of.
    pub fn choose_named(
        &mut self,
        patterns: &[String],
        subject: Subject<'_>,
    ) -> Result<Vec<String>, NameError> {
        let warnings;
        (self.lineup, warnings) = named::choose(&self.finder, patterns, subject, self.method())?;
        Ok(warnings)
    }

    /// Chooses the hot functions of `recording`, and their main callers.
    pub fn choose_hot(&mut self, recording: &Recording) {
        self.lineup = hot::choose(&self.finder, recording, self.method());
    }

    /// Whether any function has been chosen, even one that cannot be traced.
    pub fn has_functions(&self) -> bool {
        !self.lineup.functions.values().is_empty()
    }

    /// Has `spawn` start `command`, with the probes in place from its first instruction.
    pub fn launch(
        &mut self,
        command: &mut Command,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> io::Result<Child> {
        spawn_held(command, spawn, |pid| {
            self.lineup.images.iter_mut().for_each(|image| image.users = vec![pid]);
            self.attached = Some(self.lineup.attach(self.finder.host(), &mut self.prober));
        })
    }

    /// Traces into `writer` for `window`, or until it is stopped. `target` says in words what is traced.
    pub fn start(self, writer: Writer<File>, target: String, window: Option<Duration>) -> io::Result<Trace> {
        let Self { finder, prober, lineup, attached } = self;
        let stop = Arc::<AtomicBool>::default();
        let run = Run::new(finder, prober, lineup, writer, Arc::clone(&stop));
        let thread =
            thread::Builder::new().name("trace".into()).spawn(move || run.trace(target, window, attached))?;
        Ok(Trace { stop, thread })
    }
}

/// A trace that is under way.
pub struct Trace {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<io::Result<(TraceSetup, Duration)>>,
}

impl Trace {
    /// Whether it has ended by itself, and its probes are gone.
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Ends it, and waits until its probes are gone. Returns how it went, and how long it lasted.
    pub fn close(self) -> Result<(TraceSetup, Duration), SamplingError> {
        self.stop.store(true, Relaxed);
        self.thread
            .join()
            .map_err(|_| io::Error::other("the thread that traces failed"))?
            .map_err(SamplingError::Write)
    }
}
