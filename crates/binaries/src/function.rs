//! A function as a symbol table has it.

use std::borrow::Cow;
use std::cell::LazyCell;

use crate::elf::symbols::Found;
use crate::{SourceLine, demangle};

/// The function around an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionSymbol<'a> {
    /// The linker's name.
    pub name: Cow<'a, str>,
    /// Where it starts, which tells it from others of that name in the same file.
    pub start: Option<u64>,
    /// The name of a static function's source file.
    pub unit: Option<Cow<'a, str>>,
    /// The other symbols with the same code, as after `--icf`.
    folded: Vec<FunctionSymbol<'a>>,
}

impl<'a> FunctionSymbol<'a> {
    pub(crate) fn new(name: impl Into<Cow<'a, str>>, start: Option<u64>) -> Self {
        Self { name: name.into(), start, unit: None, folded: Vec::new() }
    }

    /// Whether other symbols have its code.
    pub fn is_folded(&self) -> bool {
        !self.folded.is_empty()
    }

    /// The source's names for the first few other functions that have its code.
    pub fn folded_names(&self) -> Vec<String> {
        const MAX_NAMES: usize = 8;
        // A function may have aliases such as `open64` for large files, or `f.localalias` for calls from nearby.
        let extends = |long: &str, short: &str| {
            long.strip_prefix(short).is_some_and(|end| end == "64" || end.starts_with('.'))
        };
        let others = self
            .folded
            .iter()
            .filter(|other| !extends(&other.name, &self.name) && !extends(&self.name, &other.name));
        let own = LazyCell::new(|| demangle(&self.name).name);
        let mut names = Vec::from_iter(others.take(MAX_NAMES).filter_map(|other| {
            let name = demangle(&other.name).name;
            match &other.unit {
                _ if name != *own => Some(name),
                Some(unit) if other.unit != self.unit => Some(format!("{name} [{unit}]")),
                // A constructor has several symbols.
                _ => None,
            }
        }));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Among the symbols that share this code, chooses the one that the DWARF names at `outermost`. The DWARF may give
    /// a linker's name, or one without its scope. `None` if several match, or none does.
    pub fn described_as(mut self, outermost: &SourceLine) -> Option<Self> {
        let described = outermost.function.as_deref()?;
        let mut all = std::mem::take(&mut self.folded);
        all.insert(0, self);
        let matching = |is_it: &dyn Fn(&Self) -> bool| {
            Vec::from_iter((0..all.len()).filter(|index| is_it(&all[*index])))
        };
        let mut found = matching(&|symbol| symbol.name == described);
        if found.is_empty() {
            found = matching(&|symbol| has_last_part(&symbol.name, described));
        }
        // C libraries export a function under several names, and keep its own, with underscores, to themselves.
        if found.is_empty() && described.starts_with('_') && demangle(described).name == described {
            found.push(0);
        }
        let file = outermost.declaration.file.as_deref().or(outermost.file.as_deref());
        let is_in_file =
            |index: &usize| all[*index].unit.as_deref() == file.and_then(|file| file.rsplit('/').next());
        if found.iter().any(is_in_file) {
            found.retain(is_in_file);
        }
        let (first, name_of) = (*found.first()?, |index: usize| demangle(&all[index].name).name);
        found[1..].iter().all(|other| name_of(*other) == name_of(first)).then_some(())?;
        let chosen = all.remove(first);
        Some(Self { folded: all, ..chosen })
    }
}

/// Whether the linker's `name` ends in `last`, with or without type arguments and a compiler's suffix.
fn has_last_part(name: &str, last: &str) -> bool {
    let (name, last) = (demangle(name).name, demangle(last).name);
    let name = name.split('.').next().unwrap_or_default();
    let is_end =
        |end: &str| name.strip_suffix(end).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"));
    is_end(&last) || last.split_once('<').is_some_and(|(stem, _)| is_end(stem))
}

/// `unit`, unless rustc or a link-time optimiser made it up, in which case it differs between builds.
fn source_file(unit: &[u8]) -> Option<Cow<'_, str>> {
    let name = String::from_utf8_lossy(unit);
    let (_, ending) = name.rsplit_once('.')?;
    (ending.len() <= 3 && ending != "o" && ending.starts_with(char::is_alphabetic)).then_some(name)
}

impl<'a> From<Found<'a>> for FunctionSymbol<'a> {
    fn from(found: Found<'a>) -> Self {
        // A file may have two stubs for one function.
        let start = Some(found.start.0).filter(|_| !found.name.ends_with(b"@plt"));
        let symbol = |(name, unit)| Self {
            unit: source_file(unit),
            ..Self::new(String::from_utf8_lossy(name), start)
        };
        Self { folded: found.folded.into_iter().map(symbol).collect(), ..symbol((found.name, found.unit)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Declaration;

    fn folded<'a>(symbols: &[(&'a str, &'a str)]) -> FunctionSymbol<'a> {
        let mut all = symbols.iter().map(|(name, unit)| FunctionSymbol {
            unit: source_file(unit.as_bytes()),
            ..FunctionSymbol::new(*name, None)
        });
        FunctionSymbol { folded: all.clone().skip(1).collect(), ..all.next().unwrap() }
    }

    fn chosen(symbols: &[(&str, &str)], function: &str) -> Option<(String, Vec<String>)> {
        let (function, file) = (Some(function.to_owned()), Some("/src/b.c".to_owned()));
        let outermost = SourceLine { function, file, line: None, declaration: Declaration::default() };
        folded(symbols)
            .described_as(&outermost)
            .map(|symbol| (symbol.name.to_string(), symbol.folded_names()))
    }

    #[test]
    fn folded_code_takes_the_name_that_its_dwarf_has_if_that_is_clear() {
        let is = |name: &str, other: &str| Some((name.to_owned(), vec![other.to_owned()]));
        assert_eq!(chosen(&[("used", ""), ("unused", "")], "unused"), is("unused", "used"));
        assert_eq!(chosen(&[("helper", "a.c"), ("helper", "b.c")], "helper"), is("helper", "helper [a.c]"));
        assert_eq!(chosen(&[("work", ""), ("toil", "")], "__work"), is("work", "toil"));
        assert_eq!(
            chosen(&[("_ZN1A3runEv", ""), ("_ZN1B4walkEv", "")], "walk"),
            is("_ZN1B4walkEv", "A::run")
        );
        assert_eq!(chosen(&[("_ZN1A3runEv", ""), ("_ZN1B3runEv", "")], "run"), None);
        assert_eq!(
            chosen(&[("_ZN1AC1Ev", ""), ("_ZN1AC2Ev", "")], "A"),
            Some(("_ZN1AC1Ev".to_owned(), vec![]))
        );
    }
}
