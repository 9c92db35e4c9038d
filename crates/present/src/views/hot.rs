//! Functions by their samples.

use std::io;

use serde_json::{Map, Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::counters::{Columns, columns};
use stallscope_analyze::hot::{HotFunction, hot};
use stallscope_types::MissReason;

use super::{About, Flag, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, list, merged, with_coverage};
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::{Page, number, percent};

pub(super) struct HotView;

impl View for HotView {
    fn about(&self) -> About {
        About {
            name: "hot",
            help: "Functions by their samples",
            flags: &[Flag::Inlines],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        profile.total.samples > 0
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        let Request { profile, inlines, .. } = *request;
        Ok(text(page, profile, &hot(profile, inlines), &columns(profile, inlines))?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let Request { profile, inlines, .. } = *request;
        Ok(Document::new(json(profile, &hot(profile, inlines), &columns(profile, inlines)), "functions"))
    }
}

fn text(
    page: &mut Page<'_>,
    profile: &Profile<'_>,
    rows: &[HotFunction],
    columns: &Columns,
) -> io::Result<()> {
    page.header_of_functions(profile)?;
    let (shown, rest) = page.fitting(rows);
    functions(page, profile, shown, Some(columns))?;
    page.omitted(rest.len(), "functions")
}

pub(super) fn functions(
    page: &mut Page<'_>,
    profile: &Profile<'_>,
    rows: &[HotFunction],
    columns: Option<&Columns>,
) -> io::Result<()> {
    let counters =
        || columns.into_iter().flat_map(|columns| columns.events.iter().map(move |event| (columns, *event)));
    let names = counters().map(|(_, (id, _))| profile.recording.events[id].name.as_str());
    let numbers = ["Self", "Total", "Samples"].into_iter().chain(names).map(|title| (title, Kind::Number));
    let mut grid = Grid::new(numbers.chain([("Function", Kind::Function), ("Module", Kind::Name)]));
    for row in rows {
        let function = &profile.functions[row.function];
        let total = if profile.event.has_stacks { percent(profile.share(row.total)) } else { "-".to_owned() };
        let counted = counters().map(|(columns, (id, all))| {
            let growth = columns.charges[row.function].get(&id).map_or(0, |charge| charge.growth);
            if all == 0 { "0".to_owned() } else { percent(growth as f64 / all as f64) }
        });
        let numbers =
            [percent(profile.share(row.own)), total, number(row.own.samples)].into_iter().chain(counted);
        grid.row(numbers.map(Cell::from).chain([&function.name, &function.module].map(Cell::from)));
    }
    grid.write(page)
}

pub(super) fn hot_function(profile: &Profile<'_>, row: &HotFunction) -> Value {
    let function = &profile.functions[row.function];
    json!({
        "name": function.name,
        "module": function.module,
        "self": row.own.samples,
        "total": row.total.samples,
        "self_weight": row.own.weight,
        "total_weight": row.total.weight,
        "kernel": function.is_kernel,
        "language": function.language.code(),
        "unresolved": function.miss.map(MissReason::code),
    })
}

fn json(profile: &Profile<'_>, rows: &[HotFunction], columns: &Columns) -> Value {
    let functions = list(rows, |row| {
        let growth = |id| columns.charges[row.function].get(id).map_or(0, |charge| charge.growth);
        let counters: Map<String, Value> = columns
            .events
            .iter()
            .map(|(id, _)| (profile.recording.events[*id].name.clone(), growth(id).into()))
            .collect();
        let function = &profile.functions[row.function];
        let counted = if counters.is_empty() { Value::Null } else { json!({"counters": counters}) };
        merged(
            merged(hot_function(profile, row), counted),
            json!({"plain_name": function.plain_name(), "folded_with": function.folded}),
        )
    });
    with_coverage(profile, json!({"functions": functions}))
}
