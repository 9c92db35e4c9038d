use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use stallscope_analyze::Profile;
use stallscope_collect::{Depth, is_recording};
use stallscope_present::{folded, pprof};

use crate::args::{FilterArgs, InputArgs, SymbolArgs, UsageError};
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
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let output = args.output.as_deref().filter(|path| *path != Path::new("-"));
    if let Some(path) = output {
        ensure!(
            !holds_recording(path),
            "{} is a recording, and would be lost; give -o another name",
            path.display()
        );
    }
    if matches!(args.format, Format::Pprof) && output.is_none() && io::stdout().is_terminal() {
        return Err(
            UsageError("pprof is a binary format; name a file with -o, or redirect the output").into()
        );
    }
    let filter = args.filter.filter()?;
    let recording = args.input.load(&args.symbols, Depth::Lines)?;
    let profile = Profile::new(&recording, &filter)?;
    profile.warnings().iter().for_each(|warning| terminal::warning(warning));
    let write = |out: &mut dyn Write| match args.format {
        Format::Folded => folded::write(out, &profile),
        Format::Pprof => pprof::write(out, &profile),
    };
    match output {
        Some(path) => File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path)
            .map(BufWriter::new)
            .and_then(|mut file| write(&mut file).and_then(|()| file.flush()))
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => terminal::print(false, write)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn holds_recording(path: &Path) -> bool {
    let mut start = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && is_recording(&start)
}
