//! Python's stacks where no BPF program copies them.
//!
//! The threads that are running are looked at from outside, at times that have nothing to do with the kernel's samples.
//! By then a thread is elsewhere, so the two cannot be joined, and these are samples of an event of their own. Each has
//! the weight of the time that its thread has spent on a CPU since its last.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_perf::Task;
use stallscope_perf::live::now;
use stallscope_recording::{Event, EventId, PYTHON_EVENT, Rate, Samples, Unit};
use stallscope_stacks::Machine;
use stallscope_types::Tid;

use super::off_cpu::wait_sample;
use super::pacing::{FREQUENCY, next_poll};
use crate::sampling::Live;
use crate::worker::thread_cpu_time;

#[derive(Default)]
pub(super) struct PythonPoller {
    event: Option<EventId>,
    /// `None` while no process has Python.
    due: Option<Instant>,
    /// Each thread's time on a CPU at its last sample.
    accounted: FxHashMap<Tid, u64>,
}

impl PythonPoller {
    /// The time until the next poll.
    pub(super) fn timeout(&self) -> Duration {
        self.due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()))
    }

    /// Polls, if that is due.
    pub(super) fn poll(&mut self, live: &mut Live<'_>, samples: &mut Samples) {
        if self.due.is_some() && !self.timeout().is_zero() {
            return;
        }
        let (cpu_time, processes) = (thread_cpu_time(), live.stacks.readable_pythons());
        let earlier = std::mem::take(&mut self.accounted);
        for &pid in processes.iter().filter(|_| !live.shared.has_stopped()) {
            let Some(process) = live.machine.process(pid) else { continue };
            for tid in process.threads().unwrap_or_default() {
                let Some(total) = process.schedule(tid).map(|schedule| schedule.on_cpu.as_nanos() as u64)
                else {
                    continue;
                };
                let accounted = earlier.get(&tid).copied().unwrap_or(total);
                let is_sampled = total > accounted
                    && process.clock(tid).is_some_and(|clock| clock.can_run)
                    && self.sample(live, Task { pid, tid }, total - accounted, samples);
                self.accounted.insert(tid, if is_sampled { total } else { accounted });
            }
        }
        self.due = (!processes.is_empty() && !live.shared.has_stopped())
            .then(|| next_poll(thread_cpu_time().saturating_sub(cpu_time)));
    }

    /// Returns whether the thread had any frames.
    fn sample(&mut self, live: &mut Live<'_>, task: Task, weight: u64, samples: &mut Samples) -> bool {
        let time = now();
        let Some(stack) = live.stacks.heap_stack(&live.machine, task, time) else { return false };
        let event = *self.event.get_or_insert_with(|| {
            let (name, unit, rate) = (PYTHON_EVENT.to_owned(), Unit::Nanoseconds, Rate::Frequency(FREQUENCY));
            live.stacks.add_event(Event {
                name,
                unit,
                rate,
                user_only: false,
                has_stacks: true,
                stack_bytes: 0,
            })
        });
        let thread = live.stacks.thread(&mut live.machine, task, time);
        samples.push(wait_sample(event, (thread, None, stack), time, weight));
        true
    }
}
