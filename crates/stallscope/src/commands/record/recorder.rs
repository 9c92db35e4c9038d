//! The order in which passes run, for a new recording and for one that is added to.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::anyhow;
use rustix::fs::SeekFrom;
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::gpu::GpuSources;
use stallscope_collect::memory::{self, Choice, HotCode, check_same_target};
use stallscope_collect::sampling::{Events, Options, Prepared, SamplingError, Target};
use stallscope_collect::sched::{self, Watcher};
use stallscope_collect::{Depth, Loader};
use stallscope_host::Host;
use stallscope_recording::{Grain, MemorySource, Recording, Writer};

use super::conclusion::{Conclusion, conclude};
use super::passes::{Passes, Running, Sampled};
use super::tracing::Tracing;
use super::watch::Ending;
use super::{Args, earlier};
use crate::args::sched::explain_source;
use crate::destination::Destination;
use crate::interrupts::Interrupts;
use crate::launched::{Launched, settle};
use crate::terminal;

/// The parts of a user's locked memory for the profile and for the accesses, when passes run side by side.
/// The rest is for watchpoints and breakpoints.
const LOCKED_PARTS: [f64; 2] = [0.5, 0.25];

pub(super) struct Recorder<'a> {
    args: &'a Args,
    options: Options,
    host: Host,
    finder: Arc<Finder>,
}

/// All that is ready before the target is launched or touched.
struct Ready {
    profile: Prepared,
    /// A command runs only once, so its accesses are collected beside its profile.
    memory: Option<(Prepared, Choice)>,
    tracing: Option<Tracing>,
    watcher: Option<Watcher>,
    gpu: Option<GpuSources>,
}

/// Where a run goes.
enum Sink {
    New(Destination),
    Open(PathBuf, File),
}

impl<'a> Recorder<'a> {
    pub(super) fn new(args: &'a Args, options: Options, host: Host) -> Self {
        Self { args, options, finder: Finder::new(host.clone(), Places::default()), host }
    }

    /// Collects accesses into the recording at `path`.
    pub(super) fn add_to(&self, path: &Path, choice: &Choice) -> anyhow::Result<ExitCode> {
        let Self { args, host, finder, .. } = self;
        let (file, recording) = earlier::open(path)?;
        if !args.events.is_empty() || args.output != Path::new(".") {
            terminal::note(
                "With -i, only accesses are collected and no new file is made, so -e and -o do nothing.",
            );
        }
        let (mut prepared, choice) = self.prepare_memory(choice, HotCode::of(&recording), LOCKED_PARTS[0])?;
        let target = args.target.describe(host, &prepared.roots);
        let program = args.target.command.first().filter(|_| prepared.roots.is_empty()).map(Path::new);
        check_same_target(&recording, host, &target, &prepared.roots, program).map_err(|error| {
            anyhow!("cannot add to {}: {error}; leave -i out to make a new file", path.display())
        })?;
        drop(recording);
        let mut tracing = args.tracing(finder, &mut prepared)?;
        let launched = args.launch(&mut prepared, tracing.as_mut(), None)?;
        let sampled =
            args.passes(&prepared, launched.as_ref(), (path.to_owned(), file)).and_then(|mut passes| {
                let running = passes.start(prepared, Some(&choice))?;
                self.finish(passes, vec![running], tracing)
            });
        let (mut sampled, finished) = match settle(launched, sampled) {
            Ok(settled) => settled,
            Err(status) => return Ok(status),
        };
        let status = sampled.store(finished)?;
        conclude(args, path, &self.load(path)?, Conclusion { has_accesses: true, may_have_gaps: false })?;
        Ok(status.into())
    }

