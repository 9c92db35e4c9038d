use std::io;

use stallscope_present::text::Page;
use stallscope_present::views::Rows;

use crate::terminal;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Layout of text")]
pub(crate) struct LayoutArgs {
    /// Show at most this many rows; 0 shows all [default: what fits a screen]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    /// Do not shorten names to fit the screen
    #[arg(long)]
    wide: bool,
}

impl LayoutArgs {
    pub(crate) fn rows(&self) -> Rows {
        Rows { limit: self.limit, screen: terminal::table_rows() }
    }

    /// Prints a page of text that has `default_rows` unless the user chose.
    pub(crate) fn print(
        &self,
        default_rows: Option<usize>,
        write: impl FnOnce(&mut Page<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let rows = self.rows().or(default_rows);
        terminal::print(true, |out| write(&mut Page { out, width: (!self.wide).then(terminal::width), rows }))
    }
}
