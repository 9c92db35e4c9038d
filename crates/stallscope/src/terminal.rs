//! The two output streams. Results go to one, and everything about them to the other.

use std::io::{self, BufWriter, Write};

use anstream::{AutoStream, ColorChoice, StripStream};
use stallscope_present::printable;

/// The width for text that goes to a pipe or a file.
const DEFAULT_WIDTH: usize = 100;

/// Runs `write` on the standard output. With `styled`, colours are kept only where they are wanted.
pub(crate) fn print(
    styled: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut out: Box<dyn Write> = Box::new(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
    if styled && AutoStream::choice(&io::stdout()) == ColorChoice::Never {
        out = Box::new(StripStream::new(out));
    }
    write(&mut out).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        // An output past one of our own limits is refused before any of it is written.
        io::ErrorKind::FileTooLarge if error.raw_os_error().is_none() => error.into(),
        _ => anyhow::Error::new(error).context("cannot write to the standard output"),
    })
}

/// The columns and rows of the terminal on the standard output.
fn size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0)?;
    Some((size.ws_col.into(), size.ws_row.into()))
}

pub(crate) fn width() -> usize {
    let from_environment = || std::env::var("COLUMNS").ok()?.parse().ok();
    size().map(|(columns, _)| columns).or_else(from_environment).unwrap_or(DEFAULT_WIDTH)
}

/// How many rows of a table fit between its header and the prompt, if there is a terminal.
pub(crate) fn table_rows() -> Option<usize> {
    size().map(|(_, rows)| rows.saturating_sub(7).max(10))
}

fn say(label: &str, text: &str) {
    // With the standard error closed there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "{label}{}", printable(text));
}

pub(crate) fn status(text: &str) {
    say("", text);
}

pub(crate) fn note(text: &str) {
    say("note: ", text);
}

pub(crate) fn warning(text: &str) {
    say("warning: ", text);
}

pub(crate) fn error(text: &str) {
    say("error: ", text);
}

/// The error, and each cause that it does not already quote.
pub(crate) fn with_causes(error: &anyhow::Error) -> String {
    let join =
        |text: String, cause: String| if text.contains(&cause) { text } else { format!("{text}: {cause}") };
    error.chain().map(ToString::to_string).reduce(join).unwrap_or_default()
}
