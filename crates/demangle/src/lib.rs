//! From a linker's name to the one in the source, and matching those as a user writes them.
//!
//! Rust names are left to `rustc-demangle`. C++ names are read here and printed as `c++filt --no-verbose` and
//! perf print them, but without the function's return type and constraints. Names come from untrusted files, so
//! stack depth, time and the length of the result are all bounded.

#![forbid(unsafe_code)]

mod itanium;
mod pattern;
mod rust;
mod suffixes;

pub use pattern::{Fit, FunctionPattern, plain_name};
pub use suffixes::{is_whole_function, without_suffixes};

/// The bytes of text in a result, apart from its suffix. A short mangled name can stand for gigabytes.
pub const LONGEST_NAME: usize = 64 << 10;

/// A function's name, with a C++ parameter list set apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demangled {
    /// The qualified name. A suffix, such as `.cold`, `.isra.0`, `@plt` or a symbol version, stays on it.
    pub name: String,
    /// The parameters and qualifiers, as in `(int, char) const`; empty for other languages.
    pub parameters: String,
}

impl Demangled {
    fn without_parameters(name: String) -> Self {
        Self { name, parameters: String::new() }
    }
}

/// Demangles a Rust or C++ name. Any other is returned as it is.
pub fn demangle(raw: &str) -> Demangled {
    let (symbol, version) = raw.split_at(raw.find('@').unwrap_or(raw.len()));
    // Rust comes first, because its legacy names are valid C++ names too.
    match rust::demangle(symbol).map(Demangled::without_parameters).or_else(|| itanium::demangle(symbol)) {
        Some(demangled) => Demangled { name: demangled.name + version, ..demangled },
        None => Demangled::without_parameters(raw.to_owned()),
    }
}
