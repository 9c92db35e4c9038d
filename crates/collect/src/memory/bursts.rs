//! When to watch what. Samples show the threads that wait for a line. Watchpoints also show those
//! that touch it seldom, and every byte that each of them uses.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use stallscope_perf::live::{Burst, Capabilities, Trap};
use stallscope_types::{Address, Pid, Tid};

use crate::pipeline::{Memory, Pipeline, World};

/// A burst begins this often, and lasts until the next.
const PERIOD: Duration = Duration::from_millis(60);
pub(super) const MOST_THREADS: usize = 48;

/// What one burst should watch.
pub(super) struct Stakeout {
    pub(super) pid: Pid,
    /// The threads that were seen there.
    pub(super) threads: Vec<Tid>,
    pub(super) trap: Trap,
    pub(super) addresses: Vec<Address>,
}

pub(crate) struct Bursts {
    capabilities: Capabilities,
    armed: Option<Burst>,
    /// The kind of the latest burst.
    trap: Trap,
    due: Instant,
    /// Where in a long list of threads the next burst goes on.
    turn: usize,
}

impl Bursts {
    pub(crate) fn new(capabilities: Capabilities) -> Self {
        Self { capabilities, armed: None, trap: Trap::Access, due: Instant::now() + PERIOD, turn: 0 }
    }

    /// How long until [`advance`](Self::advance) has something to do.
    pub(crate) fn patience(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Ends the burst that is under way, and passes its hits on.
    pub(crate) fn finish(&mut self, pipeline: &mut Pipeline, world: &mut impl World) {
        self.armed
            .take()
            .into_iter()
            .for_each(|burst| burst.finish(|hit| pipeline.watched(world, self.trap, hit)));
        pipeline.settle(false);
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
        let next = pipeline.memory.as_mut().and_then(|Memory { suspects, placing, .. }| match self.trap {
            Trap::Access => placing.next(suspects.samples).or_else(|| suspects.next()),
            Trap::Execution => suspects.next().or_else(|| placing.next(suspects.samples)),
        });
        let Some(mut stakeout) = next else { return Ok(()) };
        self.trap = stakeout.trap;
        let mut others = threads_of(world, stakeout.pid);
        stakeout.threads.retain(|tid| others.contains(tid));
        stakeout.threads.truncate(MOST_THREADS);
        others.retain(|tid| stakeout.trap == Trap::Access && !stakeout.threads.contains(tid));
        let first = self.turn.checked_rem(others.len()).unwrap_or(0);
        others.rotate_left(first);
        others.truncate(MOST_THREADS - stakeout.threads.len());
        self.turn += others.len();
        match Burst::arm(
            self.capabilities,
            &[stakeout.threads, others].concat(),
            stakeout.trap,
            &stakeout.addresses,
        ) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::SRCH) => return Err(error),
            burst => self.armed = burst.ok(),
        }
        Ok(())
    }
}
