//! Emptying the rings into batches that are in order of time.
//!
//! A batch takes from every ring the records up to one moment, and leaves later ones for the next.
//! So a sample never comes before the record of a mapping that it depends on, whichever CPUs wrote
//! the two, and nothing has to be held back between batches.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use stallscope_types::Timestamp;

use super::ring_set::RingSet;
use super::spe::AuxRing;
use crate::{Decoder, Malformed, Record, Sample};

/// The reading side of a [`Sampler`](super::Sampler).
pub struct Drain {
    pub(super) rings: RingSet,
    aux_rings: Vec<AuxRing>,
}

/// Records copied out of the rings. Reuse one to keep its memory.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    records: Vec<(Timestamp, Range<usize>)>,
}

impl Drain {
    pub(super) fn new(rings: RingSet, aux_rings: Vec<AuxRing>) -> Self {
        Self { rings, aux_rings }
    }

    /// The decoder for its batches, which learns of each event that is opened later.
    pub fn decoder(&self) -> Arc<RwLock<Decoder>> {
        self.rings.shared_decoder()
    }

    /// Sleeps until a ring wants reading, one of `others` is readable or closed, or `timeout` has passed.
    /// Returns whether it was the first of those.
    pub fn wait(&self, others: &[BorrowedFd<'_>], timeout: Duration) -> io::Result<bool> {
        let mut watched = Vec::from_iter(others.iter().map(|other| PollFd::new(other, PollFlags::IN)));
        watched.extend(self.rings.owners().map(|ring| PollFd::from_borrowed_fd(ring, PollFlags::IN)));
        let aux_rings: Vec<_> = self.aux_rings.iter().filter(|aux| !aux.has_hung_up.get()).collect();
        watched.extend(aux_rings.iter().map(|aux| PollFd::new(&aux.ring, PollFlags::IN)));
        match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        for (aux, polled) in aux_rings.iter().rev().zip(watched.iter().rev()) {
            aux.has_hung_up.set(polled.revents().contains(PollFlags::HUP));
        }
        Ok(!others.is_empty() && !watched[0].revents().is_empty())
    }

    /// Replaces the contents of `batch` with the records written up to `until`.
    pub fn read(&mut self, until: Timestamp, batch: &mut Batch) {
        batch.bytes.clear();
        batch.records.clear();
        let (rings, decoder) = self.rings.for_reading();
        // The hardware publishes its AUX data late, so its operations may be older than the last batch.
        self.aux_rings.iter_mut().for_each(|aux| aux.read(|time, record| batch.push(time, record, &decoder)));
        for ring in rings.iter_mut().chain(self.aux_rings.iter_mut().map(|aux| &mut aux.ring)) {
            ring.read(|record| {
                let time = decoder.time(record).unwrap_or_default();
                if time <= until {
                    batch.push(time, record, &decoder);
                }
                time <= until
            });
        }
        batch.records.sort_by_key(|(time, _)| *time);
    }
}

impl Batch {
    /// Most of a sample is room for a stack that is not that deep. Only the used part is copied.
    fn push(&mut self, time: Timestamp, record: &[u8], decoder: &Decoder) {
        let start = self.bytes.len();
        match decoder.decode(record) {
            Ok(Record::Sample(Sample { stack: Some(stack), .. })) if !stack.room.is_empty() => {
                let room_at = stack.room.as_ptr().addr() - record.as_ptr().addr();
                let kept = stack.bytes.len().max(1).next_multiple_of(8).min(stack.room.len());
                self.bytes.extend_from_slice(&record[..room_at - 8]);
                self.bytes.extend_from_slice(&(kept as u64).to_ne_bytes());
                self.bytes.extend_from_slice(&stack.room[..kept]);
                self.bytes.extend_from_slice(&record[room_at + stack.room.len()..]);
            }
            _ => self.bytes.extend_from_slice(record),
        }
        self.records.push((time, start..self.bytes.len()));
    }

    pub(super) fn get(&self, index: usize) -> Option<&[u8]> {
        self.records.get(index).map(|(_, range)| &self.bytes[range.clone()])
    }

    /// The memory that its records take.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its records with their times, oldest first.
    pub fn records<'a>(
        &'a self,
        decoder: &'a Decoder,
    ) -> impl Iterator<Item = (Timestamp, Result<Record<'a>, Malformed>)> {
        self.records.iter().map(|(time, range)| (*time, decoder.decode(&self.bytes[range.clone()])))
    }
}
