//! Folded stacks, as flame graph tools read them.

use std::io::{self, Write};

use stallscope_analyze::Profile;
use stallscope_analyze::folded::Folded;

use crate::{limits, printable};

/// The format has no escape for its separator, so a semicolon, as in `[u8; 2]`, becomes a comma.
pub(crate) fn frame(name: &str) -> String {
    let name = printable(name).replace(';', ",");
    if name.trim().is_empty() { "[unnamed]".to_owned() } else { name }
}

/// Writes `thread;outermost;...;innermost COUNT` for each distinct stack, in the order of the names.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>) -> io::Result<()> {
    let (folded, mut line) = (Folded::new(profile, frame), String::new());
    limits::check_streamed(folded.size(), limits::USE_A_TREE)?;
    folded.try_for_each(|names, samples| {
        line.clear();
        line.extend(names.iter().flat_map(|name| [";", name]).skip(1));
        writeln!(out, "{line} {samples}")
    })
}
