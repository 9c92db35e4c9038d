//! What becomes of each payload when a recording is opened.

use stallscope_types::Timestamp;

use crate::blocked::WaitSampling;
use crate::code::Code;
use crate::counters::CoreCounters;
use crate::excerpt::Excerpt;
use crate::heap::HeapSetup;
use crate::memory::{Data, MemorySetup};
use crate::merge::{self, DedupIndex};
use crate::migration;
use crate::model::{Owners, Tables};
use crate::names::Names;
use crate::pass::Pass;
use crate::payload::{ClockOffset, Payload, SegmentIds, TimeRange};
use crate::recording::Recording;
use crate::run::{Exit, Run, Usage};
use crate::samples::Samples;
use crate::setup::{End, Note, SegmentNumber, Setup};
use crate::stack_capture::StackCapture;
use crate::task::Thread;
use crate::time::Times;
use crate::trace::{TraceSetup, Watches};
use crate::trigger::Trigger;

/// What is kept about a pass only while it is being opened.
#[derive(Clone, Default)]
pub(crate) struct PassState {
    /// Its place in the recording.
    pub(crate) index: usize,
    pub(crate) is_format_1: bool,
    pub(crate) ended: Option<Timestamp>,
    /// The times of its samples.
    pub(crate) sampled: Option<TimeRange>,
    /// The failure of a command, which format 1 has only in a note.
    pub(crate) noted_exit: Option<Exit>,
    dedup: Option<DedupIndex>,
}

/// Where a payload goes.
pub(crate) struct Loading<'a> {
    pub(crate) recording: &'a mut Recording,
    pub(crate) state: &'a mut PassState,
    pub(crate) segment: SegmentNumber,
    /// From the clock of its file to that of the recording.
    pub(crate) offset: ClockOffset,
}

impl Loading<'_> {
    pub(crate) fn pass(&mut self) -> &mut Pass {
        &mut self.recording.all_passes[self.state.index]
    }

    fn with_ids(&mut self, add: impl FnOnce(&mut Recording, &mut SegmentIds, &mut PassState)) {
        let segment = self.segment;
        let mut ids = self.pass().ids.remove(&segment).unwrap_or_default();
        add(self.recording, &mut ids, self.state);
        self.pass().ids.insert(segment, ids);
    }
}

/// A payload that is decoded when its file is opened.
pub(crate) trait Load: Payload {
    fn load(&self, into: &mut Loading<'_>);
}

impl Load for Setup {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().setup = self.clone();
    }
}

impl Load for End {
    fn load(&self, into: &mut Loading<'_>) {
        into.state.ended = Some(self.0);
    }
}

impl Load for Note {
    fn load(&self, into: &mut Loading<'_>) {
        into.state.noted_exit = migration::exit(self).or(into.state.noted_exit);
        into.recording.add_note(self.clone());
    }
}

impl Load for Tables {
    fn load(&self, into: &mut Loading<'_>) {
        if into.state.dedup.is_none() {
            let segments = &into.recording.all_passes[into.state.index].ids;
            let earlier = segments.iter().find(|(number, _)| **number != into.segment);
            into.state.dedup = earlier.map(|(_, ids)| DedupIndex::of(into.recording, ids));
        }
        let earlier_events = into.recording.events.values().len();
        into.with_ids(|recording, ids, state| merge::add_tables(recording, self, ids, state.dedup.as_mut()));
        if into.state.is_format_1 {
            into.recording.events.values_mut()[earlier_events..].iter_mut().for_each(migration::mark_cycles);
        }
    }
}

impl Load for Names {
    fn load(&self, into: &mut Loading<'_>) {
        into.with_ids(|recording, ids, _| recording.add_names_of(self, |frame| ids.frames.get(frame)));
    }
}

impl Load for Code {
    fn load(&self, into: &mut Loading<'_>) {
        into.with_ids(|recording, ids, _| {
            recording.add_code_of(self.clone(), |module| ids.modules.get(module))
        });
    }
}

impl Load for Owners {
    fn load(&self, into: &mut Loading<'_>) {
        into.with_ids(|recording, ids, _| {
            recording.owners.extend(self.0.iter().map(|(module, owner)| (ids.modules.get(*module), *owner)))
        });
    }
}

impl Load for Data {
    fn load(&self, into: &mut Loading<'_>) {
        into.with_ids(|recording, ids, _| {
            for (local, region) in self.regions.iter() {
                ids.regions.define(local, recording.regions.push(region.clone()));
            }
            let members =
                self.members.iter().map(|(region, at, name)| ((ids.regions.get(*region), *at), name.clone()));
            recording.members.extend(members.filter(|((region, _), _)| *region != Default::default()));
            recording.fields.extend(self.fields.iter().cloned());
            let pointees = self.pointees.iter().map(|(frame, name)| (ids.frames.get(*frame), name.clone()));
            recording.pointees.extend(pointees.filter(|(frame, _)| *frame != Default::default()));
        });
    }
}

impl Load for CoreCounters {
    fn load(&self, into: &mut Loading<'_>) {
        if !into.recording.cores.contains(self) {
            into.recording.cores.push(self.clone());
        }
    }
}

impl Load for MemorySetup {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().memory = Some(*self);
    }
}

impl Load for HeapSetup {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().heap = Some(self.clone());
    }
}

impl Load for StackCapture {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().stack_capture = Some(self.clone());
    }
}

impl Load for WaitSampling {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().wait_sampling = Some(*self);
    }
}

impl Load for TraceSetup {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().trace = Some(self.clone());
    }
}

impl Load for Watches {
    fn load(&self, into: &mut Loading<'_>) {
        let mut watches = self.clone();
        into.with_ids(|_, ids, _| {
            watches.turns.iter_mut().for_each(|turn| turn.thread = ids.threads.get(turn.thread))
        });
        into.pass().watches = watches;
    }
}

impl Load for Run {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().run = Some(*self);
    }
}

impl Load for Trigger {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().trigger = Some(self.clone());
    }
}

impl Load for Excerpt {
    fn load(&self, into: &mut Loading<'_>) {
        into.pass().excerpt = Some(self.clone());
    }
}

impl Load for Usage {
    fn load(&self, into: &mut Loading<'_>) {
        *into.pass().usage.get_or_insert_default() += self.clone();
    }
}

impl Load for Samples {
    fn load(&self, into: &mut Loading<'_>) {
        let range = self.time_range();
        into.state.sampled = into.state.sampled.into_iter().chain(range).reduce(TimeRange::union);
        let pass = into.pass();
        pass.gaps.extend(self.gaps());
        pass.chunks.last_mut().into_iter().zip(range).for_each(|(batch, range)| batch.earliest = range.from);
    }
}

impl Load for Times<Thread> {
    fn load(&self, into: &mut Loading<'_>) {
        for (thread, _) in &self.threads {
            if !into.pass().timed_threads.contains_key(thread) {
                let id = into.recording.threads.push(thread.clone());
                into.pass().timed_threads.insert(thread.clone(), id);
            }
        }
    }
}
