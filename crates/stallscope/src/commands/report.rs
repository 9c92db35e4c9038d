use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use serde_json::Value;
use stallscope_analyze::table::Column;
use stallscope_analyze::{
    Profile, asm, counters, gpu, hot, lines, memory, quality, sched, summary, table, time, topdown, trace,
    tree,
};
use stallscope_collect::{Depth, Loader};
use stallscope_present::text::Page;
use stallscope_present::{Format, html, json};

use crate::args::sched::{By, grains};
use crate::args::{
    CallGraphArgs, DataArgs, FilterArgs, InputArgs, LayoutArgs, SourceArgs, SymbolArgs, UsageError, values,
};
use crate::output::Output;
use crate::terminal;

const SUMMARY_ROWS: usize = 12;
const LINES_IN_PAGE: usize = 3000;
const LISTINGS_IN_PAGE: usize = 40;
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

    #[command(flatten)]
    call_graph: CallGraphArgs,
}

#[derive(clap::Args, Default)]
pub(crate) struct ViewArgs {
    /// The view
    #[arg(short = 't', long = "type", alias = "view", value_name = "VIEW", value_enum, default_value_t)]
    view: View,

    /// Group samples as perf report does, by any of comm, pid, tid, dso, sym and srcline
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', value_parser = column, conflicts_with = "view")]
    sort: Vec<Column>,

    #[command(flatten)]
    data: DataArgs,

    /// Write every view to one web page that works offline
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "csv", "view", "sort", "inlines"])]
    html: Option<PathBuf>,

    /// Accepted for the sake of habits from perf
    #[arg(long = "stdio", hide = true)]
    _stdio: bool,

    /// In summary, hot and topdown, list inlined functions apart from those that they were inlined into
    #[arg(long)]
    inlines: bool,

    /// In callers, asm and trace, show the functions of this name (repeatable; `*` matches anything)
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

    #[command(flatten)]
    sources: SourceArgs,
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
    /// A function's instructions beside its source
    Asm,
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

impl Args {
    /// The words that make another command read the same samples with the same names.
    fn words(&self) -> String {
        [self.filter.flags(), self.symbols.flags()]
            .concat()
            .iter()
            .map(|flag| format!(" {flag}"))
            .chain([self.input.words()])
            .collect()
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.call_graph.answer();
    if !args.view.functions.is_empty() && !matches!(args.view.view, View::Callers | View::Asm | View::Trace) {
        return Err(UsageError(
            "--function belongs to the callers view, the asm view and the trace view; add `-t callers`, `-t asm` or `-t trace`",
        )
        .into());
    }
    if args.view.by.is_some() && args.view.view != View::Sched {
        return Err(UsageError(
            "--by belongs to the sched view; add `-t sched`, or group samples with --sort",
        )
        .into());
    }
    let (filter, view) = (args.filter.filter()?, &args.view);
    let page =
        view.html.as_deref().map(|path| Output::new(Some(path), Format::Page, "--html")).transpose()?;
    let mut recording = args.input.load(&args.symbols, view.depth(), &filter)?;
    let finder = (page.is_some() || view.view == View::Asm).then(|| args.symbols.finder()).transpose()?;
    let loader = finder.map(|finder| Loader { finder, depth: Depth::Lines });
    if let Some(loader) = loader.filter(|loader| loader.seeks_code(&recording)) {
        let profile = Profile::new(&recording, &filter)?;
        let chosen =
            asm::choose(&profile, &view.functions, if page.is_some() { LISTINGS_IN_PAGE } else { 1 });
        let frames: Vec<_> = asm::frames_in(&profile, &chosen).into_iter().map(|(frame, _)| frame).collect();
        loader.add_code(&mut recording, &frames);
    }
    let profile = Profile::new(&recording, &filter)?;
    match page {
        Some(page) => write_page(args, &page, &profile)?,
        None => view.show(&profile, &args.words())?,
    }
    recording.check_streams()?;
    Ok(ExitCode::SUCCESS)
}

fn write_page(args: &Args, page: &Output<'_>, profile: &Profile<'_>) -> anyhow::Result<()> {
    let mut lines = lines::own_lines(profile);
    lines.truncate(LINES_IN_PAGE);
    let listings = asm::listings(profile, &asm::choose(profile, &[], LISTINGS_IN_PAGE));
    let paths = lines
        .iter()
        .filter_map(|row| Some((row.place?.file, row.function)))
        .chain(listings.iter().flat_map(asm::Listing::files));
    let sources = args.view.sources.read(profile, paths)?;
    page.write_page(|out| {
        html::report(out, profile, (&lines, &listings), &sources, (&args.filter.flags(), &args.words()))
    })?;
    if !sources.files.is_empty() {
        terminal::note("It quotes the hot functions' source lines; --no-source leaves those out.");
    }
    Ok(())
}

impl ViewArgs {
    pub(crate) fn of(view: View) -> Self {
        Self { view, ..Self::default() }
    }

