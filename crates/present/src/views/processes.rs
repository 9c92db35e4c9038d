//! The tree of the processes that ran, and the chain of them that decided the wall time.

use std::cmp::Reverse;
use std::io;
use std::time::Duration;

use anstyle::Style;
use serde_json::{Value, json};
use stallscope_analyze::processes::{self, ProcessRow, ProcessTree, Step, processes};
use stallscope_analyze::{Profile, SaturatingSum};
use stallscope_recording::Exit;

use super::{About, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, list, nanoseconds, with_coverage};
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::{BOLD, DIM, Page, brief, number, percent, seconds};

const CHART_WIDTH: usize = 20;
/// Narrower text has no chart.
const WIDTH_FOR_CHART: usize = 100;
const DEEPEST_INDENT: usize = 12;
const STEPS: usize = 8;
/// A step of less than this part of the wall time is not worth a line.
const LEAST_STEP: f64 = 0.01;
const ROWS_IN_PAGE: usize = 2000;

pub(super) struct ProcessesView;

impl View for ProcessesView {
    fn about(&self) -> About {
        About {
            name: "processes",
            help: "The tree of processes, and the chain of them that decided the wall time",
            flags: &[],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        processes::has_data(profile)
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        Ok(text(page, request.profile, &processes(request.profile)?)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let view = json(&processes(request.profile)?, None);
        Ok(Document::new(with_coverage(request.profile, view), "processes"))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        json!({"processes": processes(request.profile).ok().map(|tree| json(&tree, Some(ROWS_IN_PAGE)))})
    }
}

/// The indices of the `most` rows that matter most, in the tree's order. A process matters as much as its descendants do.
fn main_rows(rows: &[ProcessRow], most: Option<usize>) -> Vec<usize> {
    let (mut weights, mut below) =
        (vec![Default::default(); rows.len()], Vec::<(usize, (Duration, Duration))>::new());
    for (index, row) in rows.iter().enumerate().rev() {
        let children = std::iter::from_fn(|| below.pop_if(|(depth, _)| *depth > row.depth));
        weights[index] =
            children.map(|(_, weight)| weight).fold((row.critical.max(row.cpu), row.wall), Ord::max);
        below.push((row.depth, weights[index]));
    }
    let mut indices = Vec::from_iter(0..rows.len());
    indices.sort_by_key(|index| Reverse(weights[*index]));
    indices.truncate(most.unwrap_or(usize::MAX));
    indices.sort_unstable();
    indices
}

/// Its life within `whole`, with the part that decided the wall time in black.
fn chart(row: &ProcessRow, steps: &[Step], whole: Duration) -> String {
    let width = whole / CHART_WIDTH as u32;
    let cell = |place: u32| {
        let (from, to) = (width * place, width * (place + 1));
        let decided: Duration =
            steps.iter().map(|it| (it.start + it.length).min(to).saturating_sub(it.start.max(from))).sum();
        match row.start < to && row.end() >= from {
            true if decided > (row.end().min(to) - row.start.max(from)) / 2 => '█',
            true => '▒',
            false => '·',
        }
    };
    (0..CHART_WIDTH as u32).map(cell).collect()
}

fn bytes(count: u64) -> String {
    format!("{:.1} MiB", count as f64 / f64::from(1 << 20))
}

fn status(row: &ProcessRow) -> String {
    match row.exit {
        Some(Exit::Signal(signal)) => format!("signal {signal}"),
        Some(exit) => exit.code().to_string(),
        None if row.life.end.is_some() => "-".to_owned(),
        None => "running".to_owned(),
    }
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, tree: &ProcessTree) -> io::Result<()> {
    let cpu = tree.rows.iter().map(|row| row.cpu).saturating_sum();
    page.title_of(profile.passes().next())?;
    let count = match tree.rows.len() {
        1 => "1 process".to_owned(),
        count => format!("{} processes", number(count as u64)),
    };
    let (length, cpu) = (seconds(profile.coverage.duration), seconds(cpu));
    page.sentence(&match profile.chooses_time() {
        true => {
            format!("{count} ran in the chosen {length}. Their figures are those of the whole recording.")
        }
        false => format!("{count} in {length}, with {cpu} on a CPU"),
    })?;
    profile.warnings().iter().try_for_each(|warning| page.warning(warning))?;
    page.blank()?;

    let has_chart = page.width.is_none_or(|width| width >= WIDTH_FOR_CHART);
    let titles = ["Start", "Wall", "CPU", "Peak RSS", "Status", "PID"]
        .into_iter()
        .chain(has_chart.then_some("█ critical  ▒ other"));
    let mut grid = Grid::new(titles.map(|title| (title, Kind::Number)).chain([("Process", Kind::Name)]));
    let (shown, whole) =
        (main_rows(&tree.rows, page.rows), tree.rows.iter().map(ProcessRow::end).max().unwrap_or_default());
    let mut steps = vec![Vec::new(); tree.rows.len()];
    tree.critical_path.iter().for_each(|step| steps[step.row].push(*step));
    for (index, row) in shown.iter().map(|index| (*index, &tree.rows[*index])) {
        let start = row.life.start.map_or("before".to_owned(), |_| format!("{:.3}", row.start.as_secs_f64()));
        let figures = [
            start,
            brief(row.wall),
            brief(row.cpu),
            row.life.peak_rss.map_or("-".to_owned(), bytes),
            status(row),
            row.life.pid.to_string(),
        ];
        let cells =
            figures.into_iter().chain(has_chart.then(|| chart(row, &steps[index], whole))).map(Cell::from);
        let name = Cell { prefix: " ".repeat(row.depth.min(DEEPEST_INDENT)), ..row.title().into() };
        let is_step = row.depth > 0 && row.critical.div_duration_f64(whole) >= LEAST_STEP;
        grid.styled_row(if is_step { BOLD } else { Style::new() }, cells.chain([name]));
    }
    grid.write(page)?;
    page.omitted(tree.rows.len() - shown.len(), "lighter processes")?;
    critical_path(page, tree)?;
    if tree.rows.len() > 1 && tree.rows.iter().all(|row| row.life.arguments.is_none()) {
        page.paragraph("More: ", DIM, "record with --arguments to see what each process worked on.")?;
    }
    Ok(())
}

fn critical_path(page: &mut Page<'_>, tree: &ProcessTree) -> io::Result<()> {
    let mut steps: Vec<&ProcessRow> = tree.rows.iter().filter(|row| !row.critical.is_zero()).collect();
    if steps.len() < 2 {
        return Ok(());
    }
    let (count, whole) = (steps.len(), steps.iter().map(|row| row.critical).saturating_sum());
    steps.retain(|row| page.rows.is_none() || row.critical.div_duration_f64(whole) >= LEAST_STEP);
    steps.sort_by_key(|row| Reverse(row.critical));
    steps.truncate(page.few(STEPS));
    steps.sort_by_key(|row| (row.run, row.start));
    page.heading("Critical path: the processes that decided the wall time, in order")?;
    let numbers = ["Decided", "Share", "PID"].map(|title| (title, Kind::Number));
    let mut grid = Grid::new(numbers.into_iter().chain([("Process", Kind::Name)]));
    for row in &steps {
        grid.row(
            [
                brief(row.critical),
                percent(row.critical.div_duration_f64(whole)),
                row.life.pid.to_string(),
                row.title(),
            ]
            .map(Cell::from),
        );
    }
    grid.write(page)?;
    page.omitted(count - steps.len(), "of the shorter steps")
}

fn json(tree: &ProcessTree, most: Option<usize>) -> Value {
    let shown = main_rows(&tree.rows, most);
    let processes = list(shown.iter().map(|index| &tree.rows[*index]), |row| {
        json!({
            "pid": row.life.pid.0,
            "parent": (row.life.parent.0 != 0).then_some(row.life.parent.0),
            "name": row.life.name,
            "arguments": row.life.arguments,
            "subject": row.subject,
            "start_ns": nanoseconds(row.start),
            "wall_ns": nanoseconds(row.wall),
            "cpu_ns": nanoseconds(row.cpu),
            "peak_rss_bytes": row.life.peak_rss,
            "exit_status": row.exit.map(Exit::code),
            "critical_ns": nanoseconds(row.critical),
            "started_before": row.life.start.is_none(),
            "still_running": row.life.end.is_none(),
            "depth": row.depth,
            "run": row.run,
        })
    });
    let steps =
        tree.critical_path.iter().filter_map(|step| Some((step, shown.binary_search(&step.row).ok()?)));
    let critical_path = list(steps, |(step, index)| {
        let life = &tree.rows[step.row].life;
        json!({"index": index, "pid": life.pid.0, "name": life.name, "start_ns": nanoseconds(step.start), "wall_ns": nanoseconds(step.length)})
    });
    json!({"count": tree.rows.len(), "processes": processes, "critical_path": critical_path})
}
