//! Waiting for a recording to end, with progress on a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use stallscope_collect::sampling::Session;
use stallscope_collect::trace::Trace;

use crate::interrupts::Interrupts;

const TICK: Duration = Duration::from_millis(50);
/// How long lines may go on being read once sampling has stopped.
const LINES_GRACE: Duration = Duration::from_secs(10);

/// Why sampling ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    TimeUp,
    TargetExited,
    Interrupted,
    WriteFailed,
}

pub(super) struct Watch(pub(super) &'static Interrupts);

impl Watch {
    /// Waits while `session` samples. A launched command shares our terminal, so it gets no `progress`.
    pub(super) fn sampling(
        &self,
        session: &Session,
        duration: Option<Duration>,
        progress: bool,
        mut has_exited: impl FnMut() -> bool,
    ) -> Ending {
        let started = Instant::now();
        let bar = if progress {
            bar("{bar:30} {msg}", duration.unwrap_or_default())
        } else {
            ProgressBar::hidden()
        };
        loop {
            let left = duration.map_or(TICK, |duration| duration.saturating_sub(started.elapsed()));
            if self.0.take() {
                return Ending::Interrupted;
            } else if session.is_finished() {
                return Ending::WriteFailed;
            } else if has_exited() {
                return Ending::TargetExited;
            } else if left.is_zero() {
                return Ending::TimeUp;
            }
            let counts = session.progress();
            bar.set_position(milliseconds(started.elapsed()));
            bar.set_message(format!(
                "{:.1} s, {} samples, {} lost",
                started.elapsed().as_secs_f64(),
                counts.samples,
                counts.lost
            ));
            std::thread::sleep(left.min(TICK));
        }
    }

    /// Waits until `trace` has ended by itself, or should be ended.
    pub(super) fn trace(&self, trace: &Trace, has_exited: impl Fn() -> bool) -> Ending {
        loop {
            if self.0.take() {
                return Ending::Interrupted;
            } else if has_exited() {
                return Ending::TargetExited;
            } else if trace.is_finished() {
                return Ending::TimeUp;
            }
            std::thread::sleep(TICK / 5);
        }
    }

    /// Waits a while for `session` to finish reading lines. Another Ctrl-C cuts that short.
    pub(super) fn lines(&self, session: &Session) {
        let started = Instant::now();
        let mut shown = None;
        while !session.is_finished() && started.elapsed() < LINES_GRACE && !self.0.take() {
            if started.elapsed() > 10 * TICK {
                shown
                    .get_or_insert_with(|| {
                        bar("{spinner} Reading debug information; Ctrl-C skips the rest", LINES_GRACE)
                    })
                    .tick();
            }
            std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(1), TICK));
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
