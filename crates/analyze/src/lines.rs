//! Source lines by the samples taken on them.

use rustc_hash::FxHashMap;
use stallscope_recording::{FrameId, ModuleKind, Origin, Symbol};

use crate::authors::LIBRARY_FILES;
use crate::{Amount, FunctionId, Profile};

/// A place in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine<'a> {
    /// The file's path.
    pub file: &'a str,
    /// The line; zero for code that the compiler ties to none.
    pub line: u32,
}

/// One line's part of a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HotLine<'a> {
    /// The line; `None` for all of a function's code that has no line information.
    pub place: Option<SourceLine<'a>>,
    /// The function that the line is written in, which may have been inlined.
    pub function: FunctionId,
    /// The samples taken on it.
    pub own: Amount,
}

/// The line of each level of `frame`, innermost first, as far as they are known.
pub fn source_lines<'a>(
    profile: &Profile<'a>,
    frame: FrameId,
) -> impl Iterator<Item = Option<SourceLine<'a>>> + use<'a> {
    let recording = profile.recording;
    recording.lines[frame].iter().map(move |location| {
        Some(SourceLine { file: recording.text(location.file), line: location.line })
            .filter(|place| !place.file.is_empty())
    })
}

/// Among the lines of one instruction, innermost first, the first that is not a library's, or else the last.
pub(crate) fn own_line<'a>(lines: impl Iterator<Item = SourceLine<'a>>) -> Option<SourceLine<'a>> {
    let is_own = |line: &SourceLine<'_>| {
        !line.file.starts_with("library/") && !LIBRARY_FILES.iter().any(|part| line.file.contains(part))
    };
    lines.reduce(|inner, outer| if is_own(&inner) { inner } else { outer })
}

/// Whether a sample has a line, or may get one once lines are looked up.
pub fn has_data(profile: &Profile<'_>) -> bool {
    let has_line = |frame| source_lines(profile, frame).next().flatten().is_some();
    profile.own_frames().into_keys().any(|frame| has_line(frame) || has_binary_to_read(profile, frame))
}

/// Whether a view can learn more about `frame` from its binary. A perf.data file has no lines and no code, so those are
/// looked up only for the views that show them, and a name proves that the binary was found.
pub(crate) fn has_binary_to_read(profile: &Profile<'_>, frame: FrameId) -> bool {
    let recording = profile.recording;
    let module = &recording.modules[recording.frames[frame].module];
    matches!((&module.kind, recording.symbols[frame]), (ModuleKind::File { .. }, Symbol::Named(_)))
        && recording.cpu_passes().all(|pass| pass.setup.origin == Origin::Perf)
}

/// Every sampled line, hottest first.
pub fn lines<'a>(profile: &Profile<'a>) -> Vec<HotLine<'a>> {
    sum(profile, |frame| {
        (source_lines(profile, frame).next().flatten(), profile.functions.levels(frame)[0].function)
    })
}

/// The same by the function whose machine code was sampled, and with the line that uses a library's
/// inlined code in place of that code's own.
pub fn own_lines<'a>(profile: &Profile<'a>) -> Vec<HotLine<'a>> {
    sum(profile, |frame| (own_line(source_lines(profile, frame).flatten()), profile.functions.holding(frame)))
}

fn sum<'a>(
    profile: &Profile<'a>,
    key: impl Fn(FrameId) -> (Option<SourceLine<'a>>, FunctionId),
) -> Vec<HotLine<'a>> {
    let mut sums: FxHashMap<_, Amount> = FxHashMap::default();
    profile
        .own_frames()
        .into_iter()
        .for_each(|(frame, amount)| *sums.entry(key(frame)).or_default() += amount);
    let mut rows: Vec<_> =
        sums.into_iter().map(|((place, function), own)| HotLine { place, function, own }).collect();
    rows.sort_by_key(|row| (row.own.descending(), row.place, row.function));
    rows
}
