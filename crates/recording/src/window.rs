//! A sink in memory, which can forget all but the last seconds.
//!
//! Measurements expire a chunk at a time. The tables and names of a segment go when it has ended and has no
//! measurements left, so memory stays flat however long the passes run.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashSet;
use stallscope_types::Timestamp;

use crate::assembler::{Assembler, Contents};
use crate::chunk::{Header, file_header};
use crate::excerpt::Excerpt;
use crate::gpu::Gpu;
use crate::kinds::Kind;
use crate::payload::{Payload, Scope, decode, encode};
use crate::reader::ReadError;
use crate::recording::Recording;
use crate::run::{Run, Usage};
use crate::setup::{End, Note, SegmentSummary, Setup};
use crate::sink::{Demand, Sink};
use crate::store::Location;

/// So many of the newest warnings outlast a segment.
const MAX_WARNINGS: usize = 20;

#[derive(Clone)]
struct Kept {
    kind: Kind,
    owner: u64,
    /// For a measurement, the last moment that it covers.
    to: Option<Timestamp>,
    bytes: Arc<[u8]>,
}

/// The chunks that have not expired, both as they were written and as a recording. As a [`Sink`] it is in a mutex.
#[derive(Clone, Default)]
pub struct Window {
    chunks: Vec<Kept>,
    assembler: Assembler,
    recording: Recording,
    /// From when it has everything, once something has expired.
    start: Option<Timestamp>,
    shows_all_frames: bool,
    /// The latest moment that is known to have passed.
    now: Timestamp,
    /// Every sample up to this has come.
    settled: Timestamp,
    /// When the current segment began, as far as is known.
    segment_start: Option<Timestamp>,
    demand: Option<Demand>,
}

/// Divides a `chunk` that introduces contexts or names of passes into those, which must not expire, and the rest.
fn split_contexts(owner: u64, chunk: &[u8]) -> Option<[Vec<u8>; 2]> {
    let mut gpu = decode::<Gpu>(chunk).filter(|gpu| !gpu.contexts.is_empty() || !gpu.names.is_empty())?;
    let (contexts, names) = (std::mem::take(&mut gpu.contexts), std::mem::take(&mut gpu.names));
    let contexts = Gpu { contexts, names, ..Gpu::default() };
    Some([encode(owner, &contexts).ok()?, encode(owner, &gpu).ok()?])
}

impl Window {
    fn add(&mut self, bytes: &[u8]) -> Option<()> {
        let Header { kind, owner, .. } = Header::parse(bytes)?;
        let kind = Kind::numbered(kind)?;
        let mut earlier =
            self.chunks.iter().rev().filter(|it| it.kind.number == kind.number && it.owner == owner);
        // Each segment states its warnings again. Of other kinds, a later chunk replaces an earlier one.
        let is_known = match kind.scope {
            Scope::Pass if kind.number == Note::KIND => earlier.any(|it| *it.bytes == *bytes),
            Scope::Pass => earlier.next().is_some_and(|it| *it.bytes == *bytes),
            _ => false,
        };
        if is_known {
            return Some(());
        }
        if let Some([contexts, rest]) =
            (kind.number == Gpu::KIND).then(|| split_contexts(owner, bytes)).flatten()
        {
            self.keep(Kept { kind, owner, to: None, bytes: contexts.into() })?;
            return self.add(&rest);
        }
        let to =
            (kind.scope == Scope::Interval).then(|| (kind.time_range)(bytes).map_or(self.now, |it| it.to));
        self.keep(Kept { kind, owner, to, bytes: bytes.into() })
    }

    fn keep(&mut self, chunk: Kept) -> Option<()> {
        self.assemble(&chunk)?;
        self.chunks.push(chunk);
        Some(())
    }

    fn assemble(&mut self, chunk: &Kept) -> Option<()> {
        let contents = Contents::Chunk(Location::InMemory(Arc::clone(&chunk.bytes)));
        self.assembler.add(&mut self.recording, chunk.kind, chunk.owner, contents)
    }

    /// Forgets what lies more than `length` before `now`, and brings the [recording](Self::recording) up to date.
    pub fn advance(&mut self, now: Timestamp, length: Duration) {
        let before = now.minus(length);
        let expired: Vec<Kept> =
            self.chunks.extract_if(.., |chunk| chunk.to.is_some_and(|to| to < before)).collect();
        self.now = now;
        if !expired.is_empty() || self.start.is_some() {
            self.start = self.start.max(Some(before));
            self.drop_segments();
        }
        let is_expired = |location: &Location| matches!(location, Location::InMemory(bytes) if expired.iter().any(|chunk| Arc::ptr_eq(&chunk.bytes, bytes)));
        self.assembler.finish(&mut self.recording);
        if self.shows_all_frames {
            self.recording.show_all_frames();
        }
        for pass in &mut self.recording.all_passes {
            pass.chunks.retain(|batch| !is_expired(&batch.location));
            pass.gaps.retain(|gap| gap.time >= before);
            if let Some(start) = self.start {
                (pass.start, pass.usage, pass.excerpt) =
                    (pass.start.max(start), None, Some(Excerpt::default()));
            }
            if std::mem::take(&mut pass.cut_short) {
                pass.end = now;
            }
        }
    }

