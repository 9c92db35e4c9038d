//! Polling blocked threads through `/proc`, which neither stops nor wakes them.
//!
//! With privileges this is done for the threads that were blocked before the recording, and again
//! after a loss. Without, it is the only way, and each poll stands for the time up to halfway to its neighbours.

use std::io;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_host::{Process, ReadError};
use stallscope_perf::live::now;
use stallscope_perf::{Sample, Task};
use stallscope_recording::Samples;
use stallscope_stacks::{Machine, Stacks};
use stallscope_types::{Pid, Tid, Timestamp};

use super::off_cpu::OffCpu;
use super::pacing;
use crate::worker::thread_cpu_time;

pub(super) const FORBIDDEN: &str = "The ptrace policy keeps this user from looking at blocked threads, so --off-cpu has no stacks, and \
    `report -t time` gives durations only. Record with sudo, or launch the program with `-- COMMAND`.";

/// Whether the threads of `process` may not be looked at.
pub(super) fn is_forbidden(process: &Process) -> bool {
    process.live_thread().is_some_and(|tid| process.blocked_at(tid).is_err_and(|error| is_refusal(&error)))
}

fn is_refusal(error: &ReadError) -> bool {
    error.cause.kind() == io::ErrorKind::PermissionDenied
}

pub(super) struct BlockedThreadPoller {
    /// The threads that were blocked at the last poll, each with the number of times that it had run.
    blocked: FxHashMap<Tid, Option<u64>>,
    polled: Timestamp,
    due: Instant,
    stack: Vec<u8>,
    /// Whether the kernel tells of each switch, so that a poll only fills gaps.
    has_switches: bool,
    is_wanted: bool,
}

impl BlockedThreadPoller {
    pub(super) fn new(stack_bytes: u32, has_switches: bool) -> Self {
        Self {
            blocked: FxHashMap::default(),
            polled: now(),
            due: Instant::now(),
            stack: vec![0; stack_bytes as usize],
            has_switches,
            is_wanted: false,
        }
    }

    /// The time until the next poll.
    pub(super) fn timeout(&self) -> Duration {
        if self.is_wanted { self.due.saturating_duration_since(Instant::now()) } else { Duration::MAX }
    }

    /// Asks for a poll, because records have been lost.
    pub(super) fn request(&mut self) {
        self.is_wanted = true;
    }

    /// Begins and ends the waits of the threads of `processes`. Returns whether all of them could be looked at.
    pub(super) fn poll(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        (off_cpu, samples): (&mut OffCpu, &mut Samples),
        processes: &[Pid],
    ) -> bool {
        let (cpu_time, time) = (thread_cpu_time(), now());
        let last = std::mem::replace(&mut self.polled, time);
        let halfway = if self.has_switches { time } else { Timestamp(last.0.midpoint(time.0)) };
        self.is_wanted = !self.has_switches;
        let (mut before, mut is_allowed) = (std::mem::take(&mut self.blocked), true);
        for &pid in processes {
            let Some(process) = machine.process(pid) else { continue };
            for tid in process.threads().unwrap_or_default() {
                let timeslices = || {
                    process
                        .schedule(tid)
                        .map(|schedule| schedule.timeslices)
                        .filter(|timeslices| *timeslices > 0)
                };
                let timeslices_before = timeslices();
                if before.remove(&tid).flatten().is_some_and(|earlier| Some(earlier) == timeslices_before) {
                    self.blocked.insert(tid, timeslices_before);
                    off_cpu.confirm(tid);
                    continue;
                } else if self.has_switches && off_cpu.is_waiting(tid) {
                    continue;
                }
                off_cpu.end(tid, halfway, samples);
                let place = process.blocked_at(tid).inspect_err(|error| is_allowed &= !is_refusal(error));
                let Ok(Some(pointers)) = place else { continue };
                let (task, heap) = (Task { pid, tid }, stacks.copy_heap(machine, Task { pid, tid }));
                // The copies are of no use if the thread has run meanwhile.
                if let Ok(length) = process.read_memory(pointers[0], &mut self.stack)
                    && timeslices() == timeslices_before
                {
                    let (pointers, is_filled) =
                        (pointers.map(|pointer| pointer.0.to_ne_bytes()), length == self.stack.len());
                    let mut sample =
                        Sample::blocked(task, halfway, &pointers, &self.stack[..length], is_filled);
                    sample.heap = &heap;
                    off_cpu.begin(stacks, machine, &sample);
                    self.blocked.insert(tid, timeslices_before);
                }
            }
        }
        before
            .into_keys()
            .filter(|_| !self.has_switches)
            .for_each(|gone| off_cpu.end(gone, halfway, samples));
        self.due = pacing::next_poll(thread_cpu_time().saturating_sub(cpu_time));
        is_allowed
    }
}
