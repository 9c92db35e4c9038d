//! How much of each process was in memory.

use std::io;

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::resident::{self, ProcessMemory, Reading, ResidentSets, resident};
use stallscope_analyze::words::bytes;

use super::{About, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, list, nanoseconds, with_coverage};
use crate::text::Page;
use crate::text::grid::{Cell, Grid, Kind};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BARS_IN_A_ROW: u32 = 12;

pub(super) struct ResidentView;

impl View for ResidentView {
    fn about(&self) -> About {
        About {
            name: "resident",
            help: "How much of each process was in memory, and whether that keeps growing",
            flags: &[],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        resident::has_data(profile)
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        Ok(text(page, request.profile, &resident(request.profile)?)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let view = json!({"processes": list(&resident(request.profile)?.processes, process)});
        Ok(Document::new(with_coverage(request.profile, view), "processes"))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        json!({"resident": list(resident(request.profile).unwrap_or_default().total, reading)})
    }
}

/// Its anonymous memory over its own time, from zero up.
fn sparkline(process: &ProcessMemory) -> String {
    let ([first, _, last], readings) = (process.outline(), &process.readings);
    let highest = readings.iter().map(|reading| reading.anonymous).max().unwrap_or(0).max(1);
    let bar = |index: u32| {
        let until = first.at + last.at.saturating_sub(first.at) / BARS_IN_A_ROW * index;
        let reading = readings[readings.partition_point(|reading| reading.at <= until).saturating_sub(1)];
        BARS[(reading.anonymous as f64 / highest as f64 * (BARS.len() - 1) as f64).round() as usize]
    };
    (1..=BARS_IN_A_ROW).map(bar).collect()
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, view: &ResidentSets) -> io::Result<()> {
    page.title_of(profile.passes().next())?;
    page.sentence(
        "Anonymous memory at the first reading and the last, that of files at the last, and the highest sum.",
    )?;
    page.blank()?;
    let (shown, rest) = page.fitting(&view.processes);
    let numbers = ["First", "Last", "Growth", "Over time", "Files", "Highest", "Pid"]
        .map(|title| (title, Kind::Number));
    let mut grid = Grid::new(numbers.into_iter().chain([("Process", Kind::Name)]));
    for process in shown {
        let [first, highest, last] = process.outline();
        let cells = [
            bytes(first.anonymous),
            bytes(last.anonymous),
            process.growth.map_or("-".to_owned(), |growth| bytes(growth.per_second as u64) + "/s"),
            sparkline(process),
            bytes(last.file),
            bytes(highest.total()),
            process.pid.to_string(),
            process.name.clone(),
        ];
        grid.row(cells.map(Cell::from));
    }
    grid.write(page)?;
    page.omitted(rest.len(), "processes")
}

fn reading(reading: Reading) -> Value {
    json!({"time_ns": nanoseconds(reading.at), "anonymous_bytes": reading.anonymous, "file_bytes": reading.file})
}

fn process(process: &ProcessMemory) -> Value {
    let [_, highest, last] = process.outline();
    json!({
        "pid": process.pid.0,
        "name": process.name,
        "anonymous_bytes": last.anonymous,
        "file_bytes": last.file,
        "highest_bytes": highest.total(),
        "growth_bytes_per_second": process.growth.map(|growth| growth.per_second.round() as u64),
        "readings": list(process.readings.iter().copied(), reading),
    })
}
