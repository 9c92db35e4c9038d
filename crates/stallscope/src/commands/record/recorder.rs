//! The order in which passes run, for a new recording and for one that is added to.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::anyhow;
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::gpu::GpuSources;
use stallscope_collect::memory::{self, Choice, HotCode, check_same_target};
use stallscope_collect::sampling::{Events, Options, Prepared, Target};
use stallscope_collect::sched::{self, Watcher};
use stallscope_collect::{Depth, Loader};
use stallscope_host::Host;
use stallscope_recording::{Grain, Recording, Writer};

use super::conclusion::conclude;
use super::passes::{Passes, Running};
use super::tracing::Tracing;
use super::watch::{Ending, Watch};
use super::{Args, earlier};
use crate::args::sched::explain_source;
use crate::destination::Destination;
use crate::interrupts::Interrupts;
use crate::launched::Launched;
use crate::terminal;

pub(super) struct Recorder<'a> {
    args: &'a Args,
    options: Options,
    host: Host,
    finder: Arc<Finder>,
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
        let mut prepared = self.prepare_memory(choice, HotCode::of(&recording))?;
        let target = args.target.describe(host, &prepared.roots);
        let program = args.target.command.first().filter(|_| prepared.roots.is_empty()).map(Path::new);
        check_same_target(&recording, host, &target, &prepared.roots, program).map_err(|error| {
            anyhow!("cannot add to {}: {error}; leave -i out to make a new file", path.display())
        })?;
        drop(recording);
        let mut tracing = args.tracing(finder, &mut prepared)?;
        let launched = args.launch(&mut prepared, tracing.as_mut(), None)?;
        let mut passes =
            args.passes(&prepared, launched, Watch(Interrupts::catch(host)?), (path.to_owned(), file));
        let running = passes.start(prepared, Some(choice))?;
        self.finish(&mut passes, vec![running], tracing)?;
        conclude(args, path, &self.load(path)?, true)
    }

    /// Makes a new recording, with accesses if there is a choice of their source.
    pub(super) fn record(&self, choice: Option<Choice>) -> anyhow::Result<ExitCode> {
        let Self { args, options, host, finder } = self;
        let mut prepared = Prepared::new(Arc::clone(finder), options.clone())?;
        // A command runs only once, so both passes must watch that one run.
        let beside = choice
            .as_ref()
            .filter(|_| !args.target.command.is_empty())
            .map(|choice| self.prepare_memory(choice, HotCode::default()))
            .transpose()?;
        let mut destination = Destination::prepare(&args.output)?;
        let mut tracing = args.tracing(finder, &mut prepared)?;
        let source = args.sched_source.wanted();
        let watcher = (args.sched || source.is_some())
            .then(|| Watcher::start(host, &options.target, &[], sched::Options::exact(Grain::Thread, source)))
            .transpose()?;
        let gpu = args.gpu.start(host, !args.target.command.is_empty())?;
        let launched =
            args.launch(&mut prepared, tracing.as_mut(), gpu.as_ref().and_then(|gpu| gpu.layer.as_ref()))?;
        let watch = Watch(Interrupts::catch(host)?);
        let created = destination.create(
            prepared.roots.first().copied().or(launched.as_ref().map(Launched::pid)).unwrap_or_default(),
        )?;
        let mut passes = args.passes(&prepared, launched, watch, created);
        passes.begin_file()?;
        let mut running = vec![passes.start(prepared, None)?];
        running.extend(beside.map(|prepared| passes.start(prepared, choice.as_ref())).transpose()?);
        self.start_beside(&mut passes, watcher, gpu)?;
        destination.keep();
        let mut has_accesses = running.len() > 1;
        let ending = self.finish(&mut passes, running, tracing)?;
        terminal::print(false, |out| {
            out.write_all(b"Saved the record data to ")?;
            out.write_all(passes.path.as_os_str().as_encoded_bytes())?;
            writeln!(out)
        })?;
        match choice.filter(|_| !has_accesses) {
            Some(choice) if ending == Ending::TimeUp => {
                let running = passes.start(
                    self.prepare_memory(&choice, HotCode::of(&self.load(&passes.path)?))?,
                    Some(&choice),
                )?;
                has_accesses = passes.finish(vec![running]).map(|_| true)?;
            }
            Some(_) => terminal::warning(
                "The recording ended before the memory pass, so there is no verdict on false sharing.",
            ),
            None => {}
        }
        if args.report || has_accesses {
            conclude(args, &passes.path, &self.load(&passes.path)?, has_accesses)
        } else {
            Ok(ExitCode::SUCCESS)
        }
    }

    fn start_beside(
        &self,
        passes: &mut Passes,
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
        passes: &mut Passes,
        running: Vec<Running>,
        mut tracing: Option<Tracing>,
    ) -> anyhow::Result<Ending> {
        passes.trace = tracing
            .take_if(|tracing| tracing.is_from_start)
            .map(|tracing| passes.start_trace(tracing))
            .transpose()?;
        passes.keeps_command = tracing.is_some() && self.options.target == Target::Launched;
        let ending = passes.finish(running)?;
        let Some(mut tracing) = tracing else { return Ok(ending) };
        if !tracing.is_named && ending != Ending::Interrupted {
            tracing.tracer.choose_hot(&self.load(&passes.path)?);
        }
        let ending = passes.trace_afterwards(tracing, ending);
        passes.launched = None;
        ending
    }

    fn prepare_memory(&self, choice: &Choice, hot_code: HotCode) -> anyhow::Result<Prepared> {
        let options = Options {
            events: Events::Memory(choice.clone(), hot_code),
            frequency: self.args.frequency.unwrap_or(memory::DEFAULT_FREQUENCY),
            stack_bytes: self.args.stack_bytes.unwrap_or(memory::STACK_BYTES),
            off_cpu: false,
            ..self.options.clone()
        };
        Ok(Prepared::new(Arc::clone(&self.finder), options)?)
    }

    fn load(&self, path: &Path) -> anyhow::Result<Recording> {
        Ok(Loader { finder: Arc::clone(&self.finder), depth: Depth::Functions }.load(&[path.to_owned()])?)
    }
}
