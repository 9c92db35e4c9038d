//! The stacks in which threads are off their CPUs, weighted by how long, where the BPF program does not sample them.
//!
//! A wait begins when a thread leaves its CPU and ends when it is on one again. It becomes a sample
//! at its end, or in pieces if it outlasts a flush. A wait whose end may have been missed would go on for
//! ever, so it counts no further until its thread is seen not to have run.

use rustc_hash::FxHashMap;
use stallscope_perf::{Mode, Record, Switch, Task};
use stallscope_recording::{
    BLOCKED_EVENT, Caller, Event, EventId, PREEMPTED_EVENT, Rate, Sample, Samples, StackId, ThreadId, Unit,
};
use stallscope_stacks::{EndedSegment, Machine, Stacks};
use stallscope_types::{Cpu, CutReason, Tid, Timestamp};

/// Adds one of the two events of waits. `frequency` is that of the samples on a CPU, which they will be shown beside.
pub(super) fn add_event(
    stacks: &mut Stacks,
    name: &str,
    frequency: u64,
    stack_bytes: u32,
    user_only: bool,
) -> EventId {
    let (name, rate) = (name.to_owned(), Rate::Frequency(frequency));
    stacks.add_event(Event { name, unit: Unit::Nanoseconds, rate, user_only, has_stacks: true, stack_bytes })
}

pub(super) fn wait_sample(
    event: EventId,
    (thread, cpu, stack): (ThreadId, Option<Cpu>, StackId),
    time: Timestamp,
    weight: u64,
) -> Sample<'static> {
    Sample { time, thread, cpu, event, weight, stack, stands_for: 1, counters: &[], fields: "" }
}

struct Wait {
    since: Timestamp,
    task: Task,
    thread: ThreadId,
    cpu: Option<Cpu>,
    stack: StackId,
    event: EventId,
    is_unconfirmed: bool,
}

impl Wait {
    fn advance(&mut self, until: Timestamp, samples: &mut Samples) {
        let Self { since: time, thread, cpu, stack, event, is_unconfirmed, .. } = *self;
        if until > time && !is_unconfirmed {
            samples.push(wait_sample(event, (thread, cpu, stack), time, until.0 - time.0));
            self.since = until;
        }
    }
}

pub(crate) struct OffCpu {
    /// The event that samples each switch, and the one for preempted threads; `None` if threads are polled.
    switches: Option<(usize, EventId)>,
    blocked: EventId,
    open: FxHashMap<Tid, Wait>,
    /// The switches that have no sample.
    pub(crate) unsampled_switches: u64,
}

impl OffCpu {
    /// Adds its [events](add_event) to `stacks`.
    pub(crate) fn new(
        stacks: &mut Stacks,
        switches: Option<usize>,
        frequency: u64,
        stack_bytes: u32,
    ) -> Self {
        let mut event = |name| add_event(stacks, name, frequency, stack_bytes, switches.is_none());
        let blocked = event(BLOCKED_EVENT);
        let switches = switches.map(|index| (index, event(PREEMPTED_EVENT)));
        Self { switches, blocked, open: FxHashMap::default(), unsampled_switches: 0 }
    }

    /// Takes note of what `record` says about waits, and adds those that it ends to `samples`.
    pub(super) fn handle<M: Machine>(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut M,
        (time, record): (Timestamp, &Record<'_>),
        samples: &mut Samples,
    ) {
        let Some((switches, preempted)) = self.switches else { return };
        match record {
            Record::Sample(sample) if sample.event == switches => {
                self.open.remove(&sample.task.tid);
                self.unsampled_switches =
                    self.unsampled_switches.saturating_add(sample.period.saturating_sub(1));
                // A kernel thread has no user's stack, and nor has one that leaves for the last time.
                let has_chain = || sample.chain.is_some_and(|chain| chain.user().iter().len() > 0);
                if sample.stack.is_some_and(|stack| !stack.bytes.is_empty()) || !M::IS_LIVE && has_chain() {
                    self.begin(stacks, machine, sample);
                }
            }
            Record::Switch { task, direction: Switch::Preempted, .. } => {
                self.open.get_mut(&task.tid).into_iter().for_each(|wait| wait.event = preempted)
            }
            Record::Switch { task, direction: Switch::In, .. } => self.end(task.tid, time, samples),
            Record::Sample(stallscope_perf::Sample { mode: Mode::User, task, .. }) | Record::Exit(task) => {
                self.open.remove(&task.tid);
            }
            Record::Lost { .. } => self.open.values_mut().for_each(|wait| wait.is_unconfirmed = true),
            _ => {}
        }
    }

    /// The thread of `sample` is blocked from its time on.
    pub(super) fn begin(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        sample: &stallscope_perf::Sample<'_>,
    ) {
        let mut frames = Vec::new();
        let end = match stacks.unwind(machine, sample, &mut frames) {
            Caller::Cut(CutReason::BadUnwindInfo | CutReason::NoUnwindInfo) if sample.mode == Mode::User => {
                Caller::Cut(CutReason::RegistersUnknown)
            }
            end => end,
        };
        if let Some(stack) = stacks.intern(&frames, end) {
            let (task, since, cpu) = (sample.task, sample.time, sample.cpu);
            let thread = stacks.thread(machine, task, since);
            self.open.insert(
                task.tid,
                Wait { since, task, thread, cpu, stack, event: self.blocked, is_unconfirmed: false },
            );
        }
    }

    /// Whether the thread is known to be off its CPU.
    pub(super) fn is_waiting(&self, tid: Tid) -> bool {
        self.open.get(&tid).is_some_and(|wait| !wait.is_unconfirmed)
    }

    /// The thread has not run since its wait began.
    pub(super) fn confirm(&mut self, tid: Tid) {
        self.open.get_mut(&tid).into_iter().for_each(|wait| wait.is_unconfirmed = false);
    }

    pub(super) fn end(&mut self, tid: Tid, time: Timestamp, samples: &mut Samples) {
        self.open.remove(&tid).into_iter().for_each(|mut wait| wait.advance(time, samples));
    }

    pub(super) fn cut(&mut self, until: Timestamp, samples: &mut Samples) {
        self.open.values_mut().for_each(|wait| wait.advance(until, samples));
    }

    /// Leaves out the part of the waits so far that lies before `start`.
    pub(super) fn start_at(&mut self, start: Timestamp) {
        self.open.values_mut().for_each(|wait| wait.since = start);
    }

    /// Lets the open waits go on in the segment after the `ended` one.
    pub(super) fn carry(&mut self, stacks: &mut Stacks, machine: &mut impl Machine, ended: &EndedSegment) {
        self.open.retain(|_, wait| {
            wait.thread = stacks.thread(machine, wait.task, wait.since);
            stacks.carry(ended, wait.stack).map(|stack| wait.stack = stack).is_some()
        });
    }
}
