//! Waiting for the end of an interval, or of a measurement.

use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_types::Pid;

use crate::interrupts::Interrupts;
use crate::launched::Launched;

const TICK: Duration = Duration::from_millis(5);

pub(crate) fn is_dead(pid: Pid) -> bool {
    !Host::system().process(pid).is_alive()
}

/// Whether the command has ended, or processes were named and all of them have.
pub(crate) fn has_exited(launched: Option<&Launched>, roots: &[Pid]) -> bool {
    launched.is_some_and(Launched::has_ended) || (!roots.is_empty() && roots.iter().copied().all(is_dead))
}

/// What a measurement ends with.
pub(crate) struct Stopwatch<'a> {
    pub(crate) started: Instant,
    pub(crate) duration: Option<Duration>,
    pub(crate) roots: Vec<Pid>,
    pub(crate) launched: Option<&'a Launched>,
    pub(crate) interrupts: &'static Interrupts,
}

impl Stopwatch<'_> {
    /// Sleeps until `time` after the start. Returns whether the measurement has ended instead.
    pub(crate) fn ends_before(&self, time: Duration) -> bool {
        loop {
            let [left, pause] = [self.duration.unwrap_or(Duration::MAX), time]
                .map(|time| time.saturating_sub(self.started.elapsed()));
            if left.is_zero() || has_exited(self.launched, &self.roots) || self.interrupts.take() {
                return true;
            } else if pause.is_zero() {
                return false;
            }
            std::thread::sleep(TICK.min(left).min(pause));
        }
    }

    /// Ends a command that is the target, if the time is up.
    pub(crate) fn stop(self) {
        if self.duration.is_some_and(|duration| self.started.elapsed() >= duration) {
            self.launched.inspect(|command| command.time_out());
        }
    }
}
