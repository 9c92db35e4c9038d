//! Rust names, in the legacy scheme and in v0.

use std::fmt::{self, Write};

use crate::LONGEST_NAME;

/// The path without its hashes. A name that is too long ends in `...`.
pub(crate) fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_R") && !is_legacy(symbol) {
        return None;
    }
    let path = rustc_demangle::try_demangle(symbol).ok()?;
    let mut name = Bounded(String::with_capacity(symbol.len()));
    if write!(name, "{path:#}").is_err() {
        name.0.push_str(ELLIPSIS);
    }
    Some(name.0)
}

/// Only the hash in its last component tells a legacy name from that of a C++ variable.
fn is_legacy(symbol: &str) -> bool {
    let is_hash = |text: &[u8]| match text.split_at_checked(16) {
        Some((digits, [b'E'] | [b'E', b'.', ..])) => digits.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    };
    let bytes = symbol.as_bytes();
    symbol.starts_with("_ZN")
        && symbol.rmatch_indices('h').any(|(at, _)| bytes[..at].ends_with(b"17") && is_hash(&bytes[at + 1..]))
}

const ELLIPSIS: &str = "...";

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() + ELLIPSIS.len() > LONGEST_NAME {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
