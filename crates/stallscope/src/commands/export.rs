use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use stallscope_analyze::Profile;
use stallscope_collect::Depth;
use stallscope_present::{self as present, firefox, folded, perfetto, pprof, svg};

use crate::args::{FilterArgs, InputArgs, SymbolArgs, UsageError};
use crate::output::Output;
use crate::terminal;

/// Convert a recording for other tools
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// The format
    #[arg(long, value_enum)]
    format: Format,

    /// The file to write [default: the standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One line for each stack, as flame graph tools read
    Folded,
    /// Compressed protocol buffers, for `go tool pprof`, Parca and Pyroscope
    Pprof,
    /// A flame graph that stands alone
    Svg,
    /// For profiler.firefox.com, with calls, waits and frames as markers
    Firefox,
    /// For ui.perfetto.dev: samples, calls, waits and frames on one timeline
    Perfetto,
}

type Write = fn(&mut dyn io::Write, &Profile<'_>) -> io::Result<()>;

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (format, write): (_, Write) = match args.format {
        Format::Folded => (present::Format::Folded, folded::write),
        Format::Pprof => (present::Format::Pprof, pprof::write),
        Format::Svg => (present::Format::Svg, svg::write),
        Format::Firefox => (present::Format::Firefox, firefox::write),
        Format::Perfetto => (present::Format::Perfetto, perfetto::write),
    };
    let output = Output::new(args.output.as_deref(), format, "-o")?;
    if matches!(args.format, Format::Pprof | Format::Perfetto)
        && output.path.is_none()
        && io::stdout().is_terminal()
    {
        return Err(UsageError("that is a binary format; name a file with -o, or redirect the output").into());
    }
    let filter = args.filter.filter()?;
    let recording = args.input.load(&args.symbols, Depth::Lines, &filter)?;
    let profile = Profile::new(&recording, &filter)?;
    let thinned = firefox::warning(&profile).filter(|_| matches!(args.format, Format::Firefox));
    profile.warnings().iter().chain(&thinned).for_each(|warning| terminal::warning(warning));
    ensure!(
        profile.total.samples > 0 || !matches!(args.format, Format::Svg),
        "there are no samples to draw; record while the target is busy, or choose more with the filters"
    );
    // A file is replaced only by a whole result.
    let whole = || recording.check_streams().map_err(io::Error::other);
    output.write(|out| write(out, &profile).and_then(|()| whole())).map(|()| ExitCode::SUCCESS)
}
