//! Arm's statistical profiler on the running kernel.
//!
//! Only an event of that PMU can own a AUX buffer, and the PMU allows no spare one. So the first
//! event on each CPU owns that CPU's buffer, and those of later threads are redirected into it.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use perf_event_open_sys::bindings::perf_event_attr;
use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_types::{Cpu, Timestamp};

use super::attr::Capabilities;
use super::clock::now;
use super::event_set::{EventRequest, EventSet};
use super::ring::Ring;
use super::ring_set::{RingError, first_that_fits, lacks_memory};
use super::scope::Scope;
use super::syscall::{self, Subject};
use crate::event::Event;
use crate::{ByteOrder, spe};

/// With the smallest AUX buffer and the ring of task records, it fits in what every user may lock for each CPU.
const RECORD_RING_BYTES: usize = 64 << 10;
/// Tried in this order, for the limit on locked memory.
const AUX_BYTES: [usize; 3] = [4 << 20, 1 << 20, 128 << 10];
const WATERMARK: u32 = 64 << 10;

/// One CPU's ring of records, with its AUX buffer.
pub(super) struct AuxRing {
    pub(super) ring: Ring,
    /// Whether the owner's thread has ended. Polling it then returns at once, though others still write to it.
    pub(super) has_hung_up: Cell<bool>,
    buffer: spe::AuxBuffer,
    bytes: Vec<u8>,
}

impl AuxRing {
    /// Passes each waiting operation to `visit`, as a record.
    pub(super) fn read(&mut self, visit: impl FnMut(Timestamp, &[u8])) {
        self.ring.read_aux(&mut self.bytes);
        let (time, Some((ticks_now, frequency))) = (now(), syscall::system_counter()) else { return };
        let age =
            |ticks: u64| u128::from(ticks_now.saturating_sub(ticks)) * 1_000_000_000 / u128::from(frequency);
        self.buffer.split(
            &self.bytes,
            ByteOrder::NATIVE,
            |ticks| Timestamp(time.0.saturating_sub(age(ticks) as u64)),
            visit,
        );
    }
}

pub(super) struct Spe {
    /// Each CPU that has the PMU, with its attribute and its `MIDR_EL1`.
    places: Vec<(Cpu, perf_event_attr, u64)>,
    owners: Vec<OwnedFd>,
    others: EventSet<()>,
    pub(super) rings: Vec<AuxRing>,
}

impl Capabilities {
    /// Whether the kernel accepts `event` for tracing on `cpu`.
    pub fn can_trace(&self, event: &Event, cpu: Cpu) -> io::Result<()> {
        let attr = self.trace_attr(event, event.on(cpu).ok_or(Errno::NOENT)?, WATERMARK);
        syscall::open(attr, Subject::ThisThread, Some(cpu), None).map(drop)
    }
}

impl Spe {
    pub(super) fn new(
        host: &Host,
        capabilities: Capabilities,
        event: &Event,
        cpus: impl Iterator<Item = Cpu>,
    ) -> Self {
        let midr = |cpu| host.cpu_id(cpu).and_then(|id| spe::parse_midr(&id)).unwrap_or(0);
        let places = cpus.filter_map(|cpu| {
            Some((cpu, capabilities.trace_attr(event, event.on(cpu)?, WATERMARK), midr(cpu)))
        });
        Self { places: places.collect(), owners: Vec::new(), others: EventSet::new(), rings: Vec::new() }
    }

    pub(super) fn attr(&self) -> Option<&perf_event_attr> {
        self.places.first().map(|(_, attr, _)| attr)
    }

    /// Opens events for `scope` on every CPU, and returns their ids.
    pub(super) fn attach(&mut self, scope: Scope<'_>) -> io::Result<Vec<u64>> {
        if self.owners.is_empty() {
            self.rings =
                first_that_fits(AUX_BYTES, |size| self.open_owners(scope, size)).map_err(|error| {
                    let too_large = RingError::LockedMemory(AUX_BYTES[2]);
                    if lacks_memory(&error) { io::Error::other(too_large) } else { error }
                })?;
            self.owners = self
                .rings
                .iter()
                .map(|trace| trace.ring.as_fd().try_clone_to_owned())
                .collect::<io::Result<_>>()?;
            return self.owners.iter().map(|owner| syscall::id(owner.as_fd())).collect();
        }
        let request = |((cpu, attr, _), owner): (&(Cpu, perf_event_attr, u64), &OwnedFd)| EventRequest {
            tag: (),
            attr: scope.adapt(*attr),
            subject: scope.subject(),
            cpu: Some(*cpu),
            is_member: false,
            ring: Some(owner.as_raw_fd()),
        };
        match self.others.open(&self.places.iter().zip(&self.owners).map(request).collect::<Vec<_>>()) {
            // The thread has inherited its events since the first were opened.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::BUSY) => Ok(Vec::new()),
            result => result,
        }
    }

    fn open_owners(&self, scope: Scope<'_>, size: usize) -> io::Result<Vec<AuxRing>> {
        let open = |&(cpu, attr, midr): &(Cpu, perf_event_attr, u64)| {
            let mut ring = Ring::map(
                syscall::open(scope.adapt(attr), scope.subject(), Some(cpu), None)?,
                RECORD_RING_BYTES,
            )?;
            ring.map_aux(size)?;
            let buffer = spe::AuxBuffer { cpu: Some(cpu), tid: None, midr };
            Ok(AuxRing { ring, has_hung_up: Cell::new(false), buffer, bytes: Vec::new() })
        };
        self.places.iter().map(open).collect()
    }

    pub(super) fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        self.owners.iter().try_for_each(|owner| syscall::set_enabled(owner.as_fd(), enabled))?;
        self.others.set_enabled(|()| true, enabled)
    }
}
