//! A set of rings, with the decoder for the events that write to them.
//!
//! Rings are mapped in one of two ways. Events that are inherited or that watch a whole CPU
//! are redirected into rings that belong to a CPU. The events of a single thread share a ring that the first of
//! them owns. A record does not describe itself, so the decoder must be given each event's attribute, and if there
//! are several attributes, the id of each descriptor that is opened with one.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use perf_event_open_sys::bindings::perf_event_attr;
use rustix::io::Errno;
use stallscope_types::Cpu;

use super::ring::Ring;
use super::syscall::{self, Subject};
use crate::{ByteOrder, Decoder, EventFormat};

/// Why the rings could not be mapped.
#[derive(Debug, thiserror::Error)]
pub enum RingError {
    /// Not even rings of the smallest size, which is given, fit in the memory that this user may lock.
    #[error(
        "cannot lock even {} KiB for each CPU's sample buffer; end this user's other profilers, \
         or raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb", .0 >> 10
    )]
    LockedMemory(usize),
    /// Anything else.
    #[error("cannot set up the sample buffers: {0}")]
    Other(#[from] io::Error),
}

/// A ring that each CPU is to have.
#[derive(Clone, Copy)]
pub(super) struct RingSpec {
    /// The event that owns the ring. It sets the clock and the wakeup watermark.
    pub(super) owner: perf_event_attr,
    pub(super) subject: Subject,
    /// A power of two of pages.
    pub(super) bytes: usize,
}

/// Where the events of one CPU are redirected to.
#[derive(Clone, Copy)]
pub(super) struct CpuRings {
    pub(super) cpu: Cpu,
    pub(super) samples: RawFd,
    /// For records of mappings and tasks. It is the ring for samples unless the CPU has a second one.
    pub(super) task_records: RawFd,
}

/// Dropping this closes the events that it keeps, and then unmaps the rings.
pub(super) struct RingSet {
    /// Events that write to a ring which they do not own.
    redirected: Vec<OwnedFd>,
    rings: Vec<Ring>,
    cpus: Vec<CpuRings>,
    /// It is shared because the sampler opens events on one thread and reads their rings on another.
    decoder: Arc<RwLock<Decoder>>,
}

impl RingSet {
    /// A set without rings, for events with these attributes. Samples refer to them by their position.
    pub(super) fn new(attrs: impl IntoIterator<Item = perf_event_attr>) -> io::Result<Self> {
        let decoder = Arc::new(RwLock::new(Decoder::new(ByteOrder::NATIVE)));
        let set = Self { redirected: Vec::new(), rings: Vec::new(), cpus: Vec::new(), decoder };
        attrs.into_iter().try_for_each(|attr| set.add_attr(&attr))?;
        Ok(set)
    }

    /// Adds an attribute after those that the decoder has.
    pub(super) fn add_attr(&self, attr: &perf_event_attr) -> io::Result<()> {
        let format = EventFormat::parse(syscall::attr_bytes(attr), ByteOrder::NATIVE);
        self.decoder_mut().add_event(format.map_err(io::Error::other)?);
        Ok(())
    }

    /// Tells the decoder, for each event id, the position of the attribute that it was opened with.
    pub(super) fn add_ids(&self, ids: impl IntoIterator<Item = (u64, usize)>) {
        let mut decoder = self.decoder_mut();
        ids.into_iter().for_each(|(id, attr)| decoder.add_id(id, attr));
    }

    /// Maps one or two rings on each of `cpus`. After an error none of them is mapped.
    pub(super) fn map_per_cpu(
        &mut self,
        cpus: &[Cpu],
        samples: RingSpec,
        task_records: Option<RingSpec>,
    ) -> io::Result<()> {
        let mut rings = Vec::new();
        let mut map = |cpu: Cpu, spec: RingSpec| -> io::Result<RawFd> {
            let ring = Ring::map(syscall::open(spec.owner, spec.subject, Some(cpu), None)?, spec.bytes)?;
            let descriptor = ring.as_fd().as_raw_fd();
            rings.push(ring);
            Ok(descriptor)
        };
        let map_cpu = |&cpu: &Cpu| {
            let samples = map(cpu, samples)?;
            let task_records = task_records.map_or(Ok(samples), |spec| map(cpu, spec))?;
            Ok(CpuRings { cpu, samples, task_records })
        };
        self.cpus.extend(cpus.iter().map(map_cpu).collect::<io::Result<Vec<_>>>()?);
        self.rings.append(&mut rings);
        Ok(())
    }

