//! Source lines by their samples.

use std::io;

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::lines::{self, HotLine, SourceLine};

use super::{About, Flag, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, list, with_coverage};
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::{Page, number, percent};

pub(super) struct LinesView;

impl View for LinesView {
    fn about(&self) -> About {
        About {
            name: "lines",
            help: "Source lines by their samples",
            flags: &[Flag::Function],
            needs: SymbolDetail::Lines,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        lines::has_data(profile)
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        Ok(text(page, request.profile, &rows(request)?)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        Ok(Document::new(json(request.profile, &rows(request)?), "lines"))
    }
}

fn rows<'a>(request: &Request<'a>) -> Result<Vec<HotLine<'a>>, &'static str> {
    let mut rows = lines::lines(request.profile);
    if !request.functions.is_empty() {
        rows.retain(|row| request.profile.functions[row.function].matches(request.functions));
        if rows.is_empty() {
            return Err(
                "No sample is in a function of that name. `-t hot` lists the names, and `*` matches anything.",
            );
        }
    }
    Some(rows)
        .filter(|rows| rows.iter().any(|row| row.place.is_some()))
        .ok_or(match request.profile.passes().any(|pass| pass.is_of_history()) {
            true => "A history has no lines of native code. Give the programs or their debug files with --symbols DIR.",
            false => "No sample has line information. Build with -g, or give the debug files with --symbols DIR.",
        })
}

pub(super) fn place(place: Option<SourceLine<'_>>) -> Cell {
    place.map_or("[no line information]".to_owned(), |place| format!("{}:{}", place.file, place.line)).into()
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, rows: &[HotLine<'_>]) -> io::Result<()> {
    page.header_of_functions(profile)?;
    let (shown, rest) = page.fitting(rows);
    let mut grid = Grid::new([
        ("Self", Kind::Number),
        ("Samples", Kind::Number),
        ("Line", Kind::Path),
        ("Function", Kind::Function),
    ]);
    for row in shown {
        let (share, samples) = (percent(profile.share(row.own)), number(row.own.samples));
        grid.row([
            share.into(),
            samples.into(),
            place(row.place),
            Cell::from(&profile.functions[row.function].name),
        ]);
    }
    grid.write(page)?;
    page.omitted(rest.len(), "lines")
}

fn json(profile: &Profile<'_>, rows: &[HotLine<'_>]) -> Value {
    let lines = list(rows, |row| {
        let function = &profile.functions[row.function];
        json!({
            "file": row.place.map(|place| place.file),
            "line": row.place.map(|place| place.line),
            "function": function.name,
            "module": function.module,
            "self": row.own.samples,
            "self_weight": row.own.weight,
        })
    });
    with_coverage(profile, json!({"lines": lines}))
}
