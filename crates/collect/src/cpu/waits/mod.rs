//! The waits that the BPF program samples, with what they were for and who ended them.
//!
//! A wait is reported when its thread resumes. One that lasts is found by a survey before that, and is then written a
//! piece at a time, each from where the last one ended.

mod blocker;
mod variables;

use rustc_hash::FxHashMap;
use stallscope_bpf::sampler::{Capture, Occasion, Wait};
use stallscope_perf::{Task, UserStack};
use stallscope_recording::{
    BLOCKED_EVENT, Blocked, BlockedWait, Blocker, EventId, FutexUse, PREEMPTED_EVENT, Samples, StackId,
    WaitObject, WakeUp, Waker,
};
use stallscope_stacks::{EndedSegment, Machine};
use stallscope_types::{Pid, Tid, Timestamp};

use super::off_cpu::{add_event, wait_sample};
use crate::sampling::{Chunks, Live};
use variables::LockNames;

/// A blocked thread's stack is read this far at first, and to the cap if that was not enough.
const FIRST_READ_BYTES: usize = 32 << 10;

/// A wait that a survey has found.
struct Open {
    start: Timestamp,
    written_until: Timestamp,
    stack: StackId,
    blocker: Blocker,
}

/// The stack of a thread that has woken another, which has yet to resume.
struct WakerStack {
    time: Timestamp,
    stack: StackId,
}

pub(super) struct SampledWaits {
    blocked: EventId,
    preempted: EventId,
    stack_bytes: usize,
    open: FxHashMap<Tid, Open>,
    /// Those that ended before their stacks were read. Their threads report them whole, unless the pass ends first.
    overtaken: FxHashMap<Tid, ((Pid, Blocker), BlockedWait)>,
    /// By the thread that was woken.
    wakers: FxHashMap<Tid, WakerStack>,
    chunk: Blocked,
    /// The index of each of the chunk's blockers. A futex's address means something else in each process.
    indices: FxHashMap<(Pid, Blocker), u32>,
    lock_names: LockNames,
}

impl SampledWaits {
    pub(super) fn new(live: &mut Live<'_>, frequency: u64, stack_bytes: u32) -> Self {
        let [blocked, preempted] = [BLOCKED_EVENT, PREEMPTED_EVENT]
            .map(|name| add_event(&mut live.stacks, name, frequency, stack_bytes, false));
        let (open, overtaken, wakers, chunk, indices, lock_names) = Default::default();
        Self {
            blocked,
            preempted,
            stack_bytes: stack_bytes as usize,
            open,
            overtaken,
            wakers,
            chunk,
            indices,
            lock_names,
        }
    }

    pub(super) fn handle(
        &mut self,
        live: &mut Live<'_>,
        Capture { sample, occasion, .. }: &Capture<'_>,
        samples: &mut Samples,
    ) {
        let task = sample.task;
        match *occasion {
            Occasion::Waking { woken, time } => {
                let stack = live.stacks.stack(&mut live.machine, sample);
                self.wakers.extend(stack.map(|(stack, _)| (woken, WakerStack { time, stack })));
            }
            Occasion::Resumed(wait) => self.resume(live, sample, &wait, samples),
            Occasion::FoundBlocked(wait) => {
                self.open.remove(&task.tid);
                let (start, blocker) = (wait.start(), blocker::of(&wait));
                match self.read_stack(live, sample, &wait) {
                    Some((stack, true)) => {
                        self.open.insert(task.tid, Open { start, written_until: start, stack, blocker });
                        self.extend(live, task, &wait, samples);
                    }
                    Some((stack, false)) => {
                        let whole = BlockedWait { goes_on: true, ..piece(live, task, &wait, start, stack) };
                        self.overtaken.insert(task.tid, ((task.pid, blocker), whole));
                    }
                    None => {}
                }
            }
            Occasion::StillBlocked(wait) => self.extend(live, task, &wait, samples),
            Occasion::ThreadExit(_) => {
                self.open.remove(&task.tid);
                self.wakers.remove(&task.tid);
            }
            _ => {}
        }
    }

    pub(super) fn add_losses(&mut self, count: u64) {
        self.chunk.lost += count;
    }

    /// The stack of a thread that a survey has found blocked, and whether it still is. If not, the stack is cut short.
    fn read_stack(
        &self,
        live: &mut Live<'_>,
        sample: &stallscope_perf::Sample<'_>,
        wait: &Wait<'_>,
    ) -> Option<(StackId, bool)> {
        let (process, stack_pointer) =
            (live.machine.process(sample.task.pid), sample.registers.and_then(|it| it.stack_pointer()));
        let (mut frames, heap) = (Vec::new(), live.stacks.copy_heap(&live.machine, sample.task));
        let mut unwind = |limit: usize| {
            let mut bytes = vec![0; limit];
            let read = process
                .as_ref()
                .zip(stack_pointer)
                .and_then(|(process, at)| process.read_memory(at, &mut bytes).ok());
            let timeslices =
                process.as_ref().map(|process| process.schedule(sample.task.tid).map(|it| it.timeslices));
            let is_blocked =
                wait.timeslices().is_none() || timeslices.is_none_or(|now| now == wait.timeslices());
            let (mut sample, read) = (sample.clone(), read.filter(|_| is_blocked));
            let stack = UserStack::scattered(&bytes[..read.unwrap_or(0)], &[], None, read == Some(limit));
            (sample.stack, sample.heap) =
                (sample.stack.and(Some(stack)), if is_blocked { &heap[..] } else { &[] });
            (live.stacks.unwind(&mut live.machine, &sample, &mut frames), read == Some(limit), is_blocked)
        };
        let (end, _, is_blocked) = match unwind(FIRST_READ_BYTES.min(self.stack_bytes)) {
            (stallscope_recording::Caller::Cut(_), true, _) => unwind(self.stack_bytes),
            first => first,
        };
        Some((live.stacks.intern(&frames, end)?, is_blocked))
    }

