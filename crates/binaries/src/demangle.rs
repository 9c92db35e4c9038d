//! From a linker's name to the one in the source.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Templates nest deeply, but a name from a hostile file must not exhaust the stack.
const RECURSION_LIMIT: u32 = 256;
/// A short mangled name can stand for gigabytes of text.
const LONGEST_NAME: usize = 16 << 10;

/// A function's name, with a C++ parameter list set apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demangled {
    /// The qualified name. A compiler's suffix, such as `.cold` or `.isra.0`, stays on it.
    pub name: String,
    /// The parameters and qualifiers, as in `(int, char) const`; empty for other languages.
    pub parameters: String,
}

/// Demangles a Rust or C++ name. Any other is returned as it is.
pub fn demangle(raw: &str) -> Demangled {
    if let Some(function) = raw.strip_suffix("@plt") {
        let target = demangle(function);
        return Demangled { name: target.name + "@plt", ..target };
    }
    rust(raw)
        .or_else(|| cpp(raw))
        .unwrap_or_else(|| Demangled { name: raw.to_owned(), ..Demangled::default() })
}

fn rust(raw: &str) -> Option<Demangled> {
    let symbol = rustc_demangle::try_demangle(raw).ok().filter(|_| raw.starts_with('_'))?;
    let mut name = Bounded::default();
    std::fmt::write(&mut name, format_args!("{symbol:#}")).ok()?;
    Some(Demangled { name: name.0, parameters: String::new() })
}

fn cpp(raw: &str) -> Option<Demangled> {
    let (mangled, suffix) = raw.split_at(raw.find('.').unwrap_or(raw.len()));
    mangled.strip_prefix("_Z")?;
    let parsing = ParseOptions::default().recursion_limit(RECURSION_LIMIT);
    let symbol = Symbol::new_with_options(mangled.as_bytes(), &parsing).ok()?;
    let mut full = Bounded::default();
    let options = DemangleOptions::new().no_return_type().recursion_limit(RECURSION_LIMIT);
    symbol.structured_demangle(&mut full, &options).ok()?;
    let (name, parameters) = full.0.split_at(parameters_start(&full.0).unwrap_or(full.0.len()));
    Some(Demangled { name: format!("{name}{suffix}"), parameters: parameters.to_owned() })
}

/// The parenthesis that the last one closes, if only qualifiers follow that.
fn parameters_start(full: &str) -> Option<usize> {
    let close = full.rfind(')').filter(|close| !full[*close..].contains([':', '>', '}']))?;
    let mut depth = 0;
    full[..=close].bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    })
}

#[derive(Default)]
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_parameters() {
        for (raw, name, parameters) in [
            ("main", "main", ""),
            ("f", "f", ""),
            ("step.isra.0", "step.isra.0", ""),
            ("_ZNK3geo4Mesh4areaEi", "geo::Mesh::area", "(int) const"),
            ("_ZN3geo4walkEPFviE.cold", "geo::walk.cold", "(void (*)(int))"),
            ("_Z3sumIdET_S0_", "sum<double>", "(double)"),
            ("_ZN12_GLOBAL__N_11FclEv", "(anonymous namespace)::F::operator()", "()"),
            ("_Znwm@plt", "operator new@plt", "(unsigned long)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write", ""),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.1234", "core::fmt::write", ""),
            ("_RINvCs1234_4demo4spinAhj2_EB2_", "demo::spin::<[u8; 2]>", ""),
            ("_Zzz", "_Zzz", ""),
        ] {
            assert_eq!(
                demangle(raw),
                Demangled { name: name.into(), parameters: parameters.into() },
                "{raw}"
            );
        }
    }
}
