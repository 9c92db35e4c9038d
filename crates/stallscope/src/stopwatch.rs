//! Waiting for the end of an interval, in the commands that print their measurements and record none.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_session::{Finished, Interrupts, Launched, wait_for};
use stallscope_types::Pid;

const TICK: Duration = Duration::from_millis(5);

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
        let timeout = time.min(self.duration.unwrap_or(Duration::MAX));
        let has_ended = || (self.has_target_exited() || self.interrupts.take()).then_some(());
        wait_for(self.started, Some(timeout), TICK, has_ended).is_some() || self.is_time_up()
    }

    /// Whether the command has ended, or processes were named and all of them have.
    fn has_target_exited(&self) -> bool {
        let is_dead = |pid: &Pid| !Host::system().process(*pid).is_alive();
        self.launched.is_some_and(Launched::has_ended)
            || (!self.roots.is_empty() && self.roots.iter().all(is_dead))
    }

    fn is_time_up(&self) -> bool {
        self.duration.is_some_and(|duration| self.started.elapsed() >= duration)
    }

    /// Ends a command that is the target, if the time is up.
    pub(crate) fn stop(self) {
        self.launched.filter(|_| self.is_time_up()).inspect(|command| command.time_out());
    }
}

/// Reports the `outcome` of a measurement if that is an error, and only then waits for the command, if there is one.
/// Gives the command's end, or else the status of the error.
pub(crate) fn settle(
    launched: Option<Launched>,
    outcome: anyhow::Result<()>,
) -> Result<Option<Finished>, ExitCode> {
    let outcome = outcome.map_err(|error| crate::fail(&error));
    let finished = launched.map(Launched::finish);
    outcome.map(|()| finished)
}
