mod conclusion;
mod earlier;
mod gpu;
mod passes;
mod recorder;
mod tracing;
mod watch;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use stallscope_binaries::find::Finder;
use stallscope_collect::gpu::Layer;
use stallscope_collect::memory::Choice;
use stallscope_collect::sampling::{
    DEFAULT_FREQUENCY, DEFAULT_STACK_BYTES, Events, Options, Prepared, Target,
};
use stallscope_host::Host;
use stallscope_recording::{MemorySource, Writer};

use crate::args::sched::SchedSourceArgs;
use crate::args::{CallGraphArgs, TargetArgs, UsageError, values};
use crate::interrupts::Interrupts;
use crate::launched::Launched;
use gpu::GpuArgs;
use passes::Passes;
use recorder::Recorder;
use tracing::{TraceArgs, Tracing};
use watch::Watch;

/// Sample a running process, a cgroup, the whole machine or a command
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    call_graph: CallGraphArgs,

    /// The events to sample, in perf's syntax (repeatable) [default: cycles, else cpu-clock]
    #[arg(short, long = "event", value_name = "LIST")]
    events: Vec<String>,

    /// Sample cycles alone, without the counters for top-down analysis
    #[arg(long, conflicts_with = "events")]
    no_topdown: bool,

    /// Samples for each second on a CPU [default: 1000, and 2000 in the memory pass]
    #[arg(short, long, short_alias = 'F', value_name = "HZ", value_parser = values::frequency)]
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
    /// Follow frame pointers with every sample, which is the default
    #[arg(long = "frame-pointers")]
    _frame_pointers: bool,

    /// The size of each CPU's sample buffer [default: a tenth of a second's worth]
    #[arg(long, value_name = "BYTES", value_parser = values::buffer_size)]
    buffer_size: Option<usize>,

    /// Run COMMAND this many times into one file, so that `diff` can tell a change from noise
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100), conflicts_with = "input")]
    repeat: u32,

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
        if self.repeat > 1 && target != Target::Launched {
            return Err(UsageError(
                "--repeat runs a command several times; give one as the target, with `-- COMMAND`",
            ));
        }
        self.tracing.check(&target)?;
        self.gpu.check(!self.target.command.is_empty())?;
        Ok(Options {
            target,
            events,
            off_cpu,
            lines: true,
            frequency,
            stack_bytes,
            ring_bytes,
            locked_part: 1.0,
            interval,
        })
    }

    fn passes<'a>(
        &self,
        prepared: &Prepared,
        launched: Option<&'a Launched>,
        (path, file): (PathBuf, std::fs::File),
    ) -> anyhow::Result<Passes<'a>> {
        let (host, roots) = (Host::system(), prepared.roots.clone());
        let target = self.target.describe(&host, &roots);
        Ok(Passes {
            host,
            path,
            first: Writer::append(file.try_clone()?),
            file,
            has_started: false,
            target,
            roots,
            duration: self.target.duration(),
            launched,
            watch: Watch(Interrupts::catch()?),
            trace: None,
            beside: Vec::new(),
            keeps_command: false,
            is_reported: self.report,
            may_have_gaps: false,
        })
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
        let traced_afterwards =
            tracing.as_ref().map_or(Duration::ZERO, |tracing| tracing.time_after_sampling());
        self.target.launch(traced_afterwards, |command| {
            layer.inspect(|layer| layer.preload(command));
            match tracing {
                Some(tracing) => tracing.launch(command, |command| prepared.launch(command)),
                None => prepared.launch(command),
            }
        })
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.call_graph.answer();
    let (options, host) = (args.options()?, Host::system());
    let choice = args.memory.then(|| Choice::new(&host, args.memory_source.map(Into::into))).transpose()?;
    let recorder = Recorder::new(args, options, host);
    match args.input.as_ref().zip(choice.as_ref()) {
        Some((path, choice)) => recorder.add_to(path, choice),
        None => recorder.record(choice),
    }
}