    /// Maps one ring for the `events` of a thread, and keeps them. After an error all of them are closed.
    pub(super) fn map_for_thread(&mut self, events: Vec<OwnedFd>, bytes: usize) -> io::Result<()> {
        let mut events = events.into_iter();
        let ring = Ring::map(events.next().ok_or(io::ErrorKind::InvalidInput)?, bytes)?;
        for event in events.as_slice() {
            syscall::redirect(event.as_fd(), ring.as_fd().as_raw_fd())?;
        }
        self.rings.push(ring);
        self.redirected.extend(events);
        Ok(())
    }

    /// Redirects `event` into a CPU's ring for samples, and keeps it.
    pub(super) fn redirect(&mut self, event: OwnedFd, rings: CpuRings) -> io::Result<()> {
        syscall::redirect(event.as_fd(), rings.samples)?;
        self.redirected.push(event);
        Ok(())
    }

    /// Moves the rings to a new set with the same decoder. This one can go on redirecting events into them and
    /// adding their ids, for as long as the new one exists.
    pub(super) fn split_off_rings(&mut self) -> Self {
        Self {
            redirected: Vec::new(),
            rings: std::mem::take(&mut self.rings),
            cpus: self.cpus.clone(),
            decoder: self.shared_decoder(),
        }
    }

    pub(super) fn cpus(&self) -> &[CpuRings] {
        &self.cpus
    }

    /// The events that own the rings, in the order of mapping.
    pub(super) fn owners(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(AsFd::as_fd)
    }

    /// The owners, and then the other events that it keeps. Those of a single thread are in their original order.
    pub(super) fn events(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.owners().chain(self.redirected.iter().map(AsFd::as_fd))
    }

    /// The rings, with the decoder for their records. No id can be added while that is held.
    pub(super) fn for_reading(&mut self) -> (&mut [Ring], RwLockReadGuard<'_, Decoder>) {
        (&mut self.rings, self.decoder.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn decoder(&self) -> RwLockReadGuard<'_, Decoder> {
        self.decoder.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn shared_decoder(&self) -> Arc<RwLock<Decoder>> {
        Arc::clone(&self.decoder)
    }

    fn decoder_mut(&self) -> RwLockWriteGuard<'_, Decoder> {
        self.decoder.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether mapping a ring failed because it does not fit in the memory that this user may lock.
pub(super) fn lacks_memory(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::PERM | Errno::NOMEM))
}

/// Calls `map` with each of `sizes` for as long as it [lacks memory](lacks_memory), and returns the last result.
pub(super) fn first_that_fits<T>(
    sizes: impl IntoIterator<Item = usize>,
    mut map: impl FnMut(usize) -> io::Result<T>,
) -> io::Result<T> {
    let mut result = Err(Errno::NOMEM.into());
    for size in sizes {
        result = map(size);
        if !result.as_ref().is_err_and(lacks_memory) {
            break;
        }
    }
    result
}

/// `largest`, half of that, and so on down to `smallest`. Both are powers of two.
pub(super) fn halvings(largest: usize, smallest: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(largest), move |size| (*size > smallest).then_some(size / 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_shrink_only_for_lack_of_memory() {
        let under = |limit: usize, refusal: Errno| {
            let map = |size| if size <= limit { Ok(size) } else { Err(refusal.into()) };
            first_that_fits(halvings(64, 4), map).map_err(|error| lacks_memory(&error))
        };
        assert_eq!(under(64, Errno::PERM), Ok(64));
        assert_eq!(under(20, Errno::PERM), Ok(16));
        assert_eq!(under(4, Errno::NOMEM), Ok(4));
        assert_eq!(under(3, Errno::PERM), Err(true));
        assert_eq!(under(20, Errno::MFILE), Err(false));
    }
}
