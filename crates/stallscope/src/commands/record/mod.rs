mod catcher;
mod conclusion;
mod condition;
mod earlier;
mod gpu;
mod heap;
mod recorder;
mod tracing;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use stallscope_binaries::find::Finder;
use stallscope_collect::cpu::{self, CpuPass, Events, Waits};
use stallscope_collect::heap::HeapPass;
use stallscope_collect::memory::{self, MemoryPass};
use stallscope_collect::sampling;
use stallscope_collect::sched::SchedPass;
use stallscope_collect::trace::TracePass;
use stallscope_recording::{MemorySource, Recording, StackSource};
use stallscope_session::{Options, Pass, Target};

use crate::args::sched::SchedSourceArgs;
use crate::args::{CallGraphArgs, TargetArgs, UsageError, values};
use crate::console::{STDERR, STDERR_BEFORE_REPORT};
use condition::CatchArgs;
use gpu::GpuArgs;
use heap::HeapArgs;
use tracing::TraceArgs;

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
    /// Record waits also without BPF, at a higher cost, and count them among the samples
    #[arg(long, conflicts_with = "input")]
    off_cpu: bool,
    /// Do not sample waits, which is the default where BPF works
    #[arg(long, conflicts_with_all = ["input", "off_cpu"])]
    no_waits: bool,
    /// Store each process's arguments, which may hold secrets
    #[arg(long, conflicts_with = "input")]
    arguments: bool,

    /// Also record waits for a CPU, and who held it meanwhile
    #[arg(long, conflicts_with = "input")]
    sched: bool,
    #[command(flatten)]
    sched_source: SchedSourceArgs,

    #[command(flatten)]
    gpu: GpuArgs,
    #[command(flatten)]
    heap: HeapArgs,
    /// Who copies stacks [default: the first that works]
    #[arg(long, value_name = "SOURCE", value_enum, conflicts_with = "input")]
    stack_source: Option<StackSourceArg>,
    /// The most of a stack that a sample copies, up to 8M with BPF and 64K with perf [default: 1M and 32K, and 4K in the memory pass]
    #[arg(long, value_name = "BYTES", value_parser = values::stack_bytes)]
    stack_bytes: Option<u32>,
    /// Follow frame pointers with every sample, which is the default
    #[arg(long = "frame-pointers")]
    _frame_pointers: bool,

    /// The size of each CPU's sample buffer [default: as the load needs]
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
    memory_source: Option<MemorySourceArg>,

    #[command(flatten)]
    catching: CatchArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StackSourceArg {
    /// The live stack, from events on each CPU; needs privileges, BTF and Linux 5.15
    Bpf,
    /// A fixed size, from events on each thread
    Perf,
}

