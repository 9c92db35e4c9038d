//! Following how long the machine's CPUs were busy, and how long the hypervisor had them.

use std::time::Duration;

use stallscope_host::{Host, MachineClock};
use stallscope_perf::live::now;
use stallscope_recording::{Spent, Thread, Times, Writer};
use stallscope_types::Timestamp;

use crate::worker::Stop;

pub(super) struct MachineTimes {
    host: Host,
    /// When the interval began, and the machine's totals then.
    pub(super) from: Timestamp,
    totals: Option<MachineClock>,
}

impl MachineTimes {
    pub(super) fn new(host: Host, from: Timestamp) -> Self {
        Self { totals: host.clock(), host, from }
    }

    /// Ends the interval, in which `threads` spent their time.
    pub(super) fn take(&mut self, to: Timestamp, threads: Vec<(Thread, Spent)>) -> Times<Thread> {
        let (from, before) =
            (std::mem::replace(&mut self.from, to), std::mem::replace(&mut self.totals, self.host.clock()));
        let grown = |part: fn(MachineClock) -> Duration| {
            self.totals
                .zip(before)
                .map_or(0, |(now, before)| part(now).saturating_sub(part(before)).as_nanos() as u64)
        };
        Times { from, to, busy: grown(|clock| clock.busy), steal: grown(|clock| clock.steal), threads }
    }

    /// Writes each `interval` until the `stop`, without threads. Reading the accounts of all of a machine's threads would cost
    /// more than sampling them.
    pub(super) fn run(mut self, stop: &Stop, interval: Duration, writer: &Writer) {
        let mut is_stopped = false;
        while !is_stopped {
            is_stopped = stop.sleep(interval);
            writer.write(&self.take(now(), Vec::new()));
        }
    }
}
