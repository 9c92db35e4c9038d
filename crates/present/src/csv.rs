//! `stat` as CSV: one row for each event, metric and top-down share.

use std::io::{self, Write};

use stallscope_analyze::stat::{Stat, Total};
use stallscope_recording::{GpuMetric, Place, Unit};

use crate::printable;

const HEADER: [&str; 7] = ["time_ns", "place", "name", "value", "unit", "running", "reason"];
const SHARES: [&str; 4] = ["frontend_bound", "bad_speculation", "retiring", "backend_bound"];

pub(crate) fn unit(total: &Total) -> &str {
    match (&total.event.scale, total.event.unit) {
        (Some((_, unit)), _) => unit,
        (None, Unit::Nanoseconds) => "ns",
        (None, Unit::Count) => "count",
    }
}

/// What to call a part of a target.
pub(crate) fn place(place: &Place) -> String {
    let thread = place.thread.as_ref().map(|(tid, name)| format!("{name} ({tid})"));
    thread
        .or(place.cgroup.clone())
        .or(place.cpu.map(|cpu| format!("CPU {cpu}")))
        .unwrap_or_else(|| "all".to_owned())
}

/// A spreadsheet would run a cell that starts like a formula, and a thread can have any name.
fn text(text: &str) -> String {
    format!("{}{}", if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" }, printable(text))
}

/// Writes the rows of `stat`, after the header if `is_first`.
pub fn stat(out: &mut dyn Write, stat: &Stat, is_first: bool) -> io::Result<()> {
    // Through memory, because the crate's errors would hide that a pipe was closed.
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
    for (device, course) in
        stat.devices.iter().flat_map(|device| device.courses.iter().map(move |course| (device, course)))
    {
        let unit = match course.metric {
            GpuMetric::Memory | GpuMetric::MemoryTotal => "bytes",
            GpuMetric::Power => "W",
            _ => "ratio",
        };
        let (time, place) = (stat.time.as_nanos().to_string(), text(&format!("GPU {}", device.id)));
        table.write_record([
            &*time,
            &place,
            &text(&course.metric.code()),
            &format!("{:.4}", course.mean),
            unit,
            "",
            "",
        ])?;
    }
    out.write_all(&table.into_inner().map_err(|error| error.into_error())?)
}
