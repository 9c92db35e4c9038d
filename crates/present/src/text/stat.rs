//! `stat` and `list`.

use std::io;

use stallscope_analyze::stat::{Section, Stat, Total};
use stallscope_recording::Unit;

use super::grid::{Cell, Grid, Kind};
use super::{BOLD, DIM, Page, number, percent, seconds};
use crate::csv::place;

fn value(total: &Total) -> String {
    match (&total.value, &total.event.scale, total.event.unit) {
        (Err(_), ..) => "unavailable".to_owned(),
        (Ok(value), Some((_, unit)), _) => format!("{value:.2} {unit}"),
        (Ok(value), None, Unit::Nanoseconds) => format!("{:.2} ms", value / 1e6),
        (Ok(value), None, Unit::Count) => number(*value as u64),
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
    /// `stat`, for a stretch that `title` names.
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
        self.blank()
    }

    fn section(&mut self, section: &Section, model: &str, with_unavailable: bool) -> io::Result<()> {
        let mut grid = Grid::new([("Count", Kind::Number), ("Event", Kind::Function), ("", Kind::Name)]);
        for total in
            section.totals.iter().filter(|total| with_unavailable || total.event.unavailable.is_none())
        {
            let remark = match &total.value {
                Err(reason) => reason.clone(),
                Ok(_) if total.running < 0.9995 => {
                    format!("scaled from {} of the time", percent(total.running))
                }
                Ok(_) => String::new(),
            };
            grid.row([&value(total), &total.event.name, &remark].map(Cell::from));
        }
        grid.write(self)?;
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
        self.details(topdown)
    }

    /// `list`
    pub fn events(&mut self, events: &[(String, &str)]) -> io::Result<()> {
        let mut grid = Grid::new([("Kind", Kind::Name), ("Event", Kind::Function)]);
        events.iter().for_each(|(name, kind)| grid.row([kind, name.as_str()].map(Cell::from)));
        grid.write(self)
    }
}
