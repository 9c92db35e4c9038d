//! CSV: `stat` with a row for each event, metric and top-down share, and any list of a view's JSON.

use std::io::{self, Write};

use serde_json::{Map, Value};
use stallscope_analyze::stat::Stat;
use stallscope_recording::GpuMetric;

use crate::counter_names::{place, unit};
use crate::json::{Document, Field, LongList};
use crate::printable;

const HEADER: [&str; 7] = ["time_ns", "place", "name", "value", "unit", "running", "reason"];
const SHARES: [&str; 4] = ["frontend_bound", "bad_speculation", "retiring", "backend_bound"];

/// A spreadsheet would run a cell that starts like a formula, and a thread can have any name.
fn text(text: &str) -> String {
    format!("{}{}", if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" }, printable(text))
}

/// Writes the rows of `stat`, after the header if `is_first`.
pub fn stat(out: &mut dyn Write, stat: &Stat, is_first: bool) -> io::Result<()> {
    let mut table = ::csv::Writer::from_writer(Vec::new());
    if is_first {
        table.write_record(HEADER)?;
    }
    for section in stat.parts.iter().chain([&stat.whole]) {
        let start = [stat.time.as_nanos().to_string(), text(&place(&section.place))];
        for total in &section.totals {
            let (value, reason) = total.value.as_ref().map_or_else(
                |reason| (String::new(), reason.clone()),
                |value| (value.to_string(), String::new()),
            );
            let cells = [
                text(&total.event.name),
                value,
                unit(total).to_owned(),
                format!("{:.4}", total.running),
                reason,
            ];
            table.write_record(start.iter().chain(&cells))?;
        }
        let shares = section.topdown.iter().flat_map(|topdown| {
            let level_1 = SHARES
                .into_iter()
                .zip(topdown.shares.level_1())
                .filter_map(|(name, share)| Some((name, share?)));
            level_1.chain(topdown.shares.level_2.iter().copied())
        });
        for (name, ratio) in section.metrics.iter().copied().chain(shares) {
            table.write_record(start.iter().map(String::as_str).chain([
                name,
                &format!("{ratio:.4}"),
                "ratio",
                "",
                "",
            ]))?;
        }
    }
    for (device, series) in
        stat.devices.iter().flat_map(|device| device.metrics.iter().map(move |series| (device, series)))
    {
        let unit = match series.metric {
            GpuMetric::Memory | GpuMetric::MemoryTotal => "bytes",
            GpuMetric::Power => "W",
            _ => "ratio",
        };
        let (time, place) = (stat.time.as_nanos().to_string(), text(&format!("GPU {}", device.id)));
        table.write_record([
            &*time,
            &place,
            &text(&series.metric.code()),
            &format!("{:.4}", series.mean),
            unit,
            "",
            "",
        ])?;
    }
    finish(out, table)
}

/// Tables go through memory, because the crate's errors would hide that a pipe was closed.
fn finish(out: &mut dyn Write, table: ::csv::Writer<Vec<u8>>) -> io::Result<()> {
    out.write_all(&table.into_inner().map_err(|error| error.into_error())?)
}

/// The names of the lists of objects in `value`, each followed by those within it, as in `lines.accesses`.
pub fn tables(value: &Value) -> Vec<String> {
    let mut names = Vec::new();
    for (key, rows) in
        value.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key, value.as_array()?)))
    {
        let inner = rows.iter().flat_map(tables).map(|inner| format!("{key}.{inner}"));
        for name in rows.iter().all(Value::is_object).then(|| key.clone()).into_iter().chain(inner) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names
}

/// Adds the plain values in `value` to `row`. Those of an inner object are named as in `counters.vertices`.
fn flatten(prefix: &str, value: &Value, row: &mut Map<String, Value>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        match value {
            Value::Object(_) => flatten(&format!("{prefix}{key}."), value, row),
            Value::Array(items) if !items.is_empty() && items.iter().all(Value::is_string) => {
                row.insert(
                    format!("{prefix}{key}"),
                    items
                        .iter()
                        .filter_map(Value::as_str)
                        .collect::<Vec<_>>()
                        .join(if key == "arguments" { " " } else { " > " })
                        .into(),
                );
            }
            Value::Array(_) => {}
            _ => _ = row.insert(format!("{prefix}{key}"), value.clone()),
        }
    }
}

/// The rows of the list `name`. Those of an inner list begin with the values of the row that they are in.
fn rows(value: &Value, name: &str, outer: &Map<String, Value>, all: &mut Vec<Map<String, Value>>) {
    let (key, inner) = name.split_once('.').map_or((name, None), |(key, inner)| (key, Some(inner)));
    for item in value[key].as_array().into_iter().flatten() {
        let mut row = outer.clone();
        flatten(&inner.map(|_| format!("{key}.")).unwrap_or_default(), item, &mut row);
        match inner {
            Some(inner) => rows(item, inner, &row, all),
            None => all.push(row),
        }
    }
}

/// Writes the list `name` of a view, with a column for each key. An empty list gives nothing.
pub fn table(out: &mut dyn Write, view: &Value, name: &str) -> io::Result<()> {
    let mut all = Vec::new();
    rows(view, name, &Map::new(), &mut all);
    let keys: Map<_, _> = all.iter().flat_map(Map::keys).map(|key| (key.clone(), Value::Null)).collect();
    let cell = |value: Option<&Value>| match value {
        Some(Value::String(string)) => text(string),
        Some(Value::Null) | None => String::new(),
        Some(other) => other.to_string(),
    };
    let rows = all.iter().map(|row| keys.keys().map(|key| cell(row.get(key))));
    write_rows(out, &Vec::from_iter(keys.keys().map(String::as_str)), rows)
}

/// Writes the list `name` of a document.
pub fn document(out: &mut dyn Write, document: Document<'_>, name: &str) -> io::Result<()> {
    let Some(LongList { keys, rows, .. }) = document.long.filter(|long| long.name == name) else {
        return table(out, &document.value, name);
    };
    let cell = |field: Field<'_>| match field {
        Field::Null => String::new(),
        Field::Bool(value) => value.to_string(),
        Field::Unsigned(number) => number.to_string(),
        Field::Signed(number) => number.to_string(),
        Field::Text(string) => text(&string),
    };
    write_rows(out, &keys, rows.map(|fields| fields.into_iter().map(cell)))
}

fn write_rows(
    out: &mut dyn Write,
    keys: &[&str],
    rows: impl Iterator<Item: Iterator<Item = String>>,
) -> io::Result<()> {
    const HELD_BYTES: usize = 1 << 16;
    let (mut table, mut rows) = (::csv::Writer::from_writer(Vec::new()), rows.peekable());
    if !keys.is_empty() && rows.peek().is_some() {
        table.write_record(keys.iter().map(|key| text(key)))?;
    }
    for row in rows {
        table.write_record(row)?;
        if table.get_ref().len() > HELD_BYTES {
            finish(out, std::mem::replace(&mut table, ::csv::Writer::from_writer(Vec::new())))?;
        }
    }
    finish(out, table)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_inner_list_gets_a_row_for_each_item_and_formulas_stay_text() {
        let view = json!({"notes": ["a"], "lines": [{"at": -1, "uses": [{"name": "=1,\"x\"", "in": {"n": 2}}, {"late": null}]}]});
        let mut out = Vec::new();
        table(&mut out, &view, "lines.uses").unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "lines.at,name,in.n,late\n-1,\"'=1,\"\"x\"\"\",2,\n-1,,,\n"
        );
        assert_eq!(tables(&view), ["lines", "lines.uses"]);
    }
}
