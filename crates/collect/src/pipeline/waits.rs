//! The stacks in which threads are off their CPUs, weighted by how long.
//!
//! A wait begins when a thread leaves its CPU and ends when it is on one again. It becomes a sample
//! at its end, or in pieces if it outlasts a flush. A wait whose end may have been missed would go on for
//! ever, so it counts no further until its thread is seen not to have run.

use rustc_hash::FxHashMap;
use stallscope_perf::{Mode, Record, Switch};
use stallscope_recording::{
    BLOCKED_EVENT, Caller, Event, EventId, PREEMPTED_EVENT, Rate, Sample, Samples, StackId, ThreadId, Unit,
};
use stallscope_types::{Cpu, CutReason, Tid, Timestamp};

use super::Pipeline;
use super::world::World;

struct Wait {
    since: Timestamp,
    thread: ThreadId,
    cpu: Option<Cpu>,
    stack: StackId,
    event: EventId,
    is_in_doubt: bool,
}

impl Wait {
    fn advance(&mut self, until: Timestamp, samples: &mut Samples) {
        let Self { since: time, thread, cpu, stack, event, is_in_doubt } = *self;
        if until > time && !is_in_doubt {
            samples.push(Sample {
                time,
                thread,
                cpu,
                event,
                weight: until.0 - time.0,
                stack,
                counters: &[],
                fields: "",
            });
            self.since = until;
        }
    }
}

pub(super) struct Waits {
    /// The event that samples each switch, and the one for preempted threads; `None` if threads are polled.
    switches: Option<(usize, EventId)>,
    blocked: EventId,
    open: FxHashMap<Tid, Wait>,
    /// The switches that have no sample.
    unsampled: u64,
}

impl Pipeline {
    /// Starts collecting waits. `frequency` is that of the samples on a CPU, which they will be shown beside.
    pub(crate) fn collect_waits(&mut self, switches: Option<usize>, frequency: u64, stack_bytes: u32) {
        let mut event = |name: &str| {
            let (name, rate) = (name.to_owned(), Rate::Frequency(frequency));
            self.frames.tables.events.push(Event {
                name,
                unit: Unit::Nanoseconds,
                rate,
                user_only: switches.is_none(),
                has_stacks: true,
                stack_bytes,
            })
        };
        let blocked = event(BLOCKED_EVENT);
        self.waits = Some(Waits {
            blocked,
            switches: switches.map(|index| (index, event(PREEMPTED_EVENT))),
            open: FxHashMap::default(),
            unsampled: 0,
        });
    }

    /// Takes note of what `record` says about waits. Returns whether that is all that it says.
    pub(super) fn follow_waits<W: World>(
        &mut self,
        world: &mut W,
        time: Timestamp,
        record: &Record<'_>,
    ) -> bool {
        let Some(Waits { switches: Some((switches, preempted)), open, unsampled, .. }) = &mut self.waits
        else {
            return false;
        };
        match record {
            Record::Sample(sample) if sample.event == *switches => {
                open.remove(&sample.task.tid);
                *unsampled = unsampled.saturating_add(sample.period.saturating_sub(1));
                // A kernel thread has no user's stack, and nor has one that leaves for the last time.
                let has_chain = || sample.chain.is_some_and(|chain| chain.user().iter().len() > 0);
                if sample.stack.is_some_and(|stack| !stack.bytes.is_empty()) || !W::IS_LIVE && has_chain() {
                    self.begin_wait(world, sample);
                }
                // In perf.data it is also an event that the user asked for.
                return W::IS_LIVE;
            }
            Record::Switch { task, direction: Switch::Preempted, .. } => {
                open.get_mut(&task.tid).into_iter().for_each(|wait| wait.event = *preempted)
            }
            Record::Switch { task, direction: Switch::In, .. } => self.end_wait(task.tid, time),
            Record::Sample(stallscope_perf::Sample { mode: Mode::User, task, .. }) | Record::Exit(task) => {
                open.remove(&task.tid);
            }
            Record::Lost { .. } => open.values_mut().for_each(|wait| wait.is_in_doubt = true),
            _ => {}
        }
        false
    }

    /// The thread of `sample` is blocked from its time on.
    pub(crate) fn begin_wait(&mut self, world: &mut impl World, sample: &stallscope_perf::Sample<'_>) {
        let mut frames = Vec::new();
        let end = match self.walk(world, sample, &mut frames) {
            Ok(()) => Caller::Root,
            Err(CutReason::BadUnwindInfo | CutReason::NoUnwindInfo) if sample.mode == Mode::User => {
                Caller::Cut(CutReason::RegistersUnknown)
            }
            Err(reason) => Caller::Cut(reason),
        };
        if let Some((stack, waits)) = self.frames.stack(&frames, end).zip(self.waits.as_mut()) {
            let thread = self.tasks.thread(world, &mut self.frames.tables, sample.task, sample.time);
            waits.open.insert(
                sample.task.tid,
                Wait {
                    since: sample.time,
                    thread,
                    cpu: sample.cpu,
                    stack,
                    event: waits.blocked,
                    is_in_doubt: false,
                },
            );
        }
    }

    pub(crate) fn unsampled_switches(&self) -> u64 {
        self.waits.as_ref().map_or(0, |waits| waits.unsampled)
    }

    /// Whether the thread is known to be off its CPU.
    pub(crate) fn is_waiting(&self, tid: Tid) -> bool {
        self.waits.as_ref().and_then(|waits| waits.open.get(&tid)).is_some_and(|wait| !wait.is_in_doubt)
    }

    /// The thread has not run since its wait began.
    pub(crate) fn confirm_wait(&mut self, tid: Tid) {
        self.waits
            .as_mut()
            .and_then(|waits| waits.open.get_mut(&tid))
            .into_iter()
            .for_each(|wait| wait.is_in_doubt = false);
    }

    pub(crate) fn end_wait(&mut self, tid: Tid, time: Timestamp) {
        if let Some(mut wait) = self.waits.as_mut().and_then(|waits| waits.open.remove(&tid)) {
            wait.advance(time, &mut self.samples);
        }
    }

    /// Makes samples of the waits so far. Every record up to `until` must have been handled.
    pub(crate) fn cut_waits(&mut self, until: Timestamp) {
        self.waits
            .iter_mut()
            .flat_map(|waits| waits.open.values_mut())
            .for_each(|wait| wait.advance(until, &mut self.samples));
    }

    /// Leaves out the part of the waits so far that lies before `start`.
    pub(crate) fn start_waits_at(&mut self, start: Timestamp) {
        self.waits.iter_mut().flat_map(|waits| waits.open.values_mut()).for_each(|wait| wait.since = start);
    }
}
