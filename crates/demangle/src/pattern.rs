//! Naming a function as a user would.

use wildmatch::WildMatch;

use crate::without_suffixes;

/// How much of a name a pattern covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// All of it.
    Whole,
    /// Its last parts, as `work` does `app::work`.
    Tail,
}

/// A name with `*` and `?`, which may leave out scopes, type arguments and parameters.
pub struct FunctionPattern(WildMatch);

impl FunctionPattern {
    /// Reads `text`.
    pub fn new(text: &str) -> Self {
        Self(WildMatch::new(text))
    }

    /// Whether it is just this text.
    pub fn matches_literally(&self, text: &str) -> bool {
        self.0.matches(text)
    }

    /// How it fits the function `name`, whose C++ parameter list is `parameters`.
    pub fn fit(&self, name: &str, parameters: &str) -> Option<Fit> {
        let forms = [name, without_suffixes(name), &plain_name(name)];
        let fits = |name: &str| self.0.matches(name) || self.0.matches(&format!("{name}{parameters}"));
        let fits_tail =
            |name: &&str| name.match_indices([':', '.', '/']).any(|(at, _)| fits(&name[at + 1..]));
        forms
            .into_iter()
            .any(fits)
            .then_some(Fit::Whole)
            .or_else(|| forms[1..].iter().any(fits_tail).then_some(Fit::Tail))
    }
}

/// A function's name without its type arguments, its parameters and the suffix of a specialised copy.
pub fn plain_name(name: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0usize);
    for letter in without_suffixes(name).replace("::<", "<").replace("->", "").chars() {
        let follows_name = plain.ends_with(|last: char| last.is_alphanumeric() || last == '_')
            && !plain.ends_with("operator");
        match letter {
            '<' | '[' | '(' if depth > 0 || follows_name => depth += 1,
            '>' | ']' | ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => plain.push(letter),
            _ => {}
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::Fit::{Tail, Whole};
    use super::*;

    #[test]
    fn a_pattern_fits_the_names_that_a_user_would_write() {
        for (pattern, name, parameters, expected) in [
            ("work", "work.constprop.0", "", Some(Whole)),
            ("work", "worker", "", None),
            ("wor*", "worker", "", Some(Whole)),
            ("app::work(int)", "app::work", "(int)", Some(Whole)),
            ("app::work(long)", "app::work", "(int)", None),
            ("work", "app::work", "(int)", Some(Tail)),
            ("work", "app::work(int)", "", Some(Tail)),
            ("work", "app::work<std::pair<int, long>>", "()", Some(Tail)),
            ("app::work", "app::work::<u8>", "", Some(Whole)),
            ("main.work", "main.work[go.shape.int]", "", Some(Whole)),
            ("Len", "bytes.(*Buffer).Len", "", Some(Tail)),
            ("app::operator<", "app::operator<", "(A, A)", Some(Whole)),
            ("main", "main.partition", "", None),
        ] {
            assert_eq!(FunctionPattern::new(pattern).fit(name, parameters), expected, "{pattern} {name}");
        }
    }
}
