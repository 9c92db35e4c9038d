//! Arguments as they would be typed again.

use std::path::Path;

/// `paths` as words of a shell command, each after a space.
pub(crate) fn as_words<'a>(paths: impl IntoIterator<Item = &'a Path>) -> String {
    paths
        .into_iter()
        .filter_map(|path| Some(format!(" {}", shlex::try_quote(&path.to_string_lossy()).ok()?)))
        .collect()
}