    /// Makes a new recording, with accesses if there is a choice of their source.
    pub(super) fn record(&self, choice: Option<Choice>) -> anyhow::Result<ExitCode> {
        let (mut earlier, mut runs, mut may_have_gaps) = (None::<Sampled>, 0, false);
        let input_start = rustix::fs::tell(std::io::stdin()).ok().filter(|_| self.args.repeat > 1);
        let (sampled, status) = loop {
            if self.args.repeat > 1 {
                terminal::status(&format!("Run {} of {}", runs + 1, self.args.repeat));
            }
            input_start
                .map(|start| rustix::fs::seek(std::io::stdin(), SeekFrom::Start(start)))
                .transpose()?;
            let (profile, memory) = self.prepare(choice.as_ref())?;
            let sink = match earlier {
                Some(Sampled { path, file, .. }) => Sink::Open(path, file),
                None => Sink::New(Destination::prepare(&self.args.output)?),
            };
            let mut ready = self.complete(profile, memory)?;
            let layer = ready.gpu.as_ref().and_then(|gpu| gpu.layer.as_ref());
            // What the command starts goes on loading the layer after the recording is over.
            let _layer_files = layer.map(|layer| layer.files());
            let launched = self.args.launch(&mut ready.profile, ready.tracing.as_mut(), layer)?;
            let sampled = self.sample(ready, launched.as_ref(), sink);
            let (mut sampled, finished) = match settle(launched, sampled) {
                Ok(settled) => settled,
                Err(status) => return Ok(status),
            };
            let status = sampled.store(finished)?;
            (runs, may_have_gaps) = (runs + 1, may_have_gaps || sampled.may_have_gaps);
            if runs == self.args.repeat {
                break (sampled, status);
            } else if status != 0 || Interrupts::catch()?.has_come() {
                terminal::warning(&format!("Only {runs} of the {} runs were made.", self.args.repeat));
                break (sampled, status);
            }
            earlier = Some(sampled);
        };
        let path = sampled.path.clone();
        terminal::print(false, |out| {
            out.write_all(b"Saved the record data to ")?;
            out.write_all(path.as_os_str().as_encoded_bytes())?;
            writeln!(out)
        })?;
        let has_accesses = match choice {
            Some(_) if !self.args.target.command.is_empty() => true,
            Some(choice) => self.add_accesses(sampled, &choice)?,
            None => false,
        };
        if self.args.report || has_accesses || may_have_gaps {
            conclude(self.args, &path, &self.load(&path)?, Conclusion { has_accesses, may_have_gaps })?;
        }
        Ok(status.into())
    }

    fn prepare(&self, choice: Option<&Choice>) -> anyhow::Result<(Prepared, Option<(Prepared, Choice)>)> {
        let beside = choice.filter(|_| !self.args.target.command.is_empty());
        let is_traced_beside =
            self.options.target == Target::Launched && !self.args.tracing.functions.is_empty();
        let locked_part = if beside.is_some() || is_traced_beside { LOCKED_PARTS[0] } else { 1.0 };
        let profile =
            Prepared::new(Arc::clone(&self.finder), Options { locked_part, ..self.options.clone() })?;
        let memory = beside.map(|choice| self.prepare_memory(choice, HotCode::default(), LOCKED_PARTS[1]));
        Ok((profile, memory.transpose()?))
    }

    fn complete(&self, mut profile: Prepared, memory: Option<(Prepared, Choice)>) -> anyhow::Result<Ready> {
        let Self { args, options, host, finder } = self;
        let tracing = args.tracing(finder, &mut profile)?;
        let source = args.sched_source.wanted();
        let watcher = (args.sched || source.is_some())
            .then(|| Watcher::start(host, &options.target, &[], sched::Options::exact(Grain::Thread, source)))
            .transpose()?;
        let gpu = args.gpu.start(host, !args.target.command.is_empty())?;
        Ok(Ready { profile, memory, tracing, watcher, gpu })
    }

    /// Runs all passes that watch one run of the target.
    fn sample(&self, ready: Ready, launched: Option<&Launched>, mut sink: Sink) -> anyhow::Result<Sampled> {
        let Ready { profile, memory, tracing, watcher, gpu } = ready;
        let file = match &mut sink {
            Sink::New(destination) => destination
                .create(profile.roots.first().copied().or(launched.map(Launched::pid)).unwrap_or_default())?,
            Sink::Open(path, file) => (path.clone(), file.try_clone()?),
        };
        let mut passes = self.args.passes(&profile, launched, file)?;
        passes.begin(matches!(sink, Sink::New(_)))?;
        let mut running = vec![passes.start(profile, None)?];
        running.extend(memory.map(|(prepared, choice)| passes.start(prepared, Some(&choice))).transpose()?);
        self.start_beside(&mut passes, watcher, gpu)?;
        if let Sink::New(destination) = sink {
            destination.keep();
        }
        self.finish(passes, running, tracing)
    }

