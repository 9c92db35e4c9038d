use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use stallscope_analyze::gpu::live::Recent;
use stallscope_collect::gpu::{GpuSources, Layers, is_default_counter, names_counter};
use stallscope_host::Host;
use stallscope_present::hud;
use stallscope_recording::Gpu;
use stallscope_session::{Interrupts, Launched};

use crate::args::gpu::{CounterArgs, LAYERS};
use crate::args::values;
use crate::console::STDERR;
use crate::stopwatch::Stopwatch;
use crate::terminal;

const REDRAW: Duration = Duration::from_millis(50);

/// Draw live graphs of frame times and GPU counters over an OpenGL or Vulkan program
#[derive(clap::Args)]
#[command(mut_arg("counters", |arg| arg.help("The counters to show, as NAME, GROUP/NAME or NAME*; `stallscope list gpu` shows them [default: vertices,primitives,fragment_invocations,samples_passed, and for Vulkan compute_invocations]")))]
pub(crate) struct Args {
    #[command(flatten)]
    counters: CounterArgs,

    /// Send the command SIGTERM after this long [default: when it ends]
    #[arg(short, long, value_name = "SEC", value_parser = values::positive_seconds)]
    duration: Option<Duration>,

    /// The program, and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND", required = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (host, wanted) = (Host::system(), args.counters.names());
    let mut sources =
        GpuSources::start(&host, Some(Layers::new(LAYERS, &args.counters.settings(None, true))?));
    let launched = Launched::start(&STDERR, &args.command, true, args.duration, |command| {
        sources.layers.iter().for_each(|layers| layers.add_to(command));
        command.spawn()
    })?;
    let (started, interrupts) = (Instant::now(), Interrupts::catch()?);
    let stopwatch = Stopwatch {
        started,
        duration: args.duration,
        roots: Vec::new(),
        launched: launched.as_ref(),
        interrupts,
    };
    let is_wanted = |name: &str| {
        wanted.is_empty()
            || !(is_default_counter(name) || name == "compute_invocations")
            || wanted.iter().any(|wanted| names_counter(wanted, "", name))
    };
    let (mut recent, mut is_over) = (Recent::default(), false);
    while !is_over {
        is_over = stopwatch.ends_before(started.elapsed() + REDRAW);
        let mut arrived = Gpu::default();
        sources.drain(&mut arrived).iter().for_each(|problem| terminal::warning(problem));
        let has_frames = !arrived.frames.is_empty();
        recent.add(arrived);
        if let Some(layers) = sources.layers.as_ref().filter(|_| has_frames) {
            layers.show(&hud::picture(&recent.graphs(is_wanted)));
        }
    }
    stopwatch.stop();
    launched.map(Launched::finish);
    if !recent.has_frames() {
        terminal::warning(
            "The command showed no frames with OpenGL or Vulkan, so there was no HUD. Programs that are static or 32-bit, or that change their user or drop capabilities, are not seen.",
        );
    }
    Ok(ExitCode::SUCCESS)
}