    fn depth(&self) -> Depth {
        let needs_lines = matches!(self.view, View::Tree | View::Callers | View::Lines | View::Memory)
            || self.sort.contains(&Column::Line);
        if needs_lines || self.inlines || self.html.is_some() { Depth::Lines } else { Depth::Functions }
    }

    /// The list in the view's JSON that CSV has by default.
    fn main_table(&self) -> &'static str {
        match self.view {
            _ if !self.sort.is_empty() => "rows",
            View::Summary => "findings",
            View::Hot | View::Topdown | View::Trace => "functions",
            View::Tree | View::Callers => "nodes",
            View::Lines => "lines",
            View::Asm => "functions.instructions",
            View::Memory => "lines.accesses",
            View::Time => "threads",
            View::Sched => json::sched_key(self.by.unwrap_or(By::Cgroup).into()),
            View::Gpu => "frames",
            View::Quality => "unresolved",
        }
    }

    fn emit(
        &self,
        rows: Option<usize>,
        as_json: impl FnOnce() -> Value,
        as_text: impl FnOnce(&mut Page<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if self.data.is_wanted() {
            self.data.print(&as_json(), self.main_table())
        } else {
            self.layout.print(rows, as_text)
        }
    }

    fn emit_tree(
        &self,
        profile: &Profile<'_>,
        nodes: impl Iterator<Item = tree::Node>,
    ) -> anyhow::Result<()> {
        if self.data.is_wanted() {
            return self.data.print_long(json::tree(profile, nodes));
        }
        let (nodes, is_callers) = (Vec::from_iter(nodes), self.view == View::Callers);
        self.layout.print(terminal::table_rows(), |page| page.tree(profile, &nodes, is_callers))
    }

    fn unavailable(&self, profile: &Profile<'_>, reason: &str) -> anyhow::Result<()> {
        self.emit(None, || json::unavailable(profile, reason), |page| page.unavailable(profile, reason))
    }

    /// `files` are the words that name the recording in a command.
    pub(crate) fn show(&self, profile: &Profile<'_>, files: &str) -> anyhow::Result<()> {
        let screen = terminal::table_rows();
        let list_rows = screen.or(Some(PIPED_ROWS));
        let least_share =
            self.min_percent.unwrap_or(if self.data.is_wanted() { 0.0 } else { LEAST_PERCENT_IN_TEXT })
                / 100.0;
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
                    Some(if summary.findings.is_empty() { SUMMARY_ROWS } else { SUMMARY_ROWS / 2 }),
                    || json::summary(profile, &summary, files),
                    |page| page.summary(profile, &summary, files),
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
            View::Tree => self.emit_tree(profile, tree::tree(profile, least_share).into_iter()),
            View::Callers => {
                // A function that was asked for by name is shown however small it is.
                let least_share =
                    if self.functions.is_empty() || self.min_percent.is_some() { least_share } else { 0.0 };
                let mut nodes = tree::callers(profile, &self.functions, least_share).peekable();
                if nodes.peek().is_none() && !self.functions.is_empty() {
                    return self.unavailable(profile, "No sampled function has that name. `-t hot -n 0 --wide` lists the names, and `*` matches anything.");
                }
                self.emit_tree(profile, nodes)
            }
            View::Lines => {
                let rows = lines::lines(profile);
                if rows.iter().all(|row| row.place.is_none()) {
                    return self.unavailable(profile, "No sample has line information. Build with -g, or give the debug files with --symbols DIR.");
                }
                self.emit(list_rows, || json::lines(profile, &rows), |page| page.lines(profile, &rows))
            }
            View::Asm => match asm::asm(profile, &self.functions) {
                Ok(listings) => {
                    let sources =
                        self.sources.read(profile, listings.iter().flat_map(asm::Listing::files))?;
                    self.emit(
                        list_rows,
                        || json::asm(profile, &listings, &sources),
                        |page| page.asm(profile, &listings, &sources),
                    )
                }
                Err(reason) => self.unavailable(profile, &reason),
            },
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
