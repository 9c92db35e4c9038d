//! What a process worked on, by its arguments.

use crate::name_list::is_among;

const COMPILERS: &str =
    "cc1* *cc *c++ *g++ gcc-* g++-* clang* f951 gfortran rustc javac compile nvcc cicc swift* zig ghc* tsc";
const SOURCES: &str = "*.c *.cc *.cpp *.cxx *.c++ *.C *.m *.mm *.cu *.rs *.go *.java *.f *.f90 *.F90 *.swift *.zig *.hs *.ts *.S *.s";
/// The argument after one of these names an output.
const OUTPUT_FLAGS: &str = "-o -MF -MT -MQ -dumpbase -dumpbase-ext -auxbase-strip -main-file-name";
const LINKERS: &str = "ld ld.* *-ld mold collect2 as *-as";
const LONGEST: usize = 40;

/// A compiler's source file, a linker's output, or else the first arguments.
pub(super) fn of(name: &str, arguments: &[String]) -> Option<String> {
    let after = |flag: &str| arguments.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1].clone());
    let source = || {
        let mut inputs =
            arguments.windows(2).filter(|pair| !is_among(OUTPUT_FLAGS, &pair[0])).map(|pair| &pair[1]);
        inputs.find(|argument| !argument.starts_with('-') && is_among(SOURCES, argument)).cloned()
    };
    let first_words = || {
        let words = arguments.get(1..)?.join(" ").trim().to_owned();
        let short: String = words.chars().take(LONGEST).collect();
        Some(if short.len() < words.len() { short + "…" } else { short }).filter(|words| !words.is_empty())
    };
    match name {
        _ if is_among(COMPILERS, name) => after("--crate-name").or_else(source).or_else(|| after("-o")),
        _ if is_among(LINKERS, name) => after("-o"),
        _ => None,
    }
    .or_else(first_words)
}

#[cfg(test)]
mod tests {
    fn of(line: &str) -> Option<String> {
        let arguments: Vec<String> = line.split(' ').map(str::to_owned).collect();
        super::of(&arguments[0], &arguments)
    }

    #[test]
    fn a_compiler_has_its_source_a_linker_its_output_and_others_their_arguments() {
        for (line, subject) in [
            ("cc1plus -quiet -dumpbase x.cpp -MD heavy.d src/heavy.cpp -o /tmp/cc.s", Some("src/heavy.cpp")),
            ("gcc -MD a.c -c", Some("a.c")),
            ("rustc --crate-name serde src/lib.rs", Some("serde")),
            ("ld -z now -o app a.o", Some("app")),
            ("sleep 2", Some("2")),
            ("true", None),
            ("nginx    ", None),
        ] {
            assert_eq!(of(line).as_deref(), subject, "{line}");
        }
    }
}
