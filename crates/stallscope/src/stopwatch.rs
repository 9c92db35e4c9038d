//! Waiting for the end of an interval, or of a measurement.

use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_types::Pid;

use crate::interrupts::Interrupts;
use crate::launched::Launched;

const TICK: Duration = Duration::from_millis(5);

/// What a measurement ends with.
pub(crate) struct Stopwatch<'a> {
    pub(crate) started: Instant,
    pub(crate) duration: Option<Duration>,
    pub(crate) roots: Vec<Pid>,
    pub(crate) launched: Option<&'a Launched>,
    pub(crate) interrupts: Interrupts,
}

impl Stopwatch<'_> {
    /// Sleeps until `time` after the start. Returns whether the measurement has ended instead.
    pub(crate) fn ends_before(&self, time: Duration) -> bool {
        let is_gone = |pid: &Pid| !Host::system().process(*pid).status().is_ok_and(|status| status.alive);
        loop {
            let [left, pause] = [self.duration.unwrap_or(Duration::MAX), time]
                .map(|time| time.saturating_sub(self.started.elapsed()));
            let has_exited = self.launched.is_some_and(Launched::has_ended)
                || (!self.roots.is_empty() && self.roots.iter().all(is_gone));
            if left.is_zero() || has_exited || self.interrupts.take() {
                return true;
            } else if pause.is_zero() {
                return false;
            }
            std::thread::sleep(TICK.min(left).min(pause));
        }
    }
}
