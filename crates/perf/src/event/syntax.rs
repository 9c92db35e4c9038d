//! The punctuation of a list of events: commas, braces and modifiers.

use super::{EventError, Modifiers, syntax};

/// Splits at the commas that are neither in braces nor between a PMU's slashes.
pub(super) fn split_list(list: &str) -> Result<Vec<&str>, EventError> {
    let (mut parts, mut start, mut event_start) = (Vec::new(), 0, 0);
    let (mut in_braces, mut in_slashes) = (false, false);
    for (at, character) in list.char_indices() {
        match character {
            // A breakpoint has a lone slash before its length.
            '/' if !list[event_start..].trim_start().starts_with("mem:") => in_slashes = !in_slashes,
            '{' if !in_braces => (in_braces, event_start) = (true, at + 1),
            '}' if in_braces => in_braces = false,
            '{' | '}' => return Err(syntax(list, "groups look like {a,b} and do not nest")),
            ',' if !in_slashes => {
                event_start = at + 1;
                if !in_braces {
                    parts.push(list[std::mem::replace(&mut start, at + 1)..at].trim());
                }
            }
            _ => {}
        }
    }
    parts.push(list[start..].trim());
    match (in_braces, in_slashes) {
        (true, _) => {
            Err(syntax(list, "a group lacks its closing brace; quote it, so that the shell leaves it alone"))
        }
        (_, true) => Err(syntax(list, "a PMU's event looks like pmu/term=value/, with both slashes")),
        _ if parts.contains(&"") => Err(syntax(list, "a name is missing from the list")),
        _ => Ok(parts),
    }
}

impl Modifiers {
    /// These, with `letters` added; `None` if those are not all modifiers.
    pub(super) fn with(mut self, letters: &str) -> Option<Self> {
        for letter in letters.chars() {
            match letter {
                'u' => self.modes[0] = true,
                'k' => self.modes[1] = true,
                'h' => self.modes[2] = true,
                'H' => self.machines[0] = true,
                'G' => self.machines[1] = true,
                'I' => self.skip_idle = true,
                'p' => self.precision = (self.precision + 1).min(3),
                'P' => (self.precision, self.most_precise) = (3, true),
                'D' => self.pinned = true,
                'S' => self.read = true,
                _ => return None,
            }
        }
        Some(self)
    }
}

/// A decimal number, or a hexadecimal one after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}
