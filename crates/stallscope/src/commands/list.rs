use std::process::ExitCode;

use stallscope_collect::events::list;
use stallscope_host::Host;
use stallscope_present::json;

use crate::args::LayoutArgs;
use crate::terminal;

/// Show the events that this machine has
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only events whose name contains this, or of this kind (`*` matches anything)
    #[arg(default_value = "", hide_default_value = true)]
    pattern: String,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let events = list(&Host::system(), &args.pattern)?;
    if args.json {
        terminal::print(false, |out| json::write(out, &json::events(&events)))?;
    } else if events.is_empty() {
        terminal::note(
            "No event matches. Hardware events need a PMU, and tracepoints need root; see `stallscope doctor`.",
        );
    } else {
        LayoutArgs::default().print(None, |page| page.events(&events))?;
    }
    Ok(ExitCode::SUCCESS)
}