    /// Drops the segments that have ended and have no measurements left. What remains is then assembled anew.
    fn drop_segments(&mut self) {
        let measured: FxHashSet<u64> =
            self.chunks.iter().filter_map(|chunk| chunk.to.and(Some(chunk.owner))).collect();
        let is_spent =
            |chunk: &&Kept| chunk.kind.number == SegmentSummary::KIND && !measured.contains(&chunk.owner);
        // Names can come for a segment after it has gone, so the earlier ones of its pass are looked for again.
        let ids_up_to =
            |chunk: &Kept| Some(self.assembler.find(&self.recording, chunk.owner)?.0..=chunk.owner);
        let spent: Vec<_> = self.chunks.iter().filter(is_spent).filter_map(ids_up_to).collect();
        if spent.is_empty() {
            return;
        }
        let is_dropped = |owner| !measured.contains(&owner) && spent.iter().any(|ids| ids.contains(&owner));
        let mut chunks = std::mem::take(&mut self.chunks);
        chunks.retain(|chunk| chunk.kind.scope == Scope::Pass || !is_dropped(chunk.owner));
        let is_warning = |chunk: &Kept| {
            chunk.kind.number == Note::KIND && matches!(decode(&chunk.bytes), Some(Note::Warning(_)))
        };
        let stale = chunks.iter().filter(|chunk| is_warning(chunk)).count().saturating_sub(MAX_WARNINGS);
        chunks.extract_if(.., |chunk| is_warning(chunk)).take(stale).for_each(drop);
        (self.assembler, self.recording) = Default::default();
        chunks.iter().for_each(|chunk| _ = self.assemble(chunk));
        self.chunks = chunks;
    }

    /// What it held when it last [advanced](Self::advance), and the measurements that have come since.
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Has that recording show the plumbing of runtimes, from when it next advances.
    pub fn show_all_frames(&mut self) {
        self.shows_all_frames = true;
    }

    /// Has the pass that samples write what has gathered, which is otherwise left until the end of its interval.
    pub fn request_flush(&mut self) {
        self.demand = self.demand.max(Some(Demand::Flush));
    }

    /// The moment up to which it has every sample.
    pub fn settled(&self) -> Timestamp {
        self.settled
    }

    /// Has the pass that samples end its segment, if that is older than `age`. Tables expire only with their segment.
    pub fn limit_segment(&mut self, age: Duration) {
        if self.now.since(*self.segment_start.get_or_insert(self.now)) > age {
            (self.demand, self.segment_start) = (Some(Demand::NewSegment), None);
        }
    }

    /// Adds to the first pass a `payload` about all of it, such as what has ended it.
    pub fn annotate(&mut self, payload: &impl Payload) -> io::Result<()> {
        let first = self.assembler.passes.iter().min_by_key(|(_, state)| state.index).map(|(id, _)| *id);
        self.add(&encode(first.unwrap_or_default(), payload)?).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Writes it as a file.
    pub fn save(&self, mut out: impl Write) -> io::Result<()> {
        let passes =
            || self.assembler.passes.iter().map(|(id, state)| (*id, &self.recording.all_passes[state.index]));
        out.write_all(&file_header())?;
        passes()
            .try_for_each(|(id, pass)| out.write_all(&encode(id, &pass.setup.starting_at(pass.start))?))?;
        // It is no whole run, and the CPU time of a whole segment would not match the samples that are left of that.
        let is_stale = |kind| {
            [Setup::KIND, End::KIND, Run::KIND].contains(&kind)
                || (kind == Usage::KIND && self.start.is_some())
        };
        let mut chunks = self.chunks.iter().filter(|chunk| !is_stale(chunk.kind.number));
        chunks.try_for_each(|chunk| out.write_all(&chunk.bytes))?;
        let mut excerpts = passes().filter_map(|(id, pass)| Some((id, pass.excerpt.as_ref()?)));
        excerpts.try_for_each(|(id, excerpt)| out.write_all(&encode(id, excerpt)?))?;
        passes().try_for_each(|(id, pass)| out.write_all(&encode(id, &End(pass.end))?))
    }
}

impl Sink for Mutex<Window> {
    fn append(&self, chunk: &[u8]) -> io::Result<()> {
        self.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .add(chunk)
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn read(&self) -> Result<Recording, ReadError> {
        let mut window = self.lock().unwrap_or_else(PoisonError::into_inner).clone();
        window.advance(window.now, Duration::MAX);
        Ok(window.recording)
    }

    fn take_demand(&self) -> Option<Demand> {
        self.try_lock().ok()?.demand.take()
    }

    fn settle(&self, until: Timestamp) {
        self.lock().unwrap_or_else(PoisonError::into_inner).settled = until;
    }

    fn end_segment(&self) {
        self.lock().unwrap_or_else(PoisonError::into_inner).segment_start = None;
    }
}
