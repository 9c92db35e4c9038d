mod earlier;
mod gpu;
mod passes;
mod tracing;
mod watch;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use stallscope_analyze::{Filter, Profile};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::gpu::Layer;
use stallscope_collect::memory::{self, Choice, HotCode, check_same_target};
use stallscope_collect::sampling::{
    DEFAULT_FREQUENCY, DEFAULT_STACK_BYTES, Events, Options, Prepared, Target,
};
use stallscope_collect::sched::{self, Watcher};
use stallscope_collect::{Depth, Loader};
use stallscope_host::Host;
use stallscope_recording::{Grain, MemorySource, Recording, Writer};

use super::report::{View, ViewArgs};
use crate::args::sched::{SchedSourceArgs, explain_source};
use crate::args::{TargetArgs, UsageError, as_words, values};
use crate::destination::Destination;
use crate::interrupts::Interrupts;
use crate::launched::Launched;
use crate::terminal;
use gpu::GpuArgs;
use passes::{Passes, Running};
use tracing::{TraceArgs, Tracing};
use watch::{Ending, Watch};

/// Sample a running process, a cgroup, the whole machine or a command
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// The events to sample, in perf's syntax (repeatable) [default: cycles, else cpu-clock]
    #[arg(short, long = "event", value_name = "LIST")]
    events: Vec<String>,

    /// Sample cycles alone, without the counters for top-down analysis
    #[arg(long, conflicts_with = "events")]
    no_topdown: bool,

    /// Samples for each second on a CPU [default: 1000, and 2000 in the memory pass]
    #[arg(short, long, value_name = "HZ", value_parser = values::frequency)]
    frequency: Option<u64>,

    /// The longest time between taking a sample and writing it out
    #[arg(short = 'I', long, value_name = "MSEC", value_parser = values::positive_milliseconds, default_value = "1000")]
    interval: Duration,

    /// The directory for the file, created if missing; a path that ends in .rawdata names the file
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,

    #[command(flatten)]
    tracing: TraceArgs,
    /// Also record the stacks in which threads block, weighted by time
    #[arg(long, conflicts_with = "input")]
    off_cpu: bool,

    /// Also record waits for a CPU, and who held it meanwhile
    #[arg(long, conflicts_with = "input")]
    sched: bool,
    #[command(flatten)]
    sched_source: SchedSourceArgs,

    #[command(flatten)]
    gpu: GpuArgs,
    /// How much of the stack each sample copies for unwinding, up to 64K [default: 32K, and 4K in the memory pass]
    #[arg(long, value_name = "BYTES", value_parser = values::stack_bytes)]
    stack_bytes: Option<u32>,

    /// The size of each CPU's sample buffer [default: a tenth of a second's worth]
    #[arg(long, value_name = "BYTES", value_parser = values::buffer_size)]
    buffer_size: Option<usize>,

    /// Print the summary when done
    #[arg(long)]
    report: bool,
    /// Collect accesses to memory too, and look for false sharing
    #[arg(short, long)]
    memory: bool,
    /// With -m, skip the sampling and append to this earlier recording of the same program
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// With -m, where accesses come from [default: the best that works]
    #[arg(long, value_name = "SOURCE", value_enum, requires = "memory")]
    memory_source: Option<Source>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Source {
    /// Timer samples with registers, and watchpoints; works on any x86-64 or aarch64 machine
    Timer,
    /// Arm's Statistical Profiling Extension
    Spe,
    /// Intel's precise loads and stores
    Pebs,
    /// AMD's instruction-based sampling
    Ibs,
}

impl From<Source> for MemorySource {
    fn from(source: Source) -> Self {
        match source {
            Source::Timer => Self::Timer,
            Source::Spe => Self::Spe,
            Source::Pebs => Self::Pebs,
            Source::Ibs => Self::Ibs,
        }
    }
}

impl Args {
    fn options(&self) -> Result<Options, UsageError> {
        if self.target.cgroups.len() > 1 {
            return Err(UsageError("record takes one --cgroup; name their common parent, or use -a"));
        }
        if self.input.is_some() && !self.memory {
            return Err(UsageError(
                "-i names a recording for -m to add to; add -m, or use `stallscope report` to read it",
            ));
        }
        let program = self.target.command.first().map(Path::new);
        if self.input.is_some() && program.and_then(Path::extension).is_some_and(|ending| ending == "rawdata")
        {
            return Err(UsageError("-i takes one recording, and several were given; name the one to add to"));
        }
        let events = match &self.events[..] {
            [] if self.no_topdown => Events::Plain,
            [] => Events::Topdown,
            lists => Events::Listed(lists.join(",")),
        };
        let (frequency, stack_bytes) =
            (self.frequency.unwrap_or(DEFAULT_FREQUENCY), self.stack_bytes.unwrap_or(DEFAULT_STACK_BYTES));
        let Self { buffer_size: ring_bytes, interval, off_cpu, .. } = *self;
        let target = self.target.target()?;
        self.tracing.check(&target)?;
        self.gpu.check(!self.target.command.is_empty())?;
        Ok(Options { target, events, off_cpu, lines: true, frequency, stack_bytes, ring_bytes, interval })
    }

