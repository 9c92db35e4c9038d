//! When to watch what. Samples show the threads that wait for a line. Watchpoints also show those
//! that touch it seldom, and every byte that each of them uses.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use stallscope_perf::live::{Burst, Capabilities};
use stallscope_types::{Pid, Tid};

use crate::pipeline::{Pipeline, World};

/// A burst begins this often, and lasts until the next.
const PERIOD: Duration = Duration::from_millis(60);
pub(super) const MOST_THREADS: usize = 48;

pub(crate) struct Bursts {
    capabilities: Capabilities,
    armed: Option<Burst>,
    due: Instant,
    /// Where in a long list of threads the next burst goes on.
    turn: usize,
}

impl Bursts {
    pub(crate) fn new(capabilities: Capabilities) -> Self {
        Self { capabilities, armed: None, due: Instant::now() + PERIOD, turn: 0 }
    }

    /// How long until [`advance`](Self::advance) has something to do.
    pub(crate) fn patience(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Ends the burst that is under way, and passes its hits on.
    pub(crate) fn finish(&mut self, pipeline: &mut Pipeline, world: &mut impl World) {
        self.armed.take().into_iter().for_each(|burst| burst.finish(|hit| pipeline.watched(world, hit)));
    }

    /// Goes on to the next burst, if it is time. An error means that this machine has no watchpoints for us.
    pub(crate) fn advance<W: World>(
        &mut self,
        pipeline: &mut Pipeline,
        world: &mut W,
        threads_of: impl Fn(&W, Pid) -> Vec<Tid>,
    ) -> io::Result<()> {
        if !self.patience().is_zero() {
            return Ok(());
        }
        self.finish(pipeline, world);
        self.due = Instant::now() + PERIOD;
        let Some(mut stakeout) = pipeline.memory.as_mut().and_then(|memory| memory.suspects.next()) else {
            return Ok(());
        };
        let mut others = threads_of(world, stakeout.pid);
        stakeout.threads.retain(|tid| others.contains(tid));
        others.retain(|tid| !stakeout.threads.contains(tid));
        let first = self.turn.checked_rem(others.len()).unwrap_or(0);
        others.rotate_left(first);
        others.truncate(MOST_THREADS - stakeout.threads.len());
        self.turn += others.len();
        match Burst::arm(self.capabilities, &[stakeout.threads, others].concat(), &stakeout.words) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::SRCH) => return Err(error),
            burst => self.armed = burst.ok(),
        }
        Ok(())
    }
}
