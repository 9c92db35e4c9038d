//! The views as text for a person. Styles are always written; the stream strips them where they
//! are not wanted.

mod diff;
mod doctor;
mod gpu;
mod grid;
mod header;
mod histogram;
mod hot;
mod memory;
mod quality;
mod sched;
mod shorten;
mod stat;
mod summary;
mod time;
mod topdown;
mod trace;
mod tree;

use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};

use crate::printable;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const BAD: Style = AnsiColor::Red.on_default();
const GOOD: Style = AnsiColor::Green.on_default();

/// Sentences are wrapped to at most this, however wide the screen.
const WIDEST_PARAGRAPH: usize = 110;

/// Where text goes, and how much room there is.
pub struct Page<'a> {
    /// The destination.
    pub out: &'a mut dyn Write,
    /// The columns that a line may take; `None` to shorten nothing.
    pub width: Option<usize>,
    /// The rows that a table may have; `None` for all.
    pub rows: Option<usize>,
}

impl Page<'_> {
    /// Writes `text` after `label`, wrapped, with later lines indented to match.
    fn paragraph(&mut self, label: &str, style: Style, text: &str) -> io::Result<()> {
        let indent = " ".repeat(label.len());
        let width =
            self.width.unwrap_or(usize::MAX).min(WIDEST_PARAGRAPH).saturating_sub(label.len()).max(20);
        // A path or an option that is broken over two lines cannot be copied.
        let options = textwrap::Options::new(width)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for (number, line) in textwrap::wrap(&printable(text), options).iter().enumerate() {
            match number {
                0 => writeln!(self.out, "{style}{label}{style:#}{line}")?,
                _ => writeln!(self.out, "{indent}{line}")?,
            }
        }
        Ok(())
    }

    fn sentence(&mut self, text: &str) -> io::Result<()> {
        self.paragraph("", Style::new(), text)
    }

    fn warning(&mut self, text: &str) -> io::Result<()> {
        self.paragraph("Warning: ", WARNING, text)
    }

    fn blank(&mut self) -> io::Result<()> {
        writeln!(self.out)
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "\n{BOLD}{text}{BOLD:#}")
    }

    /// Splits `rows` into those that fit and the rest.
    fn fitting<'r, T>(&self, rows: &'r [T]) -> (&'r [T], &'r [T]) {
        rows.split_at(self.rows.unwrap_or(usize::MAX).min(rows.len()))
    }

    /// Says that `count` rows are left out.
    fn omitted(&mut self, count: usize, what: &str) -> io::Result<()> {
        if count == 0 {
            return Ok(());
        }
        writeln!(self.out, "{DIM}… and {} more {what}; -n 0 shows all.{DIM:#}", number(count as u64))
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// `12,345`
fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A whole number if it is one or is large, and else two decimals.
pub(crate) fn quantity(value: f64) -> String {
    if value >= 100.0 || (value >= 0.0 && value.fract() == 0.0) {
        number(value.round() as u64)
    } else {
        format!("{value:.2}")
    }
}

/// `1 sample`, `12,345 samples`
fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

fn seconds(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.2} s"),
    }
}

/// Three digits and the unit that suits them, as in `2.01 ms`.
pub fn brief(duration: Duration) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let nanoseconds = duration.as_nanos() as f64;
    match units.into_iter().map(|(size, unit)| (nanoseconds / size, unit)).find(|(value, _)| *value >= 0.9995)
    {
        Some((value, unit)) => {
            format!("{value:.*} {unit}", usize::from(value < 99.95) + usize::from(value < 9.995))
        }
        None => format!("{nanoseconds} ns"),
    }
}
