//! The rings that the program writes to. All CPUs share them, and there are more of them as the load grows.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use aya::maps::{Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use rustix::event::{Timespec, epoll};
use stallscope_types::Timestamp;

use super::Setup;
use super::captures::{Assembler, Captures};
use crate::target::{LOST, LOST_FREES, LOST_WAITS};
use crate::{BpfError, Object, syscall};

/// The side that adds rings.
pub(super) struct RingWriter {
    outer: OwnedFd,
    bytes: u32,
    count: u32,
    most: u32,
    wakeups: OwnedFd,
    added: Sender<RingBuf<MapData>>,
}

/// The side that empties them.
pub struct RingReader {
    rings: Vec<(RingBuf<MapData>, Assembler)>,
    added: Receiver<RingBuf<MapData>>,
    wakeups: OwnedFd,
    controls: OwnedFd,
    /// Samples, waits and frees.
    lost: [u64; 3],
}

pub(super) fn pair(object: &mut Object, setup: &Setup) -> Result<(RingWriter, RingReader), BpfError> {
    let (wakeups, (sender, added)) =
        (epoll::create(epoll::CreateFlags::CLOEXEC).map_err(BpfError::new)?, mpsc::channel());
    let writer = RingWriter {
        outer: object.descriptor("rings")?,
        bytes: setup.ring_bytes,
        count: 0,
        most: setup.most_rings,
        wakeups: wakeups.try_clone()?,
        added: sender,
    };
    Ok((
        writer,
        RingReader {
            rings: Vec::new(),
            added,
            wakeups,
            controls: object.descriptor("controls")?,
            lost: [0; 3],
        },
    ))
}

impl RingWriter {
    pub(super) fn count(&self) -> u32 {
        self.count
    }

    /// Adds `count` rings, or as many as there is room for. Returns whether there is room for more.
    pub(super) fn add(&mut self, count: u32) -> Result<bool, BpfError> {
        let create = |_| {
            let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, self.bytes, 0);
            let map = MapData::create(definition, "stacks", None).map_err(BpfError::new)?;
            RingBuf::try_from(Map::RingBuf(map)).map_err(BpfError::new)
        };
        let indices = self.count..self.most.min(self.count + count);
        let rings = indices.clone().map(create).collect::<Result<Vec<_>, _>>()?;
        // Each update of a map of maps waits for an RCU grace period, of tens of milliseconds. Together they share one.
        thread::scope(|scope| {
            let insert = |(index, ring): (u32, &RingBuf<MapData>)| {
                let (outer, ring) = (self.outer.as_fd(), ring.as_fd().try_clone_to_owned()?);
                thread::Builder::new()
                    .spawn_scoped(scope, move || syscall::set_descriptor(outer, index, ring.as_fd()))
            };
            let threads = indices.zip(&rings).map(insert).collect::<io::Result<Vec<_>>>()?;
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or(Err(io::ErrorKind::Other.into())))
        })?;
        for ring in rings {
            // A ring is readable whenever it is not empty. Triggered by edges, it wakes its reader only when the program says.
            let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
            epoll::add(&self.wakeups, &ring, epoll::EventData::new_u64(0), flags).map_err(BpfError::new)?;
            // Without a reader, sampling has stopped.
            let _ = self.added.send(ring);
            self.count += 1;
        }
        Ok(self.count < self.most)
    }
}

impl RingReader {
    /// A descriptor that is readable when a ring wants reading.
    pub fn wakeups(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }

    /// How many rings there are.
    pub fn count(&self) -> usize {
        self.rings.len()
    }

    /// Replaces the contents of `captures` with those that were taken up to `until`.
    pub fn read(&mut self, until: Timestamp, captures: &mut Captures) -> io::Result<()> {
        self.rings.extend(self.added.try_iter().map(|ring| (ring, Assembler::default())));
        let mut events = Vec::with_capacity(self.rings.len() + 1);
        let wait = || {
            epoll::wait(
                &self.wakeups,
                rustix::buffer::spare_capacity(&mut events),
                Some(&Timespec::default()),
            )
        };
        rustix::io::retry_on_intr(wait)?;
        captures.clear();
        for (ring, assembler) in &mut self.rings {
            let mut goes_on = assembler.resume(until, captures);
            while goes_on && let Some(record) = ring.next() {
                goes_on = assembler.add(&record, until, captures);
            }
        }
        let total = |control| syscall::lookup(self.controls.as_fd(), control);
        let before =
            std::mem::replace(&mut self.lost, [total(LOST)?, total(LOST_WAITS)?, total(LOST_FREES)?]);
        captures.finish([0, 1, 2].map(|kind| self.lost[kind] - before[kind]));
        Ok(())
    }
}
