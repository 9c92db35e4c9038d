use std::process::ExitCode;

use stallscope_analyze::Profile;
use stallscope_collect::Depth;
use stallscope_present::{memory, script, trace};

use crate::args::{FilterArgs, InputArgs, SymbolArgs};
use crate::terminal;

/// Print the records of a recording one at a time
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// The kind of record
    #[arg(short = 't', long = "type", value_name = "TYPE", value_enum, default_value_t)]
    kind: Kind,

    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Kind {
    /// Each sample with its stack
    #[default]
    Samples,
    /// Each pair of accesses that contend for a cache line
    Memory,
    /// Each traced call with its duration, indented by its depth
    Trace,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let filter = args.filter.filter()?;
    let recording = args.input.load(&args.symbols, Depth::Lines, &filter)?;
    let profile = Profile::new(&recording, &filter)?;
    let warn = |warnings: Vec<String>| warnings.iter().for_each(|warning| terminal::warning(warning));
    match args.kind {
        Kind::Samples => {
            warn(profile.warnings());
            terminal::print(false, |out| script::write(out, &profile))?;
        }
        Kind::Memory => match stallscope_analyze::memory::memory(&profile) {
            Ok(view) => {
                warn(view.warnings());
                terminal::print(false, |out| memory::write(out, &profile, &view))?;
            }
            Err(reason) => terminal::note(reason),
        },
        Kind::Trace => match stallscope_analyze::trace::passes(&profile) {
            Ok(passes) => {
                for pass in &passes {
                    warn(pass.warnings());
                    terminal::print(false, |out| trace::write(out, &profile, pass))?;
                }
            }
            Err(reason) => terminal::note(reason),
        },
    }
    recording.check_streams()?;
    Ok(ExitCode::SUCCESS)
}