    /// Runs a memory pass after the others, unless they ended early. Returns whether it did.
    fn add_accesses(
        &self,
        Sampled { path, file, ending, .. }: Sampled,
        choice: &Choice,
    ) -> anyhow::Result<bool> {
        if ending != Ending::TimeUp {
            terminal::warning(
                "The recording ended before the memory pass, so there is no verdict on false sharing.",
            );
            return Ok(false);
        }
        let (prepared, choice) =
            self.prepare_memory(choice, HotCode::of(&self.load(&path)?), LOCKED_PARTS[0])?;
        let mut passes = self.args.passes(&prepared, None, (path, file))?;
        let running = passes.start(prepared, Some(&choice))?;
        passes.finish(vec![running]).map(|_| true)
    }

    fn start_beside(
        &self,
        passes: &mut Passes<'_>,
        watcher: Option<Watcher>,
        gpu: Option<GpuSources>,
    ) -> anyhow::Result<()> {
        let Self { args, host, .. } = self;
        if let Some(mut watcher) = watcher {
            explain_source(&watcher);
            passes.launched.iter().for_each(|command| watcher.adopt(command.pid()));
            let pass = watcher.record(
                host,
                Writer::append(passes.file.try_clone()?),
                passes.target.clone(),
                args.interval,
            );
            passes.beside.push(pass.map_err(|error| passes.explain(error, false))?);
        }
        if let Some(gpu) = gpu {
            let pass = gpu.record(
                host,
                Writer::append(passes.file.try_clone()?),
                passes.target.clone(),
                args.interval,
                terminal::warning,
            );
            passes.beside.push(pass.map_err(|error| passes.explain(error, false))?);
        }
        Ok(())
    }

    /// Ends the passes that are running, and traces beside them or after them.
    fn finish(
        &self,
        mut passes: Passes<'_>,
        running: Vec<Running>,
        mut tracing: Option<Tracing>,
    ) -> anyhow::Result<Sampled> {
        if let Some(tracing) = tracing.take_if(|tracing| tracing.is_from_start) {
            passes.trace = passes.start_trace(tracing)?;
        }
        passes.keeps_command = tracing.is_some();
        let sampling = passes.finish(running)?;
        let Some(mut tracing) = tracing else { return Ok(passes.into_sampled(sampling, sampling)) };
        if !tracing.is_named && sampling != Ending::Interrupted {
            tracing.tracer.choose_hot(&self.load(&passes.path)?);
        }
        let ending = passes.trace_afterwards(tracing, sampling)?;
        passes.release_command(if ending == Ending::Interrupted { ending } else { sampling });
        Ok(passes.into_sampled(sampling, ending))
    }

    /// A source that the user did not choose gives way to the timer, which needs the least locked memory.
    fn prepare_memory(
        &self,
        choice: &Choice,
        hot_code: HotCode,
        locked_part: f64,
    ) -> anyhow::Result<(Prepared, Choice)> {
        let prepare = |choice: Choice| {
            let options = Options {
                events: Events::Memory(choice.clone(), hot_code.clone()),
                frequency: self.args.frequency.unwrap_or(memory::DEFAULT_FREQUENCY),
                stack_bytes: self.args.stack_bytes.unwrap_or(memory::STACK_BYTES),
                off_cpu: false,
                locked_part,
                ..self.options.clone()
            };
            Ok::<_, SamplingError>((Prepared::new(Arc::clone(&self.finder), options)?, choice))
        };
        match prepare(choice.clone()) {
            Err(error) if self.args.memory_source.is_none() && choice.source != MemorySource::Timer => {
                let timer = prepare(Choice::new(&self.host, Some(MemorySource::Timer))?)?;
                terminal::note(&format!("The timer is used in place of {}: {error}.", choice.source.title()));
                Ok(timer)
            }
            prepared => Ok(prepared?),
        }
    }

    fn load(&self, path: &Path) -> anyhow::Result<Recording> {
        Ok(Loader { finder: Arc::clone(&self.finder), depth: Depth::Functions }.load(&[path.to_owned()])?)
    }
}
