//! Decides which tests run side by side.
//!
//! One test runs for each CPU, in order of arrival. Tests that mostly sleep are not counted. A test that needs idle
//! CPUs starts only when no other runs or is queued. `scripts/test` starts many more threads than there are CPUs, so
//! that those tests can all wait until the end, and no CPU is left unused while they wait.

use std::sync::{Condvar, Mutex};

use super::steal::StealMeter;

/// What a test asks of the CPUs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    MostlyAsleep,
    OneCpu,
    IdleMachine,
}

struct Schedule {
    running: Vec<Demand>,
    /// How many tests have queued for a CPU, and how many of them have been given one.
    queued: u64,
    admitted: u64,
}

static SCHEDULE: Mutex<Schedule> = Mutex::new(Schedule { running: Vec::new(), queued: 0, admitted: 0 });
static CHANGED: Condvar = Condvar::new();

impl Schedule {
    fn count(&self, demand: Demand) -> usize {
        self.running.iter().filter(|running| **running == demand).count()
    }
}

/// A test's right to run. Dropping it lets the next one start.
pub(super) struct Permit {
    demand: Demand,
    _steal: StealMeter,
}

impl Permit {
    pub(super) fn wait_for(demand: Demand) -> Self {
        let cpus = std::thread::available_parallelism().unwrap().get();
        let mut schedule = SCHEDULE.lock().unwrap();
        let ticket = schedule.queued;
        schedule.queued += u64::from(demand == Demand::OneCpu);
        let may_start = |schedule: &Schedule| match demand {
            Demand::IdleMachine => schedule.running.is_empty() && schedule.admitted == schedule.queued,
            _ if schedule.count(Demand::IdleMachine) > 0 => false,
            Demand::OneCpu => schedule.admitted == ticket && schedule.count(Demand::OneCpu) < cpus,
            Demand::MostlyAsleep => true,
        };
        schedule = CHANGED.wait_while(schedule, |it| !may_start(it)).unwrap();
        schedule.admitted += u64::from(demand == Demand::OneCpu);
        schedule.running.push(demand);
        CHANGED.notify_all();
        Self { demand, _steal: StealMeter::start() }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut schedule = SCHEDULE.lock().unwrap();
        let index = schedule.running.iter().position(|running| *running == self.demand).unwrap();
        schedule.running.swap_remove(index);
        CHANGED.notify_all();
    }
}
