//! Making long names fit, by giving up their least telling parts first.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A C++ or Rust name in at most `width` columns. First the paths inside type arguments go, then
/// the arguments from the deepest out, then the leading namespaces.
pub(crate) fn function(name: &str, width: usize) -> String {
    let fits = |candidate: &String| candidate.width() <= width;
    if name.width() <= width {
        return name.to_owned();
    }
    let name = without_inner_paths(
        &name.replace("(anonymous namespace)::", "").replace("::__cxx11", "").replace("::__1", ""),
    );
    let deepest = depths(&name).map(|(_, depth)| depth).max().unwrap_or(0);
    let bare = to_depth(&name, 0);
    let separators =
        depths(&bare).scan(0, |at, (c, depth)| Some((std::mem::replace(at, *at + c.len_utf8()), depth)));
    let tails = separators
        .filter(|(at, depth)| *depth == 0 && bare[*at..].starts_with("::"))
        .map(|(at, _)| format!("…{}", &bare[at..]));
    (0..=deepest.min(4))
        .rev()
        .map(|depth| to_depth(&name, depth))
        .chain(tails)
        .find(fits)
        .unwrap_or_else(|| middle(&bare, width))
}

/// Each character with the number of brackets around it. A bracket itself counts as outside.
fn depths(name: &str) -> impl Iterator<Item = (char, usize)> {
    let mut depth = 0usize;
    name.char_indices().map(move |(at, c)| {
        let before = &name[..at];
        let is_operator = || {
            before.trim_end_matches(['<', '=']).trim_end_matches('>').ends_with("operator")
                || before.ends_with('-')
        };
        match c {
            '<' | '>' if is_operator() => (c, depth),
            '<' | '(' => {
                depth += 1;
                (c, depth - 1)
            }
            '>' | ')' => {
                depth = depth.saturating_sub(1);
                (c, depth)
            }
            _ => (c, depth),
        }
    })
}

/// `Vec<alloc::string::String>` becomes `Vec<String>`.
fn without_inner_paths(name: &str) -> String {
    let mut short = String::new();
    for (c, depth) in depths(name) {
        short.push(c);
        if depth > 0
            && let Some(path) = short.strip_suffix("::")
        {
            let start = path.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
            if start < path.len() {
                short.truncate(start);
            }
        }
    }
    short
}

/// Puts an ellipsis for whatever lies more than `limit` brackets deep. Rust's `<Type as Trait>::`
/// is the function's own name, so it is allowed one more. A lambda's number stays, as all that tells it from the next.
fn to_depth(name: &str, limit: usize) -> String {
    let (mut in_subject, mut in_number) = (name.starts_with('<'), false);
    let mut short = String::new();
    for (c, depth) in depths(name) {
        in_subject &= !(c == '>' && depth == 0);
        in_number = c == '#' || (in_number && c.is_ascii_digit());
        if in_number || depth <= limit + usize::from(in_subject) {
            short.push(c);
        } else if !short.ends_with('…') {
            short.push('…');
        }
    }
    short
}

/// Any text in at most `width` columns, by leaving out its middle.
pub(crate) fn middle(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let take = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        characters
            .take_while(|c| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some())
            .collect()
    };
    let room = width.saturating_sub(1);
    let (start, end) = (take(&mut text.chars(), room / 2), take(&mut text.chars().rev(), room - room / 2));
    start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
}

/// A path in at most `width` columns, by leaving out leading directories.
pub(crate) fn path(path: &str, width: usize) -> String {
    let tails = path.match_indices('/').map(|(at, _)| format!("…{}", &path[at..]));
    let last_resort = || middle(path.rsplit('/').next().unwrap_or(path), width);
    std::iter::once(path.to_owned())
        .chain(tails)
        .find(|candidate| candidate.width() <= width)
        .unwrap_or_else(last_resort)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_telling_parts_go_first() {
        let cpp = "app::Index<std::vector<std::pair<int, std::__cxx11::string> > >::operator<<";
        let rust = "<alloc::vec::Vec<app::model::Row> as core::ops::drop::Drop>::drop";
        for (name, width, expected) in [
            (cpp, 99, cpp),
            (cpp, 60, "app::Index<vector<pair<int, string> > >::operator<<"),
            (cpp, 35, "app::Index<vector<…> >::operator<<"),
            (cpp, 25, "app::Index<…>::operator<<"),
            (cpp, 23, "…::Index<…>::operator<<"),
            (rust, 30, "<Vec<Row> as Drop>::drop"),
            (rust, 22, "<Vec<…> as Drop>::drop"),
            ("Task<Call<main::{lambda()#12}> >::run", 16, "Task<…#12…>::run"),
            ("a_very_long_plain_c_function", 11, "a_ver…ction"),
            ("関数関数関数関数", 7, "関…数"),
        ] {
            assert_eq!(function(name, width), expected);
        }
    }

    #[test]
    fn a_path_keeps_its_end() {
        assert_eq!(path("/srv/app/src/net/poll.c:41", 16), "…/net/poll.c:41");
    }
}