    /// Writes the next piece of an open wait.
    fn extend(&mut self, live: &mut Live<'_>, task: Task, wait: &Wait<'_>, samples: &mut Samples) {
        let Some(open) = self.open.get_mut(&task.tid).filter(|open| open.start == wait.start()) else {
            return;
        };
        let (from, blocker) =
            (std::mem::replace(&mut open.written_until, wait.blocked_until()), open.blocker.clone());
        let piece = BlockedWait { goes_on: true, ..piece(live, task, wait, from, open.stack) };
        self.add(live, (task.pid, blocker), piece, samples);
    }

    fn resume(
        &mut self,
        live: &mut Live<'_>,
        sample: &stallscope_perf::Sample<'_>,
        wait: &Wait<'_>,
        samples: &mut Samples,
    ) {
        let task = sample.task;
        let open = self.open.remove(&task.tid).filter(|open| open.start == wait.start());
        self.overtaken.remove(&task.tid);
        let waker_stack = self.wakers.remove(&task.tid).filter(|waker| waker.time == wait.woken());
        let Some((stack, _)) = live.stacks.stack(&mut live.machine, sample) else { return };
        if wait.runnable_weight() > 0 {
            let thread = live.stacks.thread(&mut live.machine, task, sample.time);
            samples.push(wait_sample(
                self.preempted,
                (thread, sample.cpu, stack),
                wait.blocked_until(),
                wait.runnable_weight(),
            ));
        }
        if wait.blocked_weight() == 0 {
            return;
        }
        let wake_up = blocker::true_waker(wait).map(|waker| WakeUp {
            waker: match waker.is_target {
                true => Waker::Thread(
                    live.stacks.thread(&mut live.machine, waker.task, wait.woken()),
                    waker_stack.map(|waker| waker.stack),
                ),
                false => Waker::Outsider(waker.task.pid, waker.name),
            },
            delay: nanoseconds(wait.woken(), wait.blocked_until()),
            since_handover: wait.handed_over().map(|time| nanoseconds(time, wait.woken())),
        });
        let from = open.map_or(wait.start(), |open| open.written_until);
        let weight = (!wait.is_exact()).then_some(wait.blocked_weight());
        let last = BlockedWait { weight, wake_up, ..piece(live, task, wait, from, stack) };
        self.add(live, (task.pid, blocker::of(wait)), last, samples);
    }

    fn add(
        &mut self,
        live: &mut Live<'_>,
        mut key: (Pid, Blocker),
        wait: BlockedWait,
        samples: &mut Samples,
    ) {
        let (pid, blockers) = (key.0, &mut self.chunk.blockers);
        if let WaitObject::Futex { address, .. } = key.1.object
            && let Some(address) = live.stacks.global_lock_around(pid, address)
        {
            key.1.object =
                WaitObject::Futex { address, variable: Some("GIL".to_owned()), usage: FutexUse::Gil };
        }
        let blocker = *self.indices.entry(key).or_insert_with_key(|(_, blocker)| {
            blockers.push(blocker.clone());
            blockers.len() as u32 - 1
        });
        if let WaitObject::Futex { address, variable: None, .. } = blockers[blocker as usize].object {
            self.lock_names.request(live, blocker, (pid, address), wait.wake_up.is_some());
        }
        let weight = wait.weight.unwrap_or(wait.length);
        samples.push(wait_sample(self.blocked, (wait.thread, None, wait.stack), wait.from, weight));
        self.chunk.waits.push(BlockedWait { blocker, ..wait });
    }

    /// Adds the waits whose ends came too late for the pass.
    pub(super) fn finish(&mut self, live: &mut Live<'_>, samples: &mut Samples) {
        std::mem::take(&mut self.overtaken)
            .into_values()
            .for_each(|(key, wait)| self.add(live, key, wait, samples));
    }

    pub(super) fn take(&mut self) -> Chunks {
        self.indices.clear();
        let (mut chunk, requests) = (std::mem::take(&mut self.chunk), self.lock_names.take());
        Box::new(move |writer, _| {
            requests.answer(&mut chunk.blockers);
            writer.write(&chunk);
        })
    }

    /// Lets the stacks that it holds live on in the segment after the `ended` one.
    pub(super) fn carry(&mut self, live: &mut Live<'_>, ended: &EndedSegment) {
        let mut carry =
            |stack: &mut StackId| live.stacks.carry(ended, *stack).map(|new| *stack = new).is_some();
        self.overtaken.clear();
        self.open.retain(|_, open| carry(&mut open.stack));
        self.wakers.retain(|_, waker| carry(&mut waker.stack));
    }
}

fn nanoseconds(from: Timestamp, to: Timestamp) -> u64 {
    to.0.saturating_sub(from.0)
}

/// The part of `wait` that begins at `from`.
fn piece(live: &mut Live<'_>, task: Task, wait: &Wait<'_>, from: Timestamp, stack: StackId) -> BlockedWait {
    BlockedWait {
        thread: live.stacks.thread(&mut live.machine, task, wait.blocked_until()),
        stack,
        blocker: 0,
        from,
        length: nanoseconds(from, wait.blocked_until()),
        earlier: nanoseconds(wait.start(), from),
        weight: None,
        goes_on: false,
        wake_up: None,
    }
}
