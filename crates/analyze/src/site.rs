//! The user's own code in a stack, as opposed to the standard library's.

use stallscope_recording::{FrameId, StackId};

use crate::lines::{LIBRARY_FILES, SourceLine, source_lines};
use crate::{FunctionId, Profile};

const LIBRARY_MODULES: [&str; 9] =
    ["libc.so", "libc-", "libpthread", "libstdc++", "libc++", "libgcc_s", "libatomic", "ld-linux", "ld-musl"];
const RUST_LIBRARY_NAMES: [&str; 2] = ["core::", "alloc::"];
const LIBRARY_NAMES: [&str; 12] = [
    "std::",
    "__gnu_cxx::",
    "__gthread",
    "__aarch64_",
    "pthread_",
    "__pthread_",
    "___pthread_",
    "lll_",
    "sync.",
    "sync/atomic.",
    "runtime.",
    "runtime/internal/",
];

/// A place in the user's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site<'a> {
    /// The function, which may have been inlined.
    pub function: FunctionId,
    /// The line, if it is known.
    pub line: Option<SourceLine<'a>>,
    /// The path of the binary.
    pub module: &'a str,
}

/// The innermost place of `stack` outside the standard library, or else simply the innermost, and its frame.
pub fn own_site<'a>(profile: &Profile<'a>, stack: StackId) -> (Site<'a>, FrameId) {
    let recording = profile.recording;
    let sites = |frame: FrameId| {
        let lines = source_lines(profile, frame).chain(std::iter::repeat(None));
        let module = recording.modules[recording.frames[frame].module].path.as_str();
        profile
            .functions
            .levels(frame)
            .iter()
            .zip(lines)
            .map(move |(level, line)| (Site { function: level.function, line, module }, frame))
    };
    let is_own = |(site, _): &(Site<'a>, FrameId)| {
        let function = &profile.functions[site.function];
        let starts_with = |prefixes: &[&str]| {
            prefixes.iter().any(|prefix| function.name.trim_start_matches('<').starts_with(prefix))
        };
        // Where the file is known it decides: a user's trait for a library's type is named after that type.
        let is_library = match site.line {
            Some(line) if LIBRARY_FILES.iter().any(|part| line.file.contains(part)) => true,
            Some(line) if line.file.ends_with(".rs") && !line.file.starts_with("library/") => false,
            Some(line) if !line.file.ends_with(".rs") => starts_with(&LIBRARY_NAMES),
            _ => starts_with(&LIBRARY_NAMES) || starts_with(&RUST_LIBRARY_NAMES),
        };
        !is_library
            && !function.is_kernel
            && !LIBRARY_MODULES.iter().any(|prefix| function.module.starts_with(prefix))
    };
    let innermost = recording.stacks[stack].frame;
    let fallback = || {
        (
            Site {
                function: profile.functions.holding(innermost),
                line: None,
                module: &recording.modules[recording.frames[innermost].module].path,
            },
            innermost,
        )
    };
    recording
        .frames_of(stack)
        .flat_map(sites)
        .find(is_own)
        .or_else(|| sites(innermost).next())
        .unwrap_or_else(fallback)
}