    fn passes(
        &self,
        prepared: &Prepared,
        launched: Option<Launched>,
        watch: Watch,
        (path, file): (PathBuf, std::fs::File),
    ) -> Passes {
        let (host, roots) = (Host::system(), prepared.roots.clone());
        let target = self.target.describe(&host, &roots);
        Passes {
            host,
            path,
            file,
            begun: None,
            target,
            roots,
            duration: self.target.duration(),
            launched,
            watch,
            trace: None,
            beside: Vec::new(),
            keeps_command: false,
            is_reported: self.report,
        }
    }

    /// Prepares the trace that goes with `prepared`. One that was not asked for goes only with a new recording.
    fn tracing(&self, finder: &Arc<Finder>, prepared: &mut Prepared) -> anyhow::Result<Option<Tracing>> {
        let subject = (&prepared.roots[..], self.target.command.first().map(Path::new));
        self.tracing.prepare(
            finder,
            &self.target.target()?,
            subject,
            self.input.is_none(),
            &mut prepared.notes,
        )
    }

    fn launch(
        &self,
        prepared: &mut Prepared,
        tracing: Option<&mut Tracing>,
        layer: Option<&Layer>,
    ) -> anyhow::Result<Option<Launched>> {
        Launched::start(&self.target.command, |command| {
            layer.inspect(|layer| layer.preload(command));
            match tracing.filter(|tracing| tracing.is_from_start) {
                Some(tracing) => tracing.tracer.launch(command, |command| prepared.launch(command)),
                None => prepared.launch(command),
            }
        })
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (options, host) = (args.options()?, Host::system());
    let finder = Finder::new(host.clone(), Places::default());
    let choice = args.memory.then(|| Choice::new(&host, args.memory_source.map(Into::into))).transpose()?;
    let prepare_memory = |choice: &Choice, hot_code: HotCode| {
        let (frequency, stack_bytes) = (
            args.frequency.unwrap_or(memory::DEFAULT_FREQUENCY),
            args.stack_bytes.unwrap_or(memory::STACK_BYTES),
        );
        Prepared::new(
            Arc::clone(&finder),
            Options {
                events: Events::Memory(choice.clone(), hot_code),
                frequency,
                stack_bytes,
                off_cpu: false,
                ..options.clone()
            },
        )
    };
    let load = |path: &Path| {
        Loader { finder: Arc::clone(&finder), depth: Depth::Functions }.load(&[path.to_owned()])
    };

    // Ends the passes that are running, and traces beside them or after them.
    let finish = |passes: &mut Passes, running: Vec<Running>, mut tracing: Option<Tracing>| {
        passes.trace = tracing
            .take_if(|tracing| tracing.is_from_start)
            .map(|tracing| passes.start_trace(tracing))
            .transpose()?;
        passes.keeps_command = tracing.is_some() && options.target == Target::Launched;
        let ending = passes.finish(running)?;
        let Some(mut tracing) = tracing else { return Ok(ending) };
        if !tracing.is_named && ending != Ending::Interrupted {
            tracing.tracer.choose_hot(&load(&passes.path)?);
        }
        let ending = passes.trace_afterwards(tracing, ending);
        passes.launched = None;
        ending
    };

    if let Some((path, choice)) = args.input.as_ref().zip(choice.as_ref()) {
        let (file, recording) = earlier::open(path)?;
        if !args.events.is_empty() || args.output != Path::new(".") {
            terminal::note(
                "With -i, only accesses are collected and no new file is made, so -e and -o do nothing.",
            );
        }
        let mut prepared = prepare_memory(choice, HotCode::of(&recording))?;
        let target = args.target.describe(&host, &prepared.roots);
        let program = args.target.command.first().filter(|_| prepared.roots.is_empty()).map(Path::new);
        check_same_target(&recording, &host, &target, &prepared.roots, program).map_err(|error| {
            anyhow!("cannot add to {}: {error}; leave -i out to make a new file", path.display())
        })?;
        drop(recording);
        let mut tracing = args.tracing(&finder, &mut prepared)?;
        let launched = args.launch(&mut prepared, tracing.as_mut(), None)?;
        let mut passes =
            args.passes(&prepared, launched, Watch(Interrupts::catch(&host)?), (path.clone(), file));
        let running = passes.start(prepared, Some(choice))?;
        finish(&mut passes, vec![running], tracing)?;
        return conclude(args, path, &load(path)?, true);
    }

    let mut prepared = Prepared::new(Arc::clone(&finder), options.clone())?;
    // A command runs only once, so both passes must watch that one run.
    let beside = choice
        .as_ref()
        .filter(|_| !args.target.command.is_empty())
        .map(|choice| prepare_memory(choice, HotCode::default()))
        .transpose()?;
    let mut destination = Destination::prepare(&args.output)?;
    let mut tracing = args.tracing(&finder, &mut prepared)?;
    let source = args.sched_source.wanted();
    let watcher = (args.sched || source.is_some())
        .then(|| Watcher::start(&host, &options.target, &[], sched::Options::exact(Grain::Thread, source)))
        .transpose()?;
    let gpu = args.gpu.start(&host, !args.target.command.is_empty())?;
    let launched =
        args.launch(&mut prepared, tracing.as_mut(), gpu.as_ref().and_then(|gpu| gpu.layer.as_ref()))?;
    let watch = Watch(Interrupts::catch(&host)?);
    let created = destination.create(
        prepared.roots.first().copied().or(launched.as_ref().map(Launched::pid)).unwrap_or_default(),
    )?;
    let mut passes = args.passes(&prepared, launched, watch, created);
    passes.begin_file()?;
    let mut running = vec![passes.start(prepared, None)?];
    running.extend(beside.map(|prepared| passes.start(prepared, choice.as_ref())).transpose()?);
    if let Some(mut watcher) = watcher {
        explain_source(&watcher);
        passes.launched.iter().for_each(|command| watcher.adopt(command.pid()));
        let pass = watcher.record(
            &host,
            Writer::append(passes.file.try_clone()?),
            passes.target.clone(),
            args.interval,
        );
        passes.beside.push(pass.map_err(|error| passes.explain(error, false))?);
    }
    if let Some(gpu) = gpu {
        let pass = gpu.record(
            &host,
            Writer::append(passes.file.try_clone()?),
            passes.target.clone(),
            args.interval,
            terminal::warning,
        );
        passes.beside.push(pass.map_err(|error| passes.explain(error, false))?);
    }
    destination.keep();
    let mut has_accesses = running.len() > 1;
    let ending = finish(&mut passes, running, tracing)?;
    terminal::print(false, |out| {
        out.write_all(b"Saved the record data to ")?;
        out.write_all(passes.path.as_os_str().as_encoded_bytes())?;
        writeln!(out)
    })?;
    match choice.filter(|_| !has_accesses) {
        Some(choice) if ending == Ending::TimeUp => {
            let running =
                passes.start(prepare_memory(&choice, HotCode::of(&load(&passes.path)?))?, Some(&choice))?;
            has_accesses = passes.finish(vec![running]).map(|_| true)?;
        }
        Some(_) => terminal::warning(
            "The recording ended before the memory pass, so there is no verdict on false sharing.",
        ),
        None => {}
    }
    if args.report || has_accesses {
        conclude(args, &passes.path, &load(&passes.path)?, has_accesses)
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints the verdict on false sharing, and the reports that were asked for.
fn conclude(args: &Args, path: &Path, recording: &Recording, has_accesses: bool) -> anyhow::Result<ExitCode> {
    let profile = Profile::new(recording, &Filter::default())?;
    if has_accesses {
        let view = stallscope_analyze::memory::memory(&profile).map_err(|reason| anyhow!(reason))?;
        let verdict = if view.has_false_sharing() {
            "Possible false sharing detected"
        } else {
            "No false sharing detected"
        };
        terminal::print(false, |out| writeln!(out, "{verdict}"))?;
        if view.passes.len() > 1 {
            terminal::note(&format!(
                "That verdict rests on all {} memory passes in the file.",
                view.passes.len()
            ));
        }
        if !args.report {
            view.warnings()
                .into_iter()
                .chain(profile.noted_warnings())
                .for_each(|warning| terminal::warning(&warning));
            view.lines.first().inspect(|_| {
                terminal::note("`stallscope report -t memory` shows the contended lines, and what to change.")
            });
        }
    }
    let is_traced = !args.tracing.functions.is_empty() && stallscope_analyze::trace::passes(&profile).is_ok();
    let views = [
        args.input.is_none().then_some(View::Summary),
        is_traced.then_some(View::Trace),
        args.off_cpu.then_some(View::Time),
        args.sched.then_some(View::Sched),
        args.gpu.gpu.then_some(View::Gpu),
        has_accesses.then_some(View::Memory),
    ];
    views
        .into_iter()
        .flatten()
        .filter(|_| args.report)
        .try_for_each(|view| ViewArgs::of(view).show(&profile, &as_words([path])))?;
    Ok(ExitCode::SUCCESS)
}
