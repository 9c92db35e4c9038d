use std::io;
use std::process::ExitCode;

use clap::ValueEnum;
use serde_json::Value;
use stallscope_analyze::table::Column;
use stallscope_analyze::{
    Profile, counters, gpu, hot, lines, memory, quality, sched, summary, table, time, topdown, trace, tree,
};
use stallscope_collect::Depth;
use stallscope_present::json;
use stallscope_present::text::Page;

use crate::args::sched::{By, grains};
use crate::args::{FilterArgs, InputArgs, LayoutArgs, SymbolArgs, UsageError, values};
use crate::terminal;

const SUMMARY_ROWS: usize = 12;
const PIPED_ROWS: usize = 25;
const LEAST_PERCENT_IN_TEXT: f64 = 0.5;

/// Show where the time went, from a recording or a perf.data file
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(clap::Args, Default)]
pub(crate) struct ViewArgs {
    /// The view
    #[arg(short = 't', long = "type", alias = "view", value_name = "VIEW", value_enum, default_value_t)]
    view: View,

    /// Group samples as perf report does, by any of comm, pid, tid, dso, sym and srcline
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', value_parser = column, conflicts_with = "view")]
    sort: Vec<Column>,

    /// Print one JSON object, with every row and whole names
    #[arg(long)]
    json: bool,

    /// Accepted for the sake of habits from perf
    #[arg(long = "stdio", hide = true)]
    _stdio: bool,

    /// In summary, hot and topdown, list inlined functions apart from those that they were inlined into
    #[arg(long)]
    inlines: bool,

    /// In callers and trace, show the functions of this name (repeatable; `*` matches anything)
    #[arg(long = "function", value_name = "NAME")]
    functions: Vec<String>,

    /// In sched, whose waits to sum together [default: cgroup]
    #[arg(long, value_name = "WHAT", value_enum)]
    by: Option<By>,
    /// In tree and callers, leave out smaller branches [default: 0.5, and 0 in JSON]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    min_percent: Option<f64>,

    #[command(flatten)]
    layout: LayoutArgs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum View {
    /// What stands out, on one screen
    #[default]
    Summary,
    /// Functions by their samples
    Hot,
    /// The call tree, from the roots down
    Tree,
    /// Hot functions, and who calls them
    Callers,
    /// Source lines by their samples
    Lines,
    /// Why each function stalls: front end, bad speculation or back end
    Topdown,
    /// False and true sharing, and the hottest data
    Memory,
    /// Traced functions: their calls, and how long those took
    Trace,
    /// Each thread's time on a CPU, waiting for one, and blocked
    Time,
    /// Waits for a CPU, and who held it meanwhile
    Sched,
    /// The times and counters of GL frames, and the use of GPUs
    Gpu,
    /// Cut stacks and missing names, with causes and fixes
    Quality,
}

fn column(key: &str) -> Result<Column, String> {
    let key = if key == "symbol" { "sym" } else { key };
    let found = Column::KEYS.iter().find(|(known, _)| *known == key).map(|(_, column)| *column);
    found.ok_or_else(|| format!("the keys are {}", Column::KEYS.map(|(key, _)| key).join(", ")))
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if !args.view.functions.is_empty() && !matches!(args.view.view, View::Callers | View::Trace) {
        return Err(UsageError(
            "--function belongs to the callers view and the trace view; add `-t callers` or `-t trace`",
        )
        .into());
    }
    if args.view.by.is_some() && args.view.view != View::Sched {
        return Err(UsageError(
            "--by belongs to the sched view; add `-t sched`, or group samples with --sort",
        )
        .into());
    }
    let filter = args.filter.filter()?;
    let recording = args.input.load(&args.symbols, args.view.depth())?;
    args.view.show(&Profile::new(&recording, &filter)?)?;
    Ok(ExitCode::SUCCESS)
}

impl ViewArgs {
    pub(crate) fn of(view: View) -> Self {
        Self { view, ..Self::default() }
    }

    fn depth(&self) -> Depth {
        let needs_lines = matches!(self.view, View::Tree | View::Callers | View::Lines | View::Memory)
            || self.sort.contains(&Column::Line);
        if needs_lines || self.inlines { Depth::Lines } else { Depth::Functions }
    }

