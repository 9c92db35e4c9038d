//! `stat` and `list`.

use std::collections::BTreeMap;
use std::io;

use stallscope_analyze::stat::{Section, Stat, Total};
use stallscope_analyze::topdown::Analysis;
use stallscope_recording::Unit;

use super::grid::{Cell, Grid, Kind};
use super::{BOLD, DIM, Page, number, percent, seconds};
use crate::counter_names::place;

fn value(total: &Total, count: f64) -> String {
    match (&total.event.scale, total.event.unit) {
        (Some((_, unit)), _) => format!("{count:.2} {unit}"),
        (None, Unit::Nanoseconds) => format!("{:.2} ms", count / 1e6),
        (None, Unit::Count | Unit::Cycles | Unit::Bytes) => number(count as u64),
    }
}

fn metric(name: &str, ratio: f64) -> String {
    match name {
        "cpus_utilized" => format!("{ratio:.2} CPUs used"),
        "ghz" => format!("{ratio:.2} GHz"),
        "ipc" => format!("{ratio:.2} instructions per cycle"),
        _ => format!("{} {}", percent(ratio), name.replace('_', " ")),
    }
}

impl Page<'_> {
    /// `stat`, for an interval that `title` names.
    pub fn stat(&mut self, title: &str, stat: &Stat) -> io::Result<()> {
        let mode = if stat.user_only { ", in user mode only" } else { "" };
        self.paragraph("", BOLD, &format!("{title}, for {}{mode}", seconds(stat.elapsed)))?;
        for part in &stat.parts {
            self.blank()?;
            self.sentence(&place(&part.place))?;
            self.section(part, &stat.model, false)?;
        }
        self.blank()?;
        if !stat.parts.is_empty() {
            self.sentence("Together")?;
        }
        self.section(&stat.whole, &stat.model, true)?;
        self.devices(&stat.devices)?;
        self.blank()
    }

    fn section(&mut self, section: &Section, model: &str, with_unavailable: bool) -> io::Result<()> {
        let mut grid = Grid::new([("Count", Kind::Number), ("Event", Kind::Function), ("", Kind::Name)]);
        let mut missing: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for total in
            section.totals.iter().filter(|total| with_unavailable || total.event.unavailable.is_none())
        {
            match &total.value {
                Err(reason) => missing.entry(reason).or_default().push(&total.event.name),
                Ok(count) => {
                    let remark = (total.running < 0.9995)
                        .then(|| format!("scaled from {} of the time", percent(total.running)));
                    grid.row(
                        [&value(total, *count), &total.event.name, &remark.unwrap_or_default()]
                            .map(Cell::from),
                    );
                }
            }
        }
        grid.write(self)?;
        for (reason, names) in missing {
            self.paragraph("Unavailable: ", DIM, &format!("{} ({reason})", names.join(", ")))?;
        }
        if !section.metrics.is_empty() {
            self.sentence(
                &section
                    .metrics
                    .iter()
                    .map(|(name, ratio)| metric(name, *ratio))
                    .collect::<Vec<_>>()
                    .join(", "),
            )?;
        }
        let Some(topdown) = &section.topdown else { return Ok(()) };
        let names = ["front-end bound", "bad speculation", "retiring", "back-end bound"];
        let share = |(name, share): (&str, Option<f64>)| {
            format!("{name} {}", share.map_or("unavailable".to_owned(), percent))
        };
        let shares: Vec<String> = names.into_iter().zip(topdown.shares.level_1()).map(share).collect();
        self.paragraph("Top-down: ", DIM, &format!("{} ({model})", shares.join(", ")))?;
        self.topdown_details(topdown)
    }

    /// The shares of level 2, and the advice.
    pub(crate) fn topdown_details(&mut self, analysis: &Analysis) -> io::Result<()> {
        let parts: Vec<String> = analysis
            .shares
            .level_2
            .iter()
            .map(|(name, share)| format!("{} {:.0}%", name.replace('_', " "), 100.0 * share))
            .collect();
        if !parts.is_empty() {
            self.paragraph("  ", DIM, &parts.join(", "))?;
        }
        analysis.advice().map_or(Ok(()), |advice| self.paragraph("  ", DIM, advice))
    }

    /// `list`
    pub fn events(&mut self, events: &[(String, &str)]) -> io::Result<()> {
        let mut grid = Grid::new([("Kind", Kind::Name), ("Event", Kind::Function)]);
        events.iter().for_each(|(name, kind)| grid.row([kind, name.as_str()].map(Cell::from)));
        grid.write(self)
    }
}
