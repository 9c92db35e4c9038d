//! A flame graph that stands alone.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Options, from_lines};
use stallscope_analyze::Profile;
use stallscope_analyze::folded::Folded;
use stallscope_recording::Unit;
use stallscope_types::Language;

use crate::text::header;
use crate::{folded, limits, printable};

/// To inferno, a number at the end of a stack is a second count, and `# ` at its start a comment.
fn escaped(mut stack: String) -> String {
    let before_number =
        stack.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').strip_suffix(' ').map(str::len);
    for space in before_number.into_iter().chain(stack.starts_with("# ").then_some(1)) {
        stack.replace_range(space..=space, "\u{a0}");
    }
    stack
}

/// Writes the graph of a profile that has samples.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>) -> io::Result<()> {
    let mut colours = PaletteMap::default();
    for function in profile.functions.table().values() {
        let shade = (function.name.len() * 7 % 40) as u8;
        let colour = match function.language {
            Language::Python => Color::new(110 + shade, 190 + shade, 120 + shade),
            Language::Java => Color::new(165 + shade, 150 + shade, 240),
            Language::Native | Language::Kernel => continue,
        };
        colours.insert(folded::frame(&function.name), colour);
    }
    let (mut options, mut svg) = (Options::default(), Vec::new());
    options.palette_map = Some(&mut colours);
    let (total, counted) = match profile.event.unit {
        Unit::Bytes => (profile.total.weight, "bytes"),
        _ => (profile.total.samples, "samples"),
    };
    options.count_name = counted.to_owned();
    let narrowest_drawn = (total as f64 * options.min_width / 100.0) as u64;
    let (mut folded, mut lines) = (Folded::new(profile, folded::frame), Vec::new());
    folded.prune(narrowest_drawn);
    limits::check_held(folded.size(), limits::USE_A_TREE)?;
    folded.try_for_each(|names, samples| {
        lines.push(format!("{} {samples}", escaped(names.join(";"))));
        io::Result::Ok(())
    })?;
    options.title = printable(
        &profile.recording.cpu_passes().next().map(|pass| header::describe(&pass.setup)).unwrap_or_default(),
    )
    .into_owned();
    options.subtitle = Some(printable(&header::counts(profile)).into_owned());
    options.deterministic = true;
    from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    out.write_all(&svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_not_taken_for_counts_or_comments() {
        assert_eq!(
            ["# a;job 12", "a b;c1"].map(|stack| escaped(stack.into())),
            ["#\u{a0}a;job\u{a0}12", "a b;c1"]
        );
    }
}