    fn emit(
        &self,
        rows: Option<usize>,
        as_json: impl FnOnce() -> Value,
        as_text: impl FnOnce(&mut Page<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if self.json {
            terminal::print(false, |out| json::write(out, &as_json()))
        } else {
            self.layout.print(rows, as_text)
        }
    }

    fn unavailable(&self, profile: &Profile<'_>, reason: &str) -> anyhow::Result<()> {
        self.emit(None, || json::unavailable(profile, reason), |page| page.unavailable(profile, reason))
    }

    pub(crate) fn show(&self, profile: &Profile<'_>) -> anyhow::Result<()> {
        let screen = terminal::table_rows();
        let list_rows = screen.or(Some(PIPED_ROWS));
        let least_share =
            self.min_percent.unwrap_or(if self.json { 0.0 } else { LEAST_PERCENT_IN_TEXT }) / 100.0;
        match self.view {
            _ if !self.sort.is_empty() => {
                let rows = table::table(profile, &self.sort);
                self.emit(
                    screen,
                    || json::table(profile, &self.sort, &rows),
                    |page| page.table(profile, &self.sort, &rows),
                )
            }
            View::Summary => {
                let summary = summary::summary(profile, self.inlines);
                self.emit(
                    Some(SUMMARY_ROWS),
                    || json::summary(profile, &summary),
                    |page| page.summary(profile, &summary),
                )
            }
            View::Hot => {
                let (rows, columns) =
                    (hot::hot(profile, self.inlines), counters::columns(profile, self.inlines));
                self.emit(
                    list_rows,
                    || json::hot(profile, &rows, &columns),
                    |page| page.hot(profile, &rows, &columns),
                )
            }
            View::Tree | View::Callers if !profile.event.has_stacks => self.unavailable(
                profile,
                "The recording has no stacks. Record with `stallscope record` or `perf record -g`.",
            ),
            View::Tree => {
                let nodes = tree::tree(profile, least_share);
                self.emit(screen, || json::tree(profile, &nodes), |page| page.tree(profile, &nodes, false))
            }
            View::Callers => {
                // A function that was asked for by name is shown however small it is.
                let least_share =
                    if self.functions.is_empty() || self.min_percent.is_some() { least_share } else { 0.0 };
                let nodes = tree::callers(profile, &self.functions, least_share);
                if nodes.is_empty() && !self.functions.is_empty() {
                    return self.unavailable(profile, "No sampled function has that name. `-t hot -n 0 --wide` lists the names, and `*` matches anything.");
                }
                self.emit(screen, || json::tree(profile, &nodes), |page| page.tree(profile, &nodes, true))
            }
            View::Lines => {
                let rows = lines::lines(profile);
                if rows.iter().all(|row| row.place.is_none()) {
                    return self.unavailable(profile, "No sample has line information. Build with -g, or give the debug files with --symbols DIR.");
                }
                self.emit(list_rows, || json::lines(profile, &rows), |page| page.lines(profile, &rows))
            }
            View::Topdown => match topdown::topdown(profile, self.inlines) {
                Ok(view) => self.emit(
                    list_rows,
                    || json::topdown(profile, &view),
                    |page| page.topdown(profile, &view),
                ),
                Err(reason) => self.unavailable(profile, reason),
            },
            View::Memory => match memory::memory(profile) {
                Ok(view) => {
                    self.emit(list_rows, || json::memory(profile, &view), |page| page.memory(profile, &view))
                }
                Err(reason) => self.unavailable(profile, reason),
            },
            View::Trace => match trace::trace(profile, &self.functions) {
                Ok(view) => {
                    self.emit(list_rows, || json::trace(profile, &view), |page| page.trace(profile, &view))
                }
                Err(reason) => self.unavailable(profile, reason),
            },
            View::Time => match time::time(profile) {
                Ok(view) => {
                    self.emit(list_rows, || json::time(profile, &view), |page| page.time(profile, &view))
                }
                Err(reason) => self.unavailable(profile, reason),
            },
            View::Sched => {
                let accounts =
                    grains(self.by.unwrap_or(By::Cgroup).into()).map(|grain| sched::account(profile, grain));
                match accounts.collect::<Result<Vec<_>, _>>() {
                    Ok(accounts) => self.emit(
                        Some(SUMMARY_ROWS),
                        || json::recorded_sched(profile, &accounts),
                        |page| {
                            accounts.last().map_or(Ok(()), |account| page.recorded_sched(profile, account))
                        },
                    ),
                    Err(reason) => self.unavailable(profile, reason),
                }
            }
            View::Gpu => match gpu::gpu(profile) {
                Ok(view) => {
                    self.emit(list_rows, || json::gpu(profile, &view), |page| page.gpu(profile, &view))
                }
                Err(reason) => self.unavailable(profile, &reason),
            },
            View::Quality => {
                let quality = quality::quality(profile);
                self.emit(
                    list_rows,
                    || json::quality(profile, &quality),
                    |page| page.quality(profile, &quality),
                )
            }
        }
    }
}
