//! The text of source lines, which is not in a recording.

use std::collections::BTreeMap;

use stallscope_analyze::lines::SourceLine;

const LONGEST_LINE: usize = 200;

/// The source files that were found.
#[derive(Default)]
pub struct Sources {
    /// The lines of each, by the path that the recording has.
    pub files: BTreeMap<String, Vec<String>>,
    /// Why others are not shown, as sentences.
    pub notes: Vec<String>,
}

impl Sources {
    /// The text of a line, without its indentation.
    pub(crate) fn text(&self, place: SourceLine<'_>) -> Option<String> {
        let line = self.files.get(place.file)?.get(place.line.checked_sub(1)? as usize)?;
        Some(line.trim().replace('\t', " ").chars().take(LONGEST_LINE).collect())
    }
}
