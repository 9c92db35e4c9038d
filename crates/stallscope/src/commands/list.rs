use std::process::ExitCode;

use stallscope_collect::events::list;
use stallscope_collect::gpu::Catalog;
use stallscope_host::Host;
use stallscope_present::json;

use crate::args::LayoutArgs;
use crate::args::gpu::LAYERS;
use crate::terminal;

/// Show the events that this machine has
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only events whose name contains this, or of this kind (`*` matches anything); `gpu` adds the counters of the GL and Vulkan drivers
    #[arg(default_value = "", hide_default_value = true)]
    pattern: String,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let events = list(&Host::system(), &args.pattern)?;
    let gpu = (args.pattern == "gpu").then(|| (Catalog::of_gl(LAYERS), Catalog::of_vulkan(LAYERS)));
    if args.json {
        let mut listed = json::events(&events);
        if let Some((gl, vulkan)) = &gpu {
            let counters = |catalog: &Catalog| json::gpu_counters(&catalog.driver, &catalog.offers);
            listed["gpu"] = json::availability(gl.as_ref().map(counters));
            listed["vulkan"] = json::availability(
                vulkan
                    .as_ref()
                    .map(|all| serde_json::json!({"devices": Vec::from_iter(all.iter().map(counters))})),
            );
        }
        return terminal::print(false, |out| json::write(out, &listed)).map(|()| ExitCode::SUCCESS);
    }
    let Some((gl, vulkan)) = gpu else {
        match events.is_empty() {
            true => terminal::note(
                "No event matches. Hardware events need a PMU, and tracepoints need root; see `stallscope doctor`.",
            ),
            false => LayoutArgs::default().print(None, |page| page.events(&events))?,
        }
        return Ok(ExitCode::SUCCESS);
    };
    LayoutArgs::default().print(None, |page| {
        if !events.is_empty() {
            page.events(&events)?;
        }
        gl.iter().chain(vulkan.iter().flatten()).enumerate().try_for_each(|(index, catalog)| {
            page.gpu_counters(&catalog.driver, &catalog.offers, index == 0 && events.is_empty())
        })
    })?;
    for (api, reason) in [("GL", gl.err()), ("Vulkan", vulkan.err())] {
        reason.inspect(|reason| terminal::note(&format!("There are no {api} counters, because {reason}.")));
    }
    Ok(ExitCode::SUCCESS)
}
