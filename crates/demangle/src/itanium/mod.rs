//! C++ names, mangled by the Itanium ABI: <https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling>.
//!
//! A name is parsed into a [`tree::Tree`], which is then printed. Where compilers give the same text different
//! meanings, each [`parse::Reading`] is tried until one accounts for the whole name.

mod parse;
mod print;
mod tree;

use crate::Demangled;

/// Parsing takes memory in proportion to the name.
const LONGEST_SYMBOL: usize = 1 << 20;

pub(crate) fn demangle(symbol: &str) -> Option<Demangled> {
    match symbol.strip_prefix("_GLOBAL_") {
        Some(rest) => global_initializer(rest),
        None => mangled_name(symbol),
    }
}

fn mangled_name(symbol: &str) -> Option<Demangled> {
    let encoding = symbol.strip_prefix("_Z").filter(|encoding| encoding.len() <= LONGEST_SYMBOL)?;
    let mut ambiguities = parse::Reading::USUAL;
    for reading in parse::Reading::all() {
        if !ambiguities.includes(reading) {
            continue;
        }
        if let Some(parsed) = parse::symbol(encoding, reading, &mut ambiguities)
            && let Ok(demangled) = print::symbol(&parsed.tree, parsed.root)
        {
            return Some(Demangled { name: demangled.name + parsed.suffix, ..demangled });
        }
    }
    None
}

/// `_GLOBAL__I_key` and `_GLOBAL__D_key`. Like c++filt, this leaves `_GLOBAL__sub_I_file` as it is.
fn global_initializer(rest: &str) -> Option<Demangled> {
    let (kind, key) = match rest.strip_prefix(['_', '.', '$'])?.split_at_checked(2)? {
        (_, "") => return None,
        ("I_", key) => ("constructors", key),
        ("D_", key) => ("destructors", key),
        _ => return None,
    };
    let key = mangled_name(key).unwrap_or_else(|| Demangled::without_parameters(key.to_owned()));
    Some(Demangled { name: format!("global {kind} keyed to {}", key.name), ..key })
}
