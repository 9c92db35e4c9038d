//! Repeating a test of time that failed while the hypervisor took its CPUs away.
//!
//! A workload that works for 10 ms and sleeps for 30 has those shares only while it gets the CPU that it asks for.
//! And `task-clock` runs on meanwhile, while the CPU time by which a workload paces itself does not.

use std::cell::Cell;
use std::panic::{catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use super::needs::tell;

const ATTEMPTS: u32 = 3;
/// Steal time comes in bursts. Other tests run during the pause.
const PAUSE: Duration = Duration::from_secs(15);
/// Of one CPU. The tightest margins in the tests are about as wide.
const NOTABLE_SHARE: f64 = 0.01;

thread_local! {
    /// The share of one CPU that was stolen while this thread's last [`StealMeter`] lived.
    static STOLEN_SHARE: Cell<f64> = const { Cell::new(0.0) };
}

fn stolen_seconds() -> f64 {
    let totals = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: f64 = totals.split_whitespace().nth(8).unwrap().parse().unwrap();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

/// Measures steal time until it is dropped.
pub(super) struct StealMeter(Instant, f64);

impl StealMeter {
    pub(super) fn start() -> Self {
        Self(Instant::now(), stolen_seconds())
    }
}

impl Drop for StealMeter {
    fn drop(&mut self) {
        STOLEN_SHARE.set((stolen_seconds() - self.1) / self.0.elapsed().as_secs_f64());
    }
}

/// Runs `test`, and again if it fails while time is stolen from its lab.
/// Any other failure stands, and so does that of the last attempt.
pub(crate) fn repeat_after_steal(test: fn()) {
    for _ in 1..ATTEMPTS {
        let Err(failure) = catch_unwind(test) else { return };
        let share = STOLEN_SHARE.take();
        if share < NOTABLE_SHARE {
            resume_unwind(failure);
        }
        let name = std::thread::current().name().unwrap_or_default().to_owned();
        tell(&format!(
            "repeating {name}: it failed while the hypervisor took {:.0}% of a CPU",
            100.0 * share
        ));
        std::thread::sleep(PAUSE);
    }
    test();
}
