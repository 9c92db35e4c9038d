//! What tells a function from others of its name, and how to say that briefly.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

/// What is known of a function besides its name. An empty text or a zero is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) parameters: String,
    /// The path of its module.
    pub(crate) module: String,
    /// Where its code starts, unless it was only seen inlined.
    pub(crate) start: Option<u64>,
    /// The checksum of the linker's name for that.
    pub(crate) linker_name: Option<u32>,
    /// The file that a static function was compiled from. Its source may be in a header.
    pub(crate) unit: String,
    pub(crate) file: String,
    /// The line at which it is declared, or else the first that was sampled.
    pub(crate) line: u32,
}

/// Orders the functions of another build by how likely each is to be the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Likeness {
    same_parameters: bool,
    same_file: bool,
    same_linker_name: bool,
    same_module: bool,
    common_path_parts: usize,
    lines_apart: Reverse<u32>,
}

impl Likeness {
    /// The same, with no regard to what changes when a closure is added above.
    pub(crate) fn without_numbers(self) -> Self {
        Self { same_linker_name: false, lines_apart: Reverse(0), ..self }
    }
}

fn differ(a: &str, b: &str) -> bool {
    !a.is_empty() && !b.is_empty() && a != b
}

/// The parts of `path` from its end, as far as they are sure whatever directory it is relative to.
fn sure_parts(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit('/').filter(|part| !matches!(*part, "" | ".")).take_while(|part| *part != "..")
}

impl Identity {
    fn file_name(&self) -> &str {
        sure_parts(&self.file).next().unwrap_or_default()
    }

    pub(crate) fn is_name_only(&self) -> bool {
        self.start.is_none() && self.file.is_empty()
    }

    /// Whether the two, which are of one build, are written in different files.
    pub(crate) fn has_other_path(&self, other: &Self) -> bool {
        sure_parts(&self.file).zip(sure_parts(&other.file)).any(|(own, other)| own != other)
    }

    /// `None` if they are in different files. Directories, lines and addresses all change between builds.
    pub(crate) fn likeness(&self, other: &Self) -> Option<Likeness> {
        if differ(self.file_name(), other.file_name()) || differ(&self.unit, &other.unit) {
            return None;
        }
        let common =
            sure_parts(&self.file).zip(sure_parts(&other.file)).take_while(|(own, other)| own == other);
        Some(Likeness {
            same_parameters: self.parameters == other.parameters,
            same_file: [self.file_name(), &self.unit]
                .iter()
                .any(|name| !name.is_empty() && [other.file_name(), &other.unit].contains(name)),
            same_linker_name: self.linker_name == other.linker_name,
            same_module: self.module == other.module,
            common_path_parts: common.count(),
            lines_apart: Reverse(if self.line.min(other.line) > 0 {
                self.line.abs_diff(other.line)
            } else {
                0
            }),
        })
    }

    /// The ways of pointing it out, plainest first.
    fn descriptions(&self) -> [Option<String>; 6] {
        let known = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let name = known(self.file_name());
        let directory = sure_parts(&self.file).nth(1);
        [
            name.clone().or_else(|| known(&self.unit)),
            name.as_ref().zip(directory).map(|(name, directory)| format!("{directory}/{name}")),
            name.filter(|_| self.line > 0).map(|name| format!("{name}:{}", self.line)),
            known(&self.unit),
            sure_parts(&self.module)
                .nth(1)
                .zip(sure_parts(&self.module).next())
                .map(|(directory, name)| format!("{directory}/{name}")),
            Some(self.start.map_or("inlined".to_owned(), |start| format!("{start:#x}"))),
        ]
    }
}

/// What to add to the name that `namesakes` share, so that no two are alike: nothing for one alone, the parameters
/// of an overload, and otherwise a place in brackets.
pub(crate) fn qualifiers(namesakes: &[&Identity]) -> Vec<String> {
    if namesakes.len() == 1 {
        return vec![String::new()];
    }
    let descriptions: Vec<_> = namesakes.iter().map(|identity| identity.descriptions()).collect();
    let (mut overloads, mut uses) = (FxHashMap::<&str, usize>::default(), FxHashMap::<_, usize>::default());
    for (identity, descriptions) in namesakes.iter().zip(&descriptions) {
        *overloads.entry(&identity.parameters).or_default() += 1;
        let mut texts: Vec<&String> = descriptions.iter().flatten().collect();
        texts.sort_unstable();
        texts.dedup();
        texts.into_iter().for_each(|text| *uses.entry((&identity.parameters, text)).or_default() += 1);
    }
    let qualifier = |(number, (identity, descriptions)): (usize, (&&Identity, &[Option<String>; 6]))| {
        let parameters = if overloads.len() > 1 { identity.parameters.as_str() } else { "" };
        if overloads[identity.parameters.as_str()] == 1 {
            return parameters.to_owned();
        }
        match descriptions.iter().flatten().find(|text| uses[&(&identity.parameters, *text)] == 1) {
            Some(place) => format!("{parameters} [{place}]"),
            None => format!("{parameters} [#{number}]"),
        }
    };
    (1..).zip(namesakes.iter().zip(&descriptions)).map(qualifier).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_namesake_gets_the_plainest_thing_that_only_it_has() {
        let of = |functions: &[(&str, &str, &str, u32)]| {
            let identities = (16..).zip(functions).map(|(start, &(parameters, unit, file, line))| {
                let [parameters, unit, file] = [parameters, unit, file].map(str::to_owned);
                Identity { parameters, start: Some(start), unit, file, line, ..Identity::default() }
            });
            qualifiers(&identities.collect::<Vec<_>>().iter().collect::<Vec<_>>())
        };
        assert_eq!(of(&[("(int)", "a.c", "/a.c", 1)]), [""]);
        assert_eq!(of(&[("(int)", "", "", 0), ("(char)", "", "", 0)]), ["(int)", "(char)"]);
        assert_eq!(
            of(&[("", "a.c", "", 0), ("", "b.c", "/src/b.c", 3), ("", "", "", 0)]),
            [" [a.c]", " [b.c]", " [0x12]"]
        );
        assert_eq!(of(&[("", "u.c", "/x/u.c", 1), ("", "u.c", "/y/u.c", 1)]), [" [x/u.c]", " [y/u.c]"]);
        assert_eq!(of(&[("()", "", "/x/m.rs", 4), ("()", "", "/x/m.rs", 9)]), [" [m.rs:4]", " [m.rs:9]"]);
        assert_eq!(of(&[("", "a.c", "/x/h.h", 2), ("", "b.c", "/x/h.h", 2)]), [" [a.c]", " [b.c]"]);
    }
}
