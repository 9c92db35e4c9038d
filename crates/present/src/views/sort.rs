//! Samples grouped by any columns, as `perf report --sort` has them.

use std::io;

use anstyle::Style;
use serde_json::json;
use stallscope_analyze::table::{self, Column, table};
use stallscope_analyze::{Amount, Profile};

use super::lines::place;
use super::{About, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, Field, with_coverage};
use crate::text::Page;
use crate::text::grid::{Cell, Grid, Kind};

/// `report --sort`. It has parameters in place of a name, and so is not in the list of views.
pub struct SortView<'c>(pub &'c [Column]);

impl View for SortView<'_> {
    fn about(&self) -> About {
        let needs =
            if self.0.contains(&Column::Line) { SymbolDetail::Lines } else { SymbolDetail::Functions };
        About { name: "sort", help: "Samples grouped by columns", flags: &[], needs }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        profile.total.samples > 0
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        page.rows = request.rows.or(request.rows.screen);
        Ok(text(page, request.profile, self.0, &table(request.profile, self.0))?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let (profile, mut columns) = (request.profile, Vec::new());
        // An object can have each key only once.
        for column in self.0 {
            if !columns.contains(column) {
                columns.push(*column);
            }
        }
        let rows = table(profile, &columns).into_iter().map(move |(cells, amount)| {
            let fields = cells.into_iter().map(|cell| match cell {
                table::Cell::Name(name) => name.into(),
                table::Cell::Task(number, ..) => Field::Signed(number.cast_signed().into()),
                table::Cell::Function(function) => profile.functions[function].name.as_str().into(),
                table::Cell::Line(place) => place.map_or(Field::Null, |place| {
                    Field::Text(format!("{}:{}", place.file, place.line).into())
                }),
            });
            fields.chain([amount.samples.into(), amount.weight.into()]).collect()
        });
        let keys = columns.iter().map(|column| column.key()).chain(["samples", "weight"]).collect();
        Ok(Document::new(with_coverage(profile, json!({})), "rows").with_rows("rows", keys, rows))
    }
}

fn text(
    page: &mut Page<'_>,
    profile: &Profile<'_>,
    columns: &[Column],
    rows: &[(Vec<table::Cell<'_>>, Amount)],
) -> io::Result<()> {
    page.header_of_functions(profile)?;
    let titles = columns.iter().map(|column| match column {
        Column::Command => ("Command", Kind::Name),
        Column::Process => ("Pid:Command", Kind::Name),
        Column::Thread => ("Tid:Command", Kind::Name),
        Column::Cgroup => ("Cgroup", Kind::Path),
        Column::Module => ("Shared Object", Kind::Name),
        Column::Function => ("Symbol", Kind::Function),
        Column::Line => ("Source:Line", Kind::Path),
    });
    let grid = Grid::new([("Overhead", Kind::Number), ("Samples", Kind::Number)].into_iter().chain(titles));
    let (shown, rest) = page.fitting(rows);
    let row = |(cells, amount): &(Vec<table::Cell<'_>>, Amount)| {
        let cells = cells.iter().map(|cell| match *cell {
            table::Cell::Name(name) => name.into(),
            table::Cell::Task(number, name, _) => format!("{}:{name}", number.cast_signed()).into(),
            table::Cell::Line(line) => place(line),
            table::Cell::Function(id) => {
                let function = &profile.functions[id];
                Cell {
                    prefix: if function.is_kernel { "[k] " } else { "[.] " }.to_owned(),
                    ..Cell::from(&function.name)
                }
            }
        });
        let numbers = [format!("{:.2}%", 100.0 * profile.share(*amount)), amount.samples.to_string()];
        (Style::new(), numbers.map(Cell::from).into_iter().chain(cells).collect())
    };
    grid.write_with(page, shown.iter().map(row))?;
    page.omitted(rest.len(), "rows")
}
