//! What a session says while it runs, on the standard error.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use stallscope_session::{Console, Level, Progress};

use crate::terminal;

pub(crate) struct Stderr {
    /// Whether a report follows, which has the warnings that are in the recording.
    is_reported: bool,
    bar: Mutex<Option<ProgressBar>>,
}

pub(crate) static STDERR: Stderr = Stderr { is_reported: false, bar: Mutex::new(None) };
pub(crate) static STDERR_BEFORE_REPORT: Stderr = Stderr { is_reported: true, bar: Mutex::new(None) };

impl Console for Stderr {
    fn say(&self, level: Level, text: &str) {
        match level {
            Level::Status => terminal::status(text),
            Level::Note => terminal::note(text),
            Level::RecordedWarning if self.is_reported => {}
            Level::Warning | Level::RecordedWarning => terminal::warning(text),
        }
    }

    fn show(&self, progress: Option<Progress>) {
        let mut shown = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        match progress {
            None => *shown = None,
            Some(Progress::Sampling { elapsed, duration, samples, lost }) => {
                let bar = shown.get_or_insert_with(|| bar("{bar:30} {msg}", duration.unwrap_or_default()));
                bar.set_position(milliseconds(elapsed));
                bar.set_message(format!("{:.1} s, {samples} samples, {lost} lost", elapsed.as_secs_f64()));
            }
            Some(Progress::Finishing) => {
                let template = "{spinner} Reading debug information; Ctrl-C skips the rest";
                shown.get_or_insert_with(|| bar(template, Duration::MAX)).tick();
            }
        }
    }
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// It draws only if the standard error is a terminal, and clears itself when dropped.
fn bar(template: &str, length: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(milliseconds(length)).with_style(style).with_finish(ProgressFinish::AndClear)
}
