use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use stallscope_analyze::table::Column;
use stallscope_analyze::{FunctionId, Profile, asm};
use stallscope_collect::{Depth, Loader};
use stallscope_present::views::{self, Flag, Request, SortView, SymbolDetail, VIEWS, View};
use stallscope_present::{Format, html};
use stallscope_recording::Recording;

use crate::args::sched::By;
use crate::args::{
    CallGraphArgs, DataArgs, FilterArgs, InputArgs, LayoutArgs, SourceArgs, SymbolArgs, UsageError, values,
};
use crate::output::Output;
use crate::terminal;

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

#[derive(clap::Args)]
struct ViewArgs {
    /// The view
    #[arg(short = 't', long = "type", alias = "view", value_name = "VIEW", value_parser = view_parser(), default_value = VIEWS[0].about().name)]
    view: &'static dyn View,

    /// Group samples as perf report does, by any of comm, pid, tid, cgroup, dso, sym and srcline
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

    #[arg(long, help = help(Flag::Inlines, "list inlined functions apart from those that they were inlined into"))]
    inlines: bool,

    #[arg(long = "function", value_name = "NAME")]
    #[arg(help = help(Flag::Function, "show the functions of this name (repeatable; `*` matches anything)"))]
    functions: Vec<String>,

    #[arg(long, value_name = "WHAT", value_enum)]
    #[arg(help = help(Flag::By, "whose waits to sum together [default: cgroup]"))]
    by: Option<By>,

    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    #[arg(help = help(Flag::MinPercent, "leave out smaller branches [default: 0.5, and 0 in JSON]"))]
    min_percent: Option<f64>,

    #[command(flatten)]
    layout: LayoutArgs,

    #[command(flatten)]
    sources: SourceArgs,
}

fn view_parser() -> impl TypedValueParser<Value = &'static dyn View> {
    let values = VIEWS.iter().map(|view| PossibleValue::new(view.about().name).help(view.about().help));
    PossibleValuesParser::new(values).try_map(|name| views::named(&name).ok_or("there is no such view"))
}

/// The views that `flag` belongs to, each as `phrase` puts its name, in the form "a, b and c".
fn views_with(flag: Flag, conjunction: &str, phrase: impl Fn(&str) -> String) -> String {
    let owners = VIEWS.iter().map(|view| view.about()).filter(|about| about.flags.contains(&flag));
    let phrases: Vec<String> = owners.map(|about| phrase(about.name)).collect();
    match &phrases[..] {
        [most @ .., last] if !most.is_empty() => format!("{} {conjunction} {last}", most.join(", ")),
        _ => phrases.concat(),
    }
}

fn help(flag: Flag, effect: &str) -> String {
    format!("In {}, {effect}", views_with(flag, "and", str::to_owned))
}

fn column(key: &str) -> Result<Column, String> {
    let key = if key == "symbol" { "sym" } else { key };
    let found = Column::KEYS.iter().find(|(known, _)| *known == key).map(|(_, column)| *column);
    found.ok_or_else(|| format!("the keys are {}", Column::KEYS.map(|(key, _)| key).join(", ")))
}

impl Args {
    /// The words that make another command read the same files with the same names.
    fn words(&self, recording: &Recording) -> String {
        self.symbols
            .flags()
            .iter()
            .map(|flag| format!(" {flag}"))
            .chain([self.input.words(recording)])
            .collect()
    }
}

impl ViewArgs {
    /// Refuses the flags that would choose something which `view` does not show.
    fn check_flags(&self, view: &dyn View) -> Result<(), UsageError> {
        let given = [
            (Flag::Function, !self.functions.is_empty(), "--function", ""),
            (Flag::By, self.by.is_some(), "--by", ", or group samples with --sort"),
        ];
        for (flag, is_given, name, otherwise) in given {
            if is_given && !view.about().flags.contains(&flag) {
                let owners = views_with(flag, "and", |view| format!("the {view} view"));
                let choices = views_with(flag, "or", |view| format!("`-t {view}`"));
                return Err(UsageError(
                    format!("{name} belongs to {owners}; add {choices}{otherwise}").leak(),
                ));
            }
        }
        Ok(())
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.call_graph.answer();
    let (options, sorted) = (&args.view, SortView(&args.view.sort));
    let view = if options.sort.is_empty() { options.view } else { &sorted };
    options.check_flags(view)?;
    let (filter, needs) = (args.filter.filter()?, view.about().needs);
    let page =
        options.html.as_deref().map(|path| Output::new(Some(path), Format::Page, "--html")).transpose()?;
    let needs_lines = needs == SymbolDetail::Lines || options.inlines || page.is_some();
    let mut recording =
        args.input.load(&args.symbols, if needs_lines { Depth::Lines } else { Depth::Functions }, &filter)?;
    if needs == SymbolDetail::Code || page.is_some() {
        options.sources.check()?;
        let loader = Loader { finder: args.symbols.finder()?, depth: Depth::Lines };
        if loader.seeks_code(&recording) {
            let profile = Profile::new(&recording, &filter)?;
            let count = if page.is_some() { html::LISTINGS } else { 1 };
            let frames = asm::frames_in(&profile, &asm::choose(&profile, &options.functions, count));
            let frames: Vec<_> = frames.into_iter().map(|(frame, _)| frame).collect();
            loader.add_code(&mut recording, &frames);
        }
    }
    let (profile, quotes_source) = (Profile::new(&recording, &filter)?, Cell::new(false));
    let request = Request {
        profile: &profile,
        filters: &args.filter.flags(),
        files: &args.words(&recording),
        functions: &options.functions,
        inlines: options.inlines,
        by: options.by.map(Into::into),
        min_percent: options.min_percent,
        rows: options.layout.rows(),
        read_sources: &|wanted: &[(&str, FunctionId)]| {
            let sources = options.sources.read(&profile, wanted);
            quotes_source.set(!sources.files.is_empty());
            sources
        },
    };
    if let Some(page) = page {
        page.write_page(|out| html::report(out, &request))?;
        if quotes_source.get() {
            terminal::note("It quotes the hot functions' source lines; --no-source leaves those out.");
        }
    } else if options.data.is_wanted() {
        options.data.print_document(views::document(view, &request)?)?;
    } else {
        options.layout.print(None, |page| views::write_text(view, &request, page))?;
    }
    recording.check_streams()?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the view that `-t` calls `name`, as `report` does without flags. `files` are the words that name the
/// recording in a command.
pub(crate) fn show(name: &str, profile: &Profile<'_>, files: &str) -> anyhow::Result<()> {
    let (view, layout) =
        (views::named(name).with_context(|| format!("there is no view `{name}`"))?, LayoutArgs::default());
    let request = Request { files, rows: layout.rows(), ..Request::new(profile) };
    layout.print(None, |page| views::write_text(view, &request, page))
}
