//! The memory view.

use std::io;

use stallscope_analyze::Profile;
use stallscope_analyze::memory::{Line, Memory, Verdict};
use stallscope_recording::GapKind;
use stallscope_types::{BlankReason, Direction};

use super::grid::{Cell, Grid, Kind};
use super::{BAD, BOLD, DIM, GOOD, Page, counted, header, number, percent, seconds};

const LINES: usize = 5;
const THREADS: usize = 8;
const USES: usize = 12;
const DATA: usize = 8;
/// The bytes in one row of a map.
const MAP_WIDTH: usize = 64;

fn blank(reason: BlankReason) -> &'static str {
    match reason {
        BlankReason::NoAccess => "were not at a load or store",
        BlankReason::RegistersLost => "had overwritten their address",
        BlankReason::UnknownPath => "came by an unknown path",
        BlankReason::UnsampledRegister => "used a thread-local, masked or vector address",
        BlankReason::InKernel => "were in the kernel",
        BlankReason::NoCode => "were in code that is not at hand",
    }
}

impl Page<'_> {
    /// `report -t memory`
    pub fn memory(&mut self, profile: &Profile<'_>, memory: &Memory<'_>) -> io::Result<()> {
        self.paragraph(
            "",
            BOLD,
            &memory.passes.first().map(|pass| header::describe(&pass.setup)).unwrap_or_default(),
        )?;
        let passes = if memory.passes.len() > 1 {
            format!(" over {} passes", memory.passes.len())
        } else {
            String::new()
        };
        let (samples, length, lost) = (
            counted(memory.samples, "sample"),
            seconds(memory.duration),
            number(memory.gaps(GapKind::LostSamples)),
        );
        self.sentence(&format!(
            "Source: {}. {samples} in {length}{passes}, {lost} lost",
            memory.source.title()
        ))?;
        let blanks = memory
            .blanks
            .iter()
            .map(|(reason, samples)| format!(", {} {}", percent(memory.share(*samples)), blank(*reason)));
        let placed = if memory.placed > 0 {
            format!(" ({} placed by breakpoints)", percent(memory.share(memory.placed)))
        } else {
            String::new()
        };
        self.sentence(&format!(
            "{} gave an access{placed}{}",
            percent(memory.share(memory.resolved())),
            blanks.collect::<String>()
        ))?;
        memory
            .warnings()
            .into_iter()
            .chain(profile.noted_warnings())
            .try_for_each(|warning| self.warning(&warning))?;
        if memory.unjudged.is_some() {
            writeln!(self.out, "\n{BOLD}False sharing could not be judged.{BOLD:#}")?;
        } else if !memory.has_false_sharing() {
            writeln!(self.out, "\n{GOOD}No false sharing detected.{GOOD:#}")?;
        }
        let shown = self.at_most(LINES, &memory.lines);
        shown.iter().try_for_each(|line| self.contended(profile, memory, line))?;
        self.omitted(memory.lines.len() - shown.len(), "contended lines")?;
        self.hot_data(memory)
    }

    fn at_most<'r, T>(&self, usual: usize, rows: &'r [T]) -> &'r [T] {
        &rows[..self.rows.map_or(usize::MAX, |_| usual).min(rows.len())]
    }

    fn contended(&mut self, profile: &Profile<'_>, memory: &Memory<'_>, line: &Line<'_>) -> io::Result<()> {
        self.blank()?;
        let (label, style) = if line.verdict == Verdict::FalseSharing {
            ("False sharing: ", BAD.bold())
        } else {
            ("True sharing: ", BOLD)
        };
        let mut title = format!(
            "{} of the samples, on line {:#x} in {}",
            percent(memory.share(line.samples)),
            line.address.0,
            line.mapping
        );
        title.extend((line.peer_loads > 0).then(|| {
            format!(
                "; {} from another core, {} of them HITM",
                counted(line.peer_loads, "load"),
                number(line.modified_loads)
            )
        }));
        title.extend(line.latency.mean().map(|cycles| format!("; mean latency {cycles} cycles")));
        self.paragraph(label, style, &title)?;
        self.blank()?;
        self.byte_map(line, memory.line_size as usize)?;
        self.blank()?;
        let numbers = [
            ("Bytes", Kind::Number),
            ("Access", Kind::Number),
            ("Samples", Kind::Number),
            ("Tid", Kind::Number),
        ];
        let mut grid = Grid::new(numbers.into_iter().chain([
            ("Variable", Kind::Function),
            ("Function", Kind::Function),
            ("Line", Kind::Path),
        ]));
        let mut uses: Vec<_> = line.uses.iter().enumerate().collect();
        uses.sort_by_key(|(index, used)| {
            (line.conflicts.iter().all(|(a, b)| a != index && b != index), std::cmp::Reverse(used.samples))
        });
        uses.truncate(self.at_most(USES, &line.uses).len());
        uses.sort_by_key(|(index, _)| *index);
        for (_, used) in &uses {
            let last =
                if used.size == 0 { "?".to_owned() } else { (used.offset + (used.size - 1)).to_string() };
            let samples = if used.samples == 0 { "watched".to_owned() } else { number(used.samples) };
            let place = used.site.line.map_or("-".to_owned(), |line| format!("{}:{}", line.file, line.line));
            let cells = [
                &format!("{}-{last}", used.offset),
                used.direction.code(),
                &samples,
                &used.thread.tid.to_string(),
                used.variable.as_deref().unwrap_or("-"),
                &profile.functions[used.site.function].name,
                &place,
            ];
            grid.row(cells.map(Cell::from));
        }
        grid.write(self)?;
        self.omitted(line.uses.len() - uses.len(), "accesses")?;
        self.blank()?;
        self.paragraph("Fix: ", BOLD, &line.fix)
    }

    fn byte_map(&mut self, line: &Line<'_>, line_size: usize) -> io::Result<()> {
        let all = line.byte_map(line_size);
        let rows = self.at_most(THREADS, &all);
        for start in (0..line_size).step_by(MAP_WIDTH) {
            let end = line_size.min(start + MAP_WIDTH);
            let ruler: String = (start..end).step_by(8).map(|offset| format!("{offset:<8}")).collect();
            let mut grid = Grid::new([("W writes, r reads", Kind::Name), (ruler.as_str(), Kind::Number)]);
            for (owner, bytes) in rows {
                let letters = bytes[start..end].iter().map(|byte| {
                    byte.map_or('.', |direction| if direction == Direction::Read { 'r' } else { 'W' })
                });
                grid.row([owner.clone(), letters.collect()].map(Cell::from));
            }
            grid.write(self)?;
        }
        self.omitted(all.len() - rows.len(), "threads")
    }

    fn hot_data(&mut self, memory: &Memory<'_>) -> io::Result<()> {
        if memory.data.is_empty() {
            return Ok(());
        }
        writeln!(self.out, "\n{DIM}Hottest data{DIM:#}")?;
        let has_latency = memory.data.iter().any(|data| data.latency.mean().is_some());
        let numbers = ["Share", "Samples", "Writes"]
            .into_iter()
            .chain(has_latency.then_some("Cycles"))
            .map(|title| (title, Kind::Number));
        let mut grid = Grid::new(numbers.chain([("Variable", Kind::Function), ("Mapping", Kind::Path)]));
        let shown = self.at_most(DATA, &memory.data);
        for data in shown {
            let latency = has_latency.then(|| data.latency.mean().map_or("-".to_owned(), number));
            let numbers = [percent(memory.share(data.samples)), number(data.samples), number(data.writes)]
                .into_iter()
                .chain(latency);
            grid.row(
                numbers.map(Cell::from).chain([data.variable.unwrap_or("-"), data.mapping].map(Cell::from)),
            );
        }
        grid.write(self)?;
        self.omitted(memory.data.len() - shown.len(), "variables and mappings")
    }
}
