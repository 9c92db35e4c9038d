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
pub(crate) enum Kind {
    Number,
    Name,
    Function,
    Path,
}

/// A cell's text, between a prefix and a suffix that are never shortened.
#[derive(Default)]
pub(crate) struct Cell {
    pub(crate) prefix: String,
    pub(crate) text: String,
    pub(crate) suffix: &'static str,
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

type StyledRow = (Style, Vec<Cell>);

pub(crate) struct Grid {
    kinds: Vec<Kind>,
    rows: Vec<StyledRow>,
}

impl Grid {
    pub(crate) fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Kind)>) -> Self {
        let (titles, kinds): (Vec<Cell>, _) =
            columns.into_iter().map(|(title, kind)| (Cell::from(title), kind)).unzip();
        Self { kinds, rows: vec![(BOLD, titles)] }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.styled_row(Style::new(), cells);
    }

    pub(crate) fn styled_row(&mut self, style: Style, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push((style, cells.into_iter().collect()));
    }

    /// Each column's width. Room is taken from the widest, a function counting for half its width.
    fn widths(&self, page_width: Option<usize>, more: impl Iterator<Item = StyledRow>) -> Vec<usize> {
        let (limit, mut widths) = (page_width.unwrap_or(usize::MAX), vec![0; self.kinds.len()]);
        let mut widen = |cells: &[Cell]| {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = (cell.text.width() + cell.frame_width()).min(limit).max(*width);
            }
        };
        self.rows.iter().for_each(|(_, cells)| widen(cells));
        more.for_each(|(_, cells)| widen(&cells));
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

    pub(crate) fn write(&self, page: &mut Page<'_>) -> io::Result<()> {
        self.write_with(page, std::iter::empty())
    }

    /// Writes its rows and then `more`, which may be too many to hold: they are made once to be measured, and again
    /// to be written.
    pub(crate) fn write_with(
        &self,
        page: &mut Page<'_>,
        mut more: impl Iterator<Item = StyledRow> + Clone,
    ) -> io::Result<()> {
        let widths = self.widths(page.width, more.clone());
        let mut write = |(style, cells): &StyledRow| {
            let padded = cells.iter().zip(&self.kinds).zip(&widths).map(|((cell, kind), width)| {
                let text = cell.fit(*kind, *width);
                let padding = " ".repeat(width.saturating_sub(text.width()));
                if *kind == Kind::Number { padding + &text } else { text + &padding }
            });
            writeln!(
                page.out,
                "{style}{}{style:#}",
                padded.collect::<Vec<_>>().join(&" ".repeat(GAP)).trim_end()
            )
        };
        self.rows.iter().try_for_each(&mut write)?;
        more.try_for_each(|row| write(&row))
    }
}
