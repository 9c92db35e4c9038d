//! Tables whose columns line up and together fit the page.

use std::io;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::{BOLD, Page, shorten};
use crate::printable;

const GAP: usize = 2;
/// No column is squeezed below this.
const NARROWEST: usize = 12;

/// What a column holds, which decides how it is aligned and shortened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    Name,
    Function,
    Path,
}

/// A cell's text, between a prefix and a suffix that are never shortened.
#[derive(Default)]
pub(super) struct Cell {
    pub(super) prefix: String,
    pub(super) text: String,
    pub(super) suffix: &'static str,
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: printable(text.as_ref()).into_owned(), ..Self::default() }
    }
}

impl Cell {
    fn frame_width(&self) -> usize {
        self.prefix.width() + self.suffix.width()
    }

    fn fit(&self, kind: Kind, width: usize) -> String {
        let room = width.saturating_sub(self.frame_width()).max(1);
        let text = match kind {
            Kind::Number | Kind::Name => shorten::middle(&self.text, room),
            Kind::Function => shorten::function(&self.text, room),
            Kind::Path => shorten::path(&self.text, room),
        };
        format!("{}{text}{}", self.prefix, self.suffix)
    }
}

pub(super) struct Grid {
    kinds: Vec<Kind>,
    rows: Vec<(Style, Vec<Cell>)>,
}

impl Grid {
    pub(super) fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Kind)>) -> Self {
        let (titles, kinds): (Vec<Cell>, _) =
            columns.into_iter().map(|(title, kind)| (Cell::from(title), kind)).unzip();
        Self { kinds, rows: vec![(BOLD, titles)] }
    }

    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.styled_row(Style::new(), cells);
    }

    pub(super) fn styled_row(&mut self, style: Style, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push((style, cells.into_iter().collect()));
    }

    /// Each column's width. Room is taken from the widest, a function counting for half its width.
    fn widths(&self, page_width: Option<usize>) -> Vec<usize> {
        let limit = page_width.unwrap_or(usize::MAX);
        let needed = |column: usize| {
            self.rows.iter().map(|(_, cells)| cells[column].text.width() + cells[column].frame_width()).max()
        };
        let mut widths: Vec<usize> =
            (0..self.kinds.len()).map(|column| needed(column).unwrap_or(0).min(limit)).collect();
        while widths.iter().sum::<usize>() + GAP * (widths.len() - 1) > limit {
            let flexible = (0..widths.len())
                .filter(|column| self.kinds[*column] != Kind::Number && widths[*column] > NARROWEST);
            let weight =
                |column: &usize| widths[*column] * if self.kinds[*column] == Kind::Name { 2 } else { 1 };
            let Some(widest) = flexible.max_by_key(weight) else { break };
            widths[widest] -= 1;
        }
        widths
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        let widths = self.widths(page.width);
        for (style, cells) in &self.rows {
            let padded = cells.iter().zip(&self.kinds).zip(&widths).map(|((cell, kind), width)| {
                let text = cell.fit(*kind, *width);
                let padding = " ".repeat(width.saturating_sub(text.width()));
                if *kind == Kind::Number { padding + &text } else { text + &padding }
            });
            writeln!(
                page.out,
                "{style}{}{style:#}",
                padded.collect::<Vec<_>>().join(&" ".repeat(GAP)).trim_end()
            )?;
        }
        Ok(())
    }
}