impl From<StackSourceArg> for StackSource {
    fn from(source: StackSourceArg) -> Self {
        match source {
            StackSourceArg::Bpf => Self::Bpf,
            StackSourceArg::Perf => Self::Perf,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MemorySourceArg {
    /// Timer samples with registers, and watchpoints; works on any x86-64 or aarch64 machine
    Timer,
    /// Arm's Statistical Profiling Extension
    Spe,
    /// Intel's precise loads and stores
    Pebs,
    /// AMD's instruction-based sampling
    Ibs,
}

impl From<MemorySourceArg> for MemorySource {
    fn from(source: MemorySourceArg) -> Self {
        match source {
            MemorySourceArg::Timer => Self::Timer,
            MemorySourceArg::Spe => Self::Spe,
            MemorySourceArg::Pebs => Self::Pebs,
            MemorySourceArg::Ibs => Self::Ibs,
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
        let target = self.target.target()?;
        if self.repeat > 1 && target != Target::Launched {
            return Err(UsageError(
                "--repeat runs a command several times; give one as the target, with `-- COMMAND`",
            ));
        }
        self.tracing.check(&target)?;
        self.heap.check(&target)?;
        self.gpu.check(!self.target.command.is_empty())?;
        let console = if self.report { &STDERR_BEFORE_REPORT } else { &STDERR };
        let has_frames = self.gpu.gpu && !self.target.command.is_empty();
        let frequency = self.frequency.unwrap_or(cpu::DEFAULT_FREQUENCY);
        self.catching.check(frequency, !self.tracing.functions.is_empty(), has_frames, !self.no_waits)?;
        let duration =
            if self.catching.window().is_some() { self.target.duration } else { self.target.duration() };
        Ok(Options { console, duration, ..self.target.session(target, self.interval) })
    }

    /// How to sample, given a pass's own defaults.
    fn sampling(&self, frequency: u64, stack_bytes: Option<u32>) -> sampling::Options {
        sampling::Options {
            frequency: self.frequency.unwrap_or(frequency),
            stack_bytes: self.stack_bytes.or(stack_bytes),
            source: self.stack_source.map(Into::into),
            ring_bytes: self.buffer_size,
            lines: true,
            is_continuous: false,
        }
    }

    fn cpu_pass(&self, finder: Arc<Finder>) -> CpuPass {
        let events = match &self.events[..] {
            [] if self.no_topdown => Events::Plain,
            [] => Events::Topdown,
            lists => Events::Listed(lists.join(",")),
        };
        let sampling = self.sampling(cpu::DEFAULT_FREQUENCY, None);
        let waits = match (self.off_cpu, self.no_waits) {
            (true, _) => Waits::Always,
            (_, true) => Waits::Never,
            _ => Waits::WithBpf,
        };
        CpuPass::new(finder, cpu::Options { events, waits, keeps_arguments: self.arguments, sampling })
    }

    fn memory_pass(&self, finder: Arc<Finder>, earlier: Option<(PathBuf, Recording)>) -> MemoryPass {
        let sampling = self.sampling(memory::DEFAULT_FREQUENCY, Some(memory::DEFAULT_STACK_BYTES));
        let pass = MemoryPass::new(finder, sampling, self.memory_source.map(Into::into));
        // A block is told by its address only while its free would be heard of.
        let pass = if self.heap.heap { pass.beside_others() } else { pass };
        earlier.into_iter().fold(pass, |pass, (path, recording)| pass.added_to(path, recording))
    }

    /// The passes that the flags ask for. Each knows when it runs. `earlier` is the recording that `-i` names.
    fn passes(&self, finder: &Arc<Finder>, earlier: Option<(PathBuf, Recording)>) -> Vec<Box<dyn Pass>> {
        fn boxed(pass: Option<impl Pass + 'static>) -> Option<Box<dyn Pass>> {
            pass.map(|pass| Box::new(pass) as _)
        }
        let (is_new, sched_source) = (self.input.is_none(), self.sched_source.wanted());
        let is_attached = matches!(self.target.target(), Ok(Target::Processes(_)));
        let is_catching = self.catching.window().is_some();
        let has_sched = self.sched || sched_source.is_some() || self.catching.needs_sched();
        let passes = [
            boxed(is_new.then(|| self.cpu_pass(Arc::clone(finder)))),
            boxed(self.memory.then(|| self.memory_pass(Arc::clone(finder), earlier))),
            boxed((is_new && has_sched).then(|| SchedPass::new(sched_source))),
            boxed(self.gpu.pass()),
            boxed(self.heap.options(self.memory).map(|options| HeapPass::new(Arc::clone(finder), options))),
            boxed(
                self.tracing
                    .options(is_new && is_attached && !is_catching, is_catching)
                    .map(|options| TracePass::new(Arc::clone(finder), options)),
            ),
        ];
        passes.into_iter().flatten().collect()
    }

    /// The views that `--report` prints.
    fn views(&self, is_traced: bool, has_accesses: bool) -> impl Iterator<Item = &'static str> {
        let views = [
            self.input.is_none().then_some("summary"),
            is_traced.then_some("trace"),
            self.off_cpu.then_some("time"),
            self.arguments.then_some("processes"),
            self.sched.then_some("sched"),
            self.gpu.gpu.then_some("gpu"),
            self.heap.heap.then_some("heap"),
            has_accesses.then_some("memory"),
        ];
        views.into_iter().flatten()
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.call_graph.answer();
    let options = args.options()?;
    match (&args.input, args.catching.window()) {
        (Some(path), _) => recorder::add_to(args, &options, path),
        (None, Some(length)) => recorder::catch(args, &options, length),
        (None, None) => recorder::record(args, &options),
    }
}
