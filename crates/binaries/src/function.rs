//! A function as a symbol table has it.

use std::borrow::Cow;

use crate::elf::symbols::Found;

/// The function around an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionSymbol<'a> {
    /// The linker's name.
    pub name: Cow<'a, str>,
    /// Where it starts, which tells it from others of that name in the same file.
    pub start: Option<u64>,
    /// The name of a static function's source file.
    pub unit: Option<Cow<'a, str>>,
    /// The linker's names of other functions with the same code, as after `--icf`.
    pub folded: Vec<Cow<'a, str>>,
}

impl<'a> FunctionSymbol<'a> {
    pub(crate) fn new(name: impl Into<Cow<'a, str>>, start: Option<u64>) -> Self {
        Self { name: name.into(), start, unit: None, folded: Vec::new() }
    }
}

impl<'a> From<Found<'a>> for FunctionSymbol<'a> {
    fn from(found: Found<'a>) -> Self {
        // rustc and link-time optimisers name units of their own making, which differ between builds.
        let is_source = |name: &Cow<'_, str>| {
            name.rsplit_once('.')
                .is_some_and(|(_, end)| end.len() <= 3 && end != "o" && end.starts_with(char::is_alphabetic))
        };
        Self {
            name: String::from_utf8_lossy(found.name),
            // A file may have two stubs for one function.
            start: Some(found.start.0).filter(|_| !found.name.ends_with(b"@plt")),
            unit: found.unit.map(String::from_utf8_lossy).filter(is_source),
            folded: found.folded.into_iter().map(String::from_utf8_lossy).collect(),
        }
    }
}
