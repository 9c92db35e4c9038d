//! The use of GPUs, for the GPU view and `stat`, and their counters for `list gpu`.

use std::io;

use stallscope_analyze::gpu::{Device, MetricSeries};
use stallscope_gpu_channel::Offer;
use stallscope_recording::GpuMetric;

use super::grid::{Cell, Grid, Kind};
use super::histogram::spark;
use super::{BOLD, DIM, Page, percent, quantity};

const USERS_SHOWN: usize = 5;
const SPARKLINE_WIDTH: usize = 40;

fn mebibytes(bytes: f64) -> String {
    format!("{} MiB", quantity(bytes / f64::from(1 << 20)))
}

/// Its name, mean, peak and sparkline.
fn series_row(series: &MetricSeries) -> [String; 4] {
    let (show, top): (fn(f64) -> String, f64) = match series.metric {
        GpuMetric::Memory | GpuMetric::MemoryTotal => (mebibytes, series.max),
        GpuMetric::Power => (|watts| format!("{watts:.1} W"), series.max),
        _ => (percent, 1.0),
    };
    let name = series.metric.code().trim_end_matches("_bytes").trim_end_matches("_watts").replace('_', " ");
    let line = series
        .thinned(SPARKLINE_WIDTH)
        .into_iter()
        .filter(|_| series.metric != GpuMetric::MemoryTotal)
        .map(|value| spark(value / top));
    [name, show(series.mean), show(series.max), line.collect()]
}

impl Page<'_> {
    /// The use of each GPU.
    pub(crate) fn devices(&mut self, devices: &[Device]) -> io::Result<()> {
        for device in devices {
            self.heading(&crate::printable(&format!(
                "{} ({}), all of its users, from {}",
                device.name, device.id, device.source
            )))?;
            let mut grid = Grid::new([
                ("", Kind::Name),
                ("Mean", Kind::Number),
                ("Peak", Kind::Number),
                ("Over time", Kind::Name),
            ]);
            device.metrics.iter().for_each(|series| grid.row(series_row(series).map(Cell::from)));
            grid.write(self)?;
            let users: Vec<String> = device
                .users
                .iter()
                .take(self.few(USERS_SHOWN))
                .map(|user| {
                    let who = user
                        .name
                        .as_ref()
                        .map_or(format!("pid {}", user.pid), |name| format!("{name} (pid {})", user.pid));
                    [who]
                        .into_iter()
                        .chain(user.busy.map(percent))
                        .chain(user.memory.map(|bytes| mebibytes(bytes as f64)))
                        .collect::<Vec<_>>()
                        .join(" ")
                })
                .collect();
            if !users.is_empty() {
                self.paragraph("Processes: ", DIM, &users.join(", "))?;
                self.omitted(device.users.len() - users.len(), "processes")?;
            }
        }
        Ok(())
    }

    /// `list gpu`
    pub fn gpu_counters(&mut self, driver: &str, offers: &[Offer], is_first: bool) -> io::Result<()> {
        if !is_first {
            self.blank()?;
        }
        self.paragraph("", BOLD, &format!("Counters of {driver}, for --counters"))?;
        let mut grid =
            Grid::new([("Group", Kind::Function), ("At once", Kind::Number), ("Counter", Kind::Function)]);
        for Offer { group, name, limit } in offers {
            grid.row(if group.is_empty() {
                ["portable", "all", name].map(Cell::from)
            } else {
                [group, &limit.map_or("varies".to_owned(), |limit| limit.to_string()), name].map(Cell::from)
            });
        }
        grid.write(self)
    }
}
