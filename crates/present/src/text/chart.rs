//! The small timeline of the summary.

use std::io;
use std::time::Duration;

use stallscope_analyze::Profile;
use stallscope_analyze::chart::{Bin, Chart};
use stallscope_analyze::words::{local, quantity};
use stallscope_types::Timestamp;

use super::{DIM, Page};

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LABEL_WIDTH: usize = 8;
const PEAK: &str = " peak ";
/// Fewer threads than this that were held up at once are not worth a row.
const NOTABLE_STALL: f64 = 0.05;
/// From this length on, moments are given as times of day.
const LONG: Duration = Duration::from_secs(60);

impl Page<'_> {
    /// `marked` is a moment to point at.
    pub(crate) fn chart(
        &mut self,
        profile: &Profile<'_>,
        chart: &Chart,
        marked: Option<Duration>,
    ) -> io::Result<()> {
        let (count, only) =
            (chart.bins.len(), profile.passes().next().filter(|_| profile.passes().count() == 1));
        let length = chart.step.saturating_mul(count as u32);
        let origin = only.and_then(|pass| pass.setup.start_unix_ns).filter(|_| length >= LONG);
        let moment = |bin: usize| {
            let at = chart.start.saturating_add(chart.step.saturating_mul(bin as u32));
            match origin {
                Some(origin) => local(Timestamp(origin.cast_unsigned()).plus(at)).strftime("%T").to_string(),
                None => format!("{:.2} s", at.as_secs_f64()),
            }
        };
        let has_stalls = chart.bins.iter().any(|bin| bin.stalled >= NOTABLE_STALL);
        let row = |is_stall: bool| {
            let value = |bin: &Bin| if is_stall { bin.stalled } else { bin.running };
            let values = chart.bins.iter().map(value).enumerate().rev();
            let (index, peak) = values.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
            let cell = |bin: &Bin| match value(bin) / peak {
                _ if !bin.is_recorded => '·',
                share if share > 0.0 => {
                    LEVELS[((share * LEVELS.len() as f64).round() as usize).clamp(1, LEVELS.len()) - 1]
                }
                _ => ' ',
            };
            let cells = String::from_iter(chart.bins.iter().map(cell));
            let (label, peak) = match (is_stall, chart.has_cpu_time) {
                (true, _) => ("Held up", format!("{} threads", quantity(peak))),
                (_, true) => ("CPU", format!("{:.0}%", 100.0 * peak)),
                _ => ("Samples", format!("{}/s", quantity(peak))),
            };
            (label, cells, format!("{peak} at {}", moment(index)))
        };
        let rows = Vec::from_iter([false].into_iter().chain(has_stalls.then_some(true)).map(row));
        let fits =
            |peak: &str| self.width.is_none_or(|it| LABEL_WIDTH + count + PEAK.len() + peak.len() <= it);
        let has_room = rows.iter().all(|(_, _, peak)| fits(peak));
        for (label, cells, peak) in &rows {
            let peak = if has_room { format!("{PEAK}{peak}") } else { String::new() };
            writeln!(self.out, "{DIM}{label:LABEL_WIDTH$}{DIM:#}{cells}{DIM}{peak}{DIM:#}")?;
        }
        if let Some(at) = marked {
            writeln!(self.out, "{:1$}^ caught", "", LABEL_WIDTH + chart.bin_at(at))?;
        }
        let (first, last) = (moment(0), moment(count));
        let room = count.saturating_sub(first.len() + 1);
        writeln!(self.out, "{DIM}{:LABEL_WIDTH$}{first} {last:>room$}{DIM:#}", "")?;
        if !has_room {
            let peaks = Vec::from_iter(rows.into_iter().map(|(_, _, peak)| peak)).join(", and ");
            writeln!(self.out, "{DIM}{:LABEL_WIDTH$}{peaks}{DIM:#}", "Peak")?;
        }
        Ok(())
    }
}
