//! Folded stacks, as flame graph tools read them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use stallscope_analyze::Profile;
use stallscope_analyze::folded::folded;

use crate::printable;

/// The format has no escape for its separator, so a semicolon, as in `[u8; 2]`, becomes a comma.
fn frame(name: &str) -> String {
    let name = printable(name).replace(';', ",");
    if name.trim().is_empty() { "[unnamed]".to_owned() } else { name }
}

/// Writes `thread;outermost;...;innermost COUNT` for each distinct stack, in sorted order.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>) -> io::Result<()> {
    lines(profile).iter().try_for_each(|(line, samples)| writeln!(out, "{line} {samples}"))
}

/// Each distinct stack and its samples.
pub(crate) fn lines(profile: &Profile<'_>) -> BTreeMap<String, u64> {
    let names = profile.functions.table().map(|function| frame(&function.name));
    // Functions of one name in two modules make the same line.
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    for (stack, samples) in folded(profile) {
        let mut line = frame(stack.thread);
        line.extend(stack.cut.map(|reason| format!(";[incomplete: {}]", reason.code())));
        line.extend(stack.functions.iter().flat_map(|function| [";", &names[*function]]));
        *lines.entry(line).or_default() += samples;
    }
    lines
}
