//! What a reader should know of the languages that runtimes run.

use stallscope_recording::{PYTHON_EVENT, Recording};
use stallscope_types::Language;

use crate::authors::CPYTHON;
use crate::name_list::is_among;
use crate::{Amount, Profile};

/// The programs whose frames no runtime here reads, by the names of their files.
const OTHER_INTERPRETERS: [(&str, &str); 6] = [
    ("Ruby", "ruby* libruby*"),
    ("PHP", "php* libphp*"),
    ("Perl", "perl perl5* libperl*"),
    ("Lua", "lua lua5* luajit* liblua*"),
    ("JavaScript", "node libnode* deno bun"),
    ("PyPy", "pypy* libpypy*"),
];
/// An interpreter gets a remark from this share of the samples.
const NOTABLE_SHARE: f64 = 0.1;

pub(crate) fn has_polled_python(recording: &Recording) -> bool {
    recording.events.values().iter().any(|event| event.name == PYTHON_EVENT)
}

/// A remark for each interpreter that has many of the samples, and whose own functions stand in for those that it runs.
pub(crate) fn remarks(profile: &Profile<'_>) -> Vec<String> {
    let recording = profile.recording;
    let mut by_module = recording.modules.map(|_| Amount::default());
    for (stack, amount) in &profile.stacks {
        by_module[recording.frames[recording.stacks[*stack].frame].module] += *amount;
    }
    let is_notable = |files: &str| {
        let own = by_module.iter().filter(|(id, _)| is_among(files, recording.modules[*id].name()));
        profile.share(own.map(|(_, amount)| *amount).sum()) >= NOTABLE_SHARE
    };
    let others = OTHER_INTERPRETERS.iter().filter(|(_, files)| is_notable(files)).map(|(language, _)| {
        format!(
            "The frames of {language} are not read, so the functions that it interprets show only as the interpreter's own. \
             Python and Java are supported."
        )
    });
    let has_python = recording.modules.values().iter().any(|module| module.language() == Language::Python);
    let python = match has_polled_python(recording) {
        true if profile.event.name == PYTHON_EVENT => Some(
            "These stacks were read from outside while the threads ran, and are not joined to the native ones. A few may be \
             torn. Record with sudo to have both in one.",
        ),
        true => None,
        false => (!has_python && is_notable(CPYTHON) && crate::advice::stack_capture(profile).is_none())
            .then_some("This recording has no Python frames. `stallscope record` reads them."),
    };
    others.chain(python.map(str::to_owned)).collect()
}

/// A warning if `profile` lacks the Python stacks that its recording has.
pub(crate) fn unjoined_python(profile: &Profile<'_>) -> Option<String> {
    let text = "Python's stacks are samples of their own, which `--event python` shows. Without BPF they cannot be joined to the \
        native ones; record with sudo for that.";
    (has_polled_python(profile.recording) && profile.event.name != PYTHON_EVENT).then(|| text.to_owned())
}
