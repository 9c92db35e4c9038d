//! The names that a linker knows functions by.

use stallscope_demangle::LONGEST_NAME;

/// A symbol's name. Gives 1 if it is demangled.
pub fn demangle(input: &[u8]) -> usize {
    let raw = String::from_utf8_lossy(input);
    let demangled = stallscope_demangle::demangle(&raw);
    assert!(demangled.name.len() + demangled.parameters.len() <= LONGEST_NAME + raw.len() + 32);
    assert!(demangled.parameters.is_empty() || demangled.parameters.starts_with('('));
    usize::from(demangled.name != raw)
}
