use std::process::ExitCode;

use stallscope_collect::doctor::examine;
use stallscope_present::json;

use crate::args::{LayoutArgs, SymbolArgs};
use crate::terminal;

/// Say what works on this machine, and how to enable the rest
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let checks = examine(&SymbolArgs::default().finder()?, crate::args::gpu::LAYERS);
    if args.json {
        terminal::print(false, |out| json::write(out, &json::doctor(&checks)))?;
    } else {
        LayoutArgs::default().print(None, |page| page.doctor(&checks))?;
    }
    Ok(ExitCode::SUCCESS)
}
