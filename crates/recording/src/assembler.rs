//! Sorting chunks into passes and segments, and settling each pass's kind and time range.

use std::any::Any;
use std::collections::BTreeMap;

use stallscope_types::Timestamp;

use crate::kinds::Kind;
use crate::load::{Loading, PassState};
use crate::migration;
use crate::pass::{Batch, Pass};
use crate::payload::{ClockOffset, Payload, TimeRange};
use crate::recording::Recording;
use crate::setup::{PassKind, SegmentNumber};
use crate::store::Location;
use crate::task::{Thread, complete_cgroups};
use crate::time::Times;

/// The ids that follow that of a pass belong to its segments. Passes have random ids, which lie much further apart.
pub(crate) const MAX_SEGMENTS: u64 = 1 << 24;

/// The pass in `passes` whose segment has the id `owner`, and the number of that segment. `has_segments` says whether a
/// pass is of a format in which there is more than one.
pub(crate) fn find_segment<T>(
    passes: &BTreeMap<u64, T>,
    owner: u64,
    has_segments: impl Fn(&T) -> bool,
) -> Option<(u64, SegmentNumber)> {
    let (id, pass) = passes.range(..=owner).next_back()?;
    (*id == owner || (owner - id < MAX_SEGMENTS && has_segments(pass)))
        .then(|| (*id, SegmentNumber((owner - id) as u32)))
}

/// A chunk, or for one that was never encoded, its payload.
pub(crate) enum Contents<'a> {
    Chunk(Location),
    /// With where it is stored, if it is of a kind that is streamed.
    Value(&'a dyn Any, Option<Location>),
}

/// Adds the chunks of one file to a recording.
#[derive(Clone, Default)]
pub(crate) struct Assembler {
    pub(crate) is_format_1: bool,
    /// From the clock of the chunks that come next to that of the recording.
    pub(crate) offset: ClockOffset,
    /// By their ids.
    pub(crate) passes: BTreeMap<u64, PassState>,
}

impl Assembler {
    /// The pass and the segment that have the id `owner`, if the pass has been seen.
    pub(crate) fn find(&self, recording: &Recording, owner: u64) -> Option<(u64, SegmentNumber)> {
        find_segment(&self.passes, owner, |state| {
            recording.all_passes[state.index].setup.kind != PassKind::default()
        })
    }

    /// Adds a chunk to the segment `owner`, which begins a pass if it is of none so far. Fails if it cannot be decoded.
    pub(crate) fn add(
        &mut self,
        recording: &mut Recording,
        kind: Kind,
        owner: u64,
        contents: Contents<'_>,
    ) -> Option<()> {
        let (id, segment) = self.find(recording, owner).unwrap_or((owner, SegmentNumber(0)));
        let state = self.passes.entry(id).or_insert_with(|| {
            recording.all_passes.push(Pass::default());
            let mut state = PassState::default();
            (state.index, state.is_format_1) = (recording.all_passes.len() - 1, self.is_format_1);
            state
        });
        let into = &mut Loading { recording, state, segment, offset: self.offset };
        if let Contents::Chunk(location) | Contents::Value(_, Some(location)) = &contents
            && kind.is_streamed
        {
            let (location, offset) = (location.clone(), self.offset);
            let batch = Batch { earliest: Timestamp::MAX, kind: kind.number, segment, location, offset };
            into.pass().chunks.push(batch);
        }
        let Some(loader) = kind.loader else { return Some(()) };
        match contents {
            Contents::Chunk(location) => location.read(|chunk| (loader.from_chunk)(chunk, into)),
            Contents::Value(value, _) => (loader.from_value)(value, into),
        }
    }

    /// Completes each pass, once all of its chunks have been added.
    pub(crate) fn finish(&self, recording: &mut Recording) {
        recording.fold_plumbing();
        recording.reuses.number(recording.threads.values_mut());
        complete_cgroups(recording.threads.values_mut());
        for state in self.passes.values() {
            let pass = &mut recording.all_passes[state.index];
            if pass.setup.kind == PassKind::default() {
                pass.setup.kind = migration::kind(pass);
                pass.run = pass
                    .run
                    .or_else(|| migration::run(&pass.setup, state.noted_exit).filter(|_| state.is_format_1));
            }
            let measured = state.sampled.or_else(|| measured(pass));
            let TimeRange { from, to } =
                measured.unwrap_or(TimeRange { from: Timestamp(0), to: Timestamp(0) });
            pass.start = pass.setup.start.unwrap_or(from);
            let end = state.ended.or_else(|| Some(pass.stream::<Times<Thread>>().next_back()?.to));
            let last = if pass.excerpt.is_some() { pass.start } else { to.max(pass.start) };
            (pass.end, pass.cut_short) = (end.unwrap_or(to).max(last), state.ended.is_none());
        }
    }
}

/// From the first measurement of a pass that has no samples to its last.
fn measured(pass: &Pass) -> Option<TimeRange> {
    let measurements = pass.chunks.iter().filter(|batch| batch.kind != Times::<Thread>::KIND);
    let range = |batch: &Batch| batch.location.read(Kind::numbered(batch.kind)?.time_range);
    Some(measurements.clone().find_map(range)?.union(measurements.rev().find_map(range)?))
}
