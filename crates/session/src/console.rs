//! Talking to the user while a measurement goes on.

use std::time::Duration;

/// What kind of message something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// What is being done.
    Status,
    /// A circumstance.
    Note,
    /// A reason for doubt.
    Warning,
    /// The same, but a report on the recording gives it too.
    RecordedWarning,
}

/// What is being waited for.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// Samples.
    Sampling {
        /// The time so far.
        elapsed: Duration,
        /// The time in all, if that is known.
        duration: Option<Duration>,
        /// The samples so far.
        samples: u64,
        /// Those that were lost.
        lost: u64,
    },
    /// Passes that have stopped, and are still adding to what they recorded.
    Finishing,
}

/// Where messages go.
pub trait Console: Sync {
    /// Says `text`, which is one or more sentences.
    fn say(&self, level: Level, text: &str);

    /// Shows `progress` in place of the last, or with `None` removes that.
    fn show(&self, _progress: Option<Progress>) {}
}

/// Says nothing.
pub(crate) struct Silent;

impl Console for Silent {
    fn say(&self, _: Level, _: &str) {}
}

/// How long something goes on, as in `for 10 s`.
pub fn length_in_words(duration: Option<Duration>) -> String {
    duration
        .map_or("until the command ends".to_owned(), |duration| format!("for {} s", duration.as_secs_f64()))
}
