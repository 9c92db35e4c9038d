use std::process::ExitCode;

use stallscope_collect::events::list;
use stallscope_collect::gpu::Layer;
use stallscope_host::Host;
use stallscope_present::json;

use crate::args::LayoutArgs;
use crate::args::gl::LAYER;
use crate::terminal;

/// Show the events that this machine has
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only events whose name contains this, or of this kind (`*` matches anything); `gpu` adds the GL driver's counters
    #[arg(default_value = "", hide_default_value = true)]
    pattern: String,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let events = list(&Host::system(), &args.pattern)?;
    let catalog = (args.pattern == "gpu").then(|| Layer::catalog(LAYER));
    let gpu = catalog
        .as_ref()
        .map(|found| found.as_ref().map(|found| (&*found.driver, &*found.offers)).map_err(String::as_str));
    if args.json {
        let mut listed = json::events(&events);
        gpu.inspect(|gpu| listed["gpu"] = json::gpu_counters(*gpu));
        return terminal::print(false, |out| json::write(out, &listed)).map(|()| ExitCode::SUCCESS);
    }
    if !events.is_empty() {
        LayoutArgs::default().print(None, |page| page.events(&events))?;
    }
    match gpu {
        Some(Ok((driver, offers))) => {
            LayoutArgs::default().print(None, |page| page.gpu_counters(driver, offers))?
        }
        Some(Err(reason)) => terminal::note(&format!("There are no GL counters, because {reason}.")),
        None if events.is_empty() => terminal::note(
            "No event matches. Hardware events need a PMU, and tracepoints need root; see `stallscope doctor`.",
        ),
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}
