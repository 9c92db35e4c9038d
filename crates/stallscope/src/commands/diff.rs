use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use stallscope_analyze::diff::{self, Diff, Measure};
use stallscope_analyze::{Filter, Profile};
use stallscope_collect::{Depth, Loader};
use stallscope_present::text::diff::{cost, total_name};
use stallscope_present::{Format, html, json};
use stallscope_recording::Recording;

use crate::args::{DataArgs, FilterArgs, LayoutArgs, SymbolArgs, newest_recording_in, values};
use crate::output::Output;
use crate::terminal;

const ROWS: usize = 15;
const PAST_THRESHOLD: u8 = 3;

/// Compare two recordings, and show what got slower
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The earlier recording or perf.data file
    before: PathBuf,

    /// The later one
    after: PathBuf,

    #[command(flatten)]
    data: DataArgs,

    /// Write a web page with a differential flame graph
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "csv"])]
    html: Option<PathBuf>,

    /// What to compare
    #[arg(long, value_enum, default_value = "time")]
    by: By,

    /// Exit with status 3 if a function or the whole run grew by more than this much of the earlier total, and by more than noise
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    fail_above: Option<f64>,

    #[command(flatten)]
    layout: LayoutArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    sides: SideArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    /// The time of each function in a run of a command, or else in a second
    Time,
    /// Each function's share of its side; --fail-above is then in points
    Share,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Symbols for one side")]
struct SideArgs {
    /// --symbols for BEFORE
    #[arg(long, value_name = "DIR")]
    before_symbols: Vec<PathBuf>,
    /// --sysroot for BEFORE
    #[arg(long, value_name = "DIR")]
    before_sysroot: Option<PathBuf>,
    /// --kallsyms for BEFORE
    #[arg(long, value_name = "FILE")]
    before_kallsyms: Option<PathBuf>,
    /// --vmlinux for BEFORE
    #[arg(long, value_name = "FILE")]
    before_vmlinux: Option<PathBuf>,
    /// --symbols for AFTER
    #[arg(long, value_name = "DIR")]
    after_symbols: Vec<PathBuf>,
    /// --sysroot for AFTER
    #[arg(long, value_name = "DIR")]
    after_sysroot: Option<PathBuf>,
    /// --kallsyms for AFTER
    #[arg(long, value_name = "FILE")]
    after_kallsyms: Option<PathBuf>,
    /// --vmlinux for AFTER
    #[arg(long, value_name = "FILE")]
    after_vmlinux: Option<PathBuf>,
}

/// One side's own places come before those for both.
fn merge(
    common: &SymbolArgs,
    symbols: &[PathBuf],
    [sysroot, kallsyms, vmlinux]: [&Option<PathBuf>; 3],
) -> SymbolArgs {
    let either = |own: &Option<PathBuf>, common: &Option<PathBuf>| own.as_ref().or(common.as_ref()).cloned();
    SymbolArgs {
        symbols: [symbols, &common.symbols].concat(),
        sysroot: either(sysroot, &common.sysroot),
        kallsyms: either(kallsyms, &common.kallsyms),
        vmlinux: either(vmlinux, &common.vmlinux),
    }
}

fn load(path: &Path, symbols: &SymbolArgs, filter: &Filter) -> anyhow::Result<Recording> {
    let loader = Loader { finder: symbols.finder()?, depth: Depth::Functions };
    crate::args::load(&loader, &[newest_recording_in(path)], filter)
}

fn profile<'a>(name: &str, recording: &'a Recording, filter: &Filter) -> anyhow::Result<Profile<'a>> {
    let profile = Profile::new(recording, filter).with_context(|| format!("in {name}"))?;
    ensure!(
        profile.total.samples > 0,
        "{name} has no samples to compare; record again while the target is busy"
    );
    Ok(profile)
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (filter, sides) = (Filter { by_site: true, ..args.filter.filter()? }, &args.sides);
    let page =
        args.html.as_deref().map(|path| Output::new(Some(path), Format::Page, "--html")).transpose()?;
    let before = merge(
        &args.symbols,
        &sides.before_symbols,
        [&sides.before_sysroot, &sides.before_kallsyms, &sides.before_vmlinux],
    );
    let after = merge(
        &args.symbols,
        &sides.after_symbols,
        [&sides.after_sysroot, &sides.after_kallsyms, &sides.after_vmlinux],
    );
    let (before, after) = (load(&args.before, &before, &filter)?, load(&args.after, &after, &filter)?);
    let release = |recording: &Recording| recording.cpu_passes().next()?.setup.machine.kernel_release.clone();
    let shares_list =
        args.symbols.kallsyms.is_some() && sides.before_kallsyms.is_none() && sides.after_kallsyms.is_none();
    if let Some((old, new)) =
        release(&before).zip(release(&after)).filter(|(old, new)| shares_list && old != new)
    {
        bail!(
            "one --kallsyms cannot serve both kernel {old} and kernel {new}; give --before-kallsyms and --after-kallsyms"
        );
    }
    let names = [&args.before, &args.after].map(|path| path.display().to_string());
    let (before, after) = (profile(&names[0], &before, &filter)?, profile(&names[1], &after, &filter)?);

    let by = match args.by {
        By::Time => diff::By::Time,
        By::Share => diff::By::Share,
    };
    let diff = diff::diff(&before, &after, by);
    [&before, &after].iter().try_for_each(|profile| profile.recording.check_streams())?;
    let named = [(names[0].as_str(), &before), (names[1].as_str(), &after)];
    let printed = match page {
        Some(page) => page.write_page(|out| html::comparison(out, named, &diff)),
        None if args.data.is_wanted() => args.data.print(&json::diff(&before, &after, &diff), "functions"),
        None => args.layout.print(Some(ROWS), |page| page.diff(named, &diff)),
    };
    // The verdict stands even if nobody read the table.
    if let Some(limit) = args.fail_above {
        if let Some(obstacle) = diff::obstacle(named, &diff, by) {
            bail!("--fail-above cannot judge: {obstacle}");
        } else if let Some(growth) = regression(&diff, limit, &after.event.name) {
            terminal::status(&format!("{growth}, which is more than --fail-above {limit}."));
            return Ok(ExitCode::from(PAST_THRESHOLD));
        } else if let Some(total) = diff.doubtful_regression(limit) {
            terminal::warning(&format!(
                "{} grew by {:.1}%, but that passes as noise. To know, record for longer or with a higher --repeat.",
                total_name(total, &after.event.name),
                100.0 * total.growth()
            ));
        }
    }
    printed.map(|()| ExitCode::SUCCESS)
}

/// What grew by more than `limit` percent, as a clause.
fn regression(diff: &Diff, limit: f64, event: &str) -> Option<String> {
    let function = diff.regression(limit).map(|worst| match diff.measure {
        Measure::Share => format!("{} grew by {:.1} points", worst.name, 100.0 * worst.growth),
        measure => {
            let cost = cost(measure, worst.after.cost - worst.before.cost);
            format!("{} grew by {cost}, or {:.1}% of the earlier total", worst.name, 100.0 * worst.growth)
        }
    });
    let total = |total| format!("{} grew by {:.1}%", total_name(total, event), 100.0 * total.growth());
    function.or_else(|| diff.total_regression(limit).map(total))
}
