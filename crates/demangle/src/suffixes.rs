//! What compilers add to a function's name, and add otherwise in the next build.

/// What GCC and LLVM append, mostly with a number, to a copy or a piece of a function.
const SUFFIXES: [&str; 10] =
    ["isra", "constprop", "part", "cold", "clone", "lto_priv", "llvm", "localalias", "specialized", "__uniq"];

/// `name` without the suffixes that a compiler gave it.
pub fn without_suffixes(name: &str) -> &str {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let mut name = name;
    while let Some((rest, last)) = name.rsplit_once('.') {
        let (rest, suffix) =
            if is_number(last) { rest.rsplit_once('.').unwrap_or((rest, "")) } else { (rest, last) };
        if rest.is_empty() || !SUFFIXES.contains(&suffix) {
            break;
        }
        name = rest;
    }
    name
}

/// Whether `name` is that of a whole function, and not of a piece or a specialised copy. Link-time optimisers add a
/// suffix only to keep static functions apart.
pub fn is_whole_function(name: &str) -> bool {
    let mut parts = name[without_suffixes(name).len()..].split('.');
    parts.all(|part| {
        matches!(part, "lto_priv" | "llvm" | "__uniq") || part.bytes().all(|byte| byte.is_ascii_digit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_compilers_suffixes_go() {
        for name in [
            "tcp_ack",
            "tcp_ack.isra.16",
            "tcp_ack.constprop.0.isra.0",
            "tcp_ack.part.3.cold",
            "tcp_ack.llvm.81723",
        ] {
            assert_eq!(without_suffixes(name), "tcp_ack");
        }
        for name in ["JS:*run app.js:1", "runtime.main.func1.2", ".cold"] {
            assert_eq!(without_suffixes(name), name);
        }
    }
}
