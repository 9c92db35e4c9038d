//! When to watch what. Samples show the threads that wait for a line. Watchpoints also show those
//! that touch it seldom, and every byte that each of them uses.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use stallscope_perf::live::{Burst, Capabilities, Trap, now};
use stallscope_stacks::{Machine, Stacks};

use super::accesses::AccessCollector;
use super::watch_plan::MAX_THREADS;

/// A burst begins this often, and lasts until the next.
const PERIOD: Duration = Duration::from_millis(60);

pub(super) struct Bursts {
    capabilities: Capabilities,
    armed: Option<Burst>,
    /// The kind of the latest burst.
    trap: Trap,
    due: Instant,
    /// Where in a long list of threads the next burst goes on.
    turn: usize,
}

impl Bursts {
    pub(super) fn new(capabilities: Capabilities) -> Self {
        Self { capabilities, armed: None, trap: Trap::Access, due: Instant::now() + PERIOD, turn: 0 }
    }

    /// How long until [`advance`](Self::advance) has something to do.
    pub(super) fn timeout(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Ends the burst that is under way, and passes its hits on.
    pub(super) fn finish(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        accesses: &mut AccessCollector,
    ) {
        let armed = self.armed.take().into_iter();
        armed.for_each(|burst| burst.finish(|hit| accesses.add_hit(stacks, machine, self.trap, hit)));
        accesses.settle(false);
    }

    /// Goes on to the next burst, if it is time. An error means that this machine has no watchpoints for us.
    pub(super) fn advance(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        accesses: &mut AccessCollector,
    ) -> io::Result<()> {
        if !self.timeout().is_zero() {
            return Ok(());
        }
        self.finish(stacks, machine, accesses);
        self.due = Instant::now() + PERIOD;
        let Some(mut plan) = accesses.next_watch(now()) else { return Ok(()) };
        self.trap = plan.trap;
        let mut others =
            machine.process(plan.pid).and_then(|process| process.threads().ok()).unwrap_or_default();
        plan.threads.retain(|tid| others.contains(tid));
        plan.threads.truncate(MAX_THREADS);
        others.retain(|tid| plan.trap == Trap::Access && !plan.threads.contains(tid));
        let first = self.turn.checked_rem(others.len()).unwrap_or(0);
        others.rotate_left(first);
        others.truncate(MAX_THREADS - plan.threads.len());
        self.turn += others.len();
        match Burst::arm(
            self.capabilities,
            &[plan.threads, others].concat(),
            plan.trap,
            &plan.addresses,
            plan.hits,
        ) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::SRCH) => return Err(error),
            burst => self.armed = burst.ok(),
        }
        Ok(())
    }
}
