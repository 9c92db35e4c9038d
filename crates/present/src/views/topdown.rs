//! Why each function stalls.

use std::io;

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::topdown::{self, Analysis, Shares, Topdown, topdown};

use super::{About, Flag, Request, SymbolDetail, View, ViewError, shortened};
use crate::json::counters::analysis;
use crate::json::{Document, list, merged, nanoseconds, with_coverage};
use crate::printable;
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::{BOLD, DIM, Page, percent, shorten};

const BAR_WIDTH: usize = 20;
/// Letters, so that the bar can be read without colour.
const BAR_LETTERS: [&str; 4] = ["F", "S", "R", "B"];
/// This many functions get their level 2 and advice.
const DETAILED: usize = 3;

pub(super) struct TopdownView;

impl View for TopdownView {
    fn about(&self) -> About {
        About {
            name: "topdown",
            help: "Why each function stalls: front end, bad speculation or back end",
            flags: &[Flag::Inlines],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        topdown::has_data(profile)
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        Ok(text(page, request.profile, &topdown(request.profile, request.inlines)?)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        Ok(Document::new(json(request.profile, &topdown(request.profile, request.inlines)?), "functions"))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        let view = topdown(request.profile, false).ok();
        json!({"topdown": view.map(|view| shortened(json(request.profile, &view), "functions"))})
    }
}

fn bar(shares: &Shares) -> String {
    let (mut bar, mut covered) = (String::new(), 0.0);
    for (letter, share) in BAR_LETTERS.into_iter().zip(shares.level_1()) {
        covered += share.unwrap_or(0.0);
        let end = ((covered * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
        bar += &letter.repeat(end.saturating_sub(bar.len()));
    }
    format!("{bar:.<BAR_WIDTH$}")
}

fn decimal(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.2}"))
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, topdown: &Topdown) -> io::Result<()> {
    page.header(profile)?;
    topdown.dead_counters.iter().try_for_each(|warning| page.warning(warning))?;
    let has_shares = topdown.total.shares.level_1() != [None; 4];
    let titles: &[&str] = if has_shares {
        &["Front", "Spec", "Retire", "Back", "Slots"]
    } else {
        &["Cache MPKI", "Branch MPKI"]
    };
    let columns = ["Self", "IPC"].iter().chain(titles).map(|title| (*title, Kind::Number));
    let mut grid = Grid::new(columns.chain([("Function", Kind::Function)]));
    let mut add = |share: f64, analysis: &Analysis, name: Cell| {
        let shares = analysis
            .shares
            .level_1()
            .map(|share| share.map_or("-".to_owned(), |share| format!("{:.0}%", 100.0 * share)));
        let cells = match has_shares {
            true => shares.into_iter().chain([bar(&analysis.shares)]).collect(),
            false => vec![decimal(analysis.cache_mpki), decimal(analysis.branch_mpki)],
        };
        grid.row(
            [percent(share), decimal(analysis.ipc)].into_iter().chain(cells).map(Cell::from).chain([name]),
        );
    };
    let is_complete = page.rows.is_none();
    page.rows = page.rows.map(|rows| rows.div_ceil(2));
    let (shown, rest) = page.fitting(&topdown.functions);
    add(1.0, &topdown.total, "[all]".into());
    for row in shown {
        let name = Cell {
            suffix: if row.few_samples { " ?" } else { "" },
            ..Cell::from(&profile.functions[row.function].name)
        };
        add(profile.share(row.own), &row.analysis, name);
    }
    grid.write(page)?;
    page.omitted(rest.len(), "functions")?;
    let trusted = shown.iter().filter(|row| !row.few_samples && has_shares);
    for row in trusted.take(if is_complete { usize::MAX } else { DETAILED }) {
        let name = shorten::function(
            &printable(&profile.functions[row.function].name),
            page.width.unwrap_or(usize::MAX),
        );
        writeln!(page.out, "\n{BOLD}{name}{BOLD:#}")?;
        page.topdown_details(&row.analysis)?;
    }
    page.blank()?;
    let legend = match has_shares {
        true => "F front-end bound, S bad speculation, R retiring, B back-end bound",
        false => "the four shares were not measured. MPKI is misses in a thousand instructions",
    };
    page.paragraph(
        "Model: ",
        DIM,
        &format!("{}; {legend}; - unavailable; ? too few samples to trust.", topdown.model),
    )
}

fn json(profile: &Profile<'_>, topdown: &Topdown) -> Value {
    let functions = list(&topdown.functions, |row| {
        let function = &profile.functions[row.function];
        let identity = json!({
            "name": function.name,
            "module": function.module,
            "samples": row.own.samples,
            "cpu_ns": profile.cpu_time(row.own).map(nanoseconds),
            "few_samples": row.few_samples,
        });
        merged(identity, analysis(&row.analysis))
    });
    with_coverage(
        profile,
        json!({"model": topdown.model, "total": analysis(&topdown.total), "functions": functions, "dead_counters": topdown.dead_counters}),
    )
}
