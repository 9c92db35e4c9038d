//! Samples as the kernel gives them, one at a time, with no threads and no records of mappings.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use stallscope_types::{Cpu, Pid, Timestamp};

use super::attr::Capabilities;
use super::clock::now;
use super::drain::{Batch, Drain};
use super::event_set::{EventRequest, EventSet};
use super::ring_set::{CpuRings, RingSet, RingSpec};
use super::scope::Scope;
use super::syscall::Subject;
use crate::event::Event;
use crate::{Record, Sample};

/// A record is in its ring within this time of its timestamp, unless a hypervisor has descheduled its CPU.
const MAX_WRITE_DELAY: Duration = Duration::from_millis(1);

/// How a [`Tap`] samples.
#[derive(Clone, Copy, Debug)]
pub struct TapOptions {
    /// Samples for each second on a CPU, for events that have no rate of their own.
    pub frequency: u64,
    /// Whether the kernel walks the stack.
    pub call_chains: bool,
    /// The size of each CPU's ring, which is rounded up to a power of two.
    pub ring_bytes: usize,
}

/// What comes out of a [`Tap`].
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are samples, and none is stored")]
pub enum Tapped<'a> {
    /// A sample.
    Sample(Sample<'a>),
    /// This many samples did not fit in the rings.
    Lost(u64),
    /// The kernel throttled an event that took too much of a CPU.
    Throttled,
}

/// `PERF_RECORD_LOST` reports a loss only once another record fits. From Linux 6.0 the kernel also keeps a total.
#[derive(Default)]
struct Losses {
    in_rings: u64,
    counted: u64,
    reported: u64,
}

/// Events with their rings. Dropping it closes the events and unmaps the rings.
pub struct Tap {
    capabilities: Capabilities,
    events: Vec<Event>,
    options: TapOptions,
    open_events: EventSet<()>,
    drain: Drain,
    batch: Batch,
    next: usize,
    losses: Losses,
    is_stopped: bool,
}

impl Tap {
    /// Maps a ring for each of `cpus`.
    pub fn new(
        capabilities: Capabilities,
        events: Vec<Event>,
        cpus: &[Cpu],
        options: TapOptions,
    ) -> io::Result<Self> {
        let size = options
            .ring_bytes
            .max(rustix::param::page_size())
            .checked_next_power_of_two()
            .ok_or(io::ErrorKind::OutOfMemory)?;
        // A ring that belongs to a thread which has ended always seems ready.
        let subject = if capabilities.whole_machine {
            Subject::Everything
        } else {
            Subject::Thread(Pid(std::process::id()).main_thread())
        };
        let attr_of = |event: &Event| {
            let encoding = event.encodings.first().cloned().unwrap_or_default();
            capabilities.tap_attr(event, &encoding, options.frequency, options.call_chains)
        };
        let mut rings = RingSet::new(events.iter().map(attr_of))?;
        let owner = capabilities.ring_attr(size / 4);
        rings.map_per_cpu(cpus, RingSpec { owner, subject, bytes: size }, None)?;
        Ok(Self {
            capabilities,
            events,
            options,
            open_events: EventSet::in_shared_table(),
            drain: Drain::new(rings, Vec::new()),
            batch: Batch::default(),
            next: 0,
            losses: Losses::default(),
            is_stopped: true,
        })
    }

    /// Opens the events for `scope` on every CPU that has a ring. They are disabled until they are started.
    pub fn attach(&mut self, scope: Scope<'_>) -> io::Result<()> {
        let (mut indices, mut requests) = (Vec::new(), Vec::new());
        for &CpuRings { cpu, samples, .. } in self.drain.rings.cpus() {
            for (index, event, encoding) in self
                .events
                .iter()
                .enumerate()
                .filter_map(|(index, event)| Some((index, event, event.on(cpu)?)))
            {
                let attr = scope.adapt(self.capabilities.tap_attr(
                    event,
                    encoding,
                    self.options.frequency,
                    self.options.call_chains,
                ));
                indices.push(index);
                requests.push(EventRequest {
                    tag: (),
                    attr,
                    subject: scope.subject(),
                    cpu: Some(cpu),
                    is_member: false,
                    ring: Some(samples),
                });
            }
        }
        self.drain.rings.add_ids(self.open_events.open(&requests)?.into_iter().zip(indices));
        Ok(())
    }

    /// Starts or stops the events.
    pub fn set_enabled(&mut self, enabled: bool) -> io::Result<()> {
        self.is_stopped = !enabled;
        self.open_events.set_enabled(|()| true, enabled)
    }

    /// Whether the events are stopped, so that nothing more will come once the rings are empty.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Sleeps until a ring is a quarter full, `stop` is readable or closed, or `timeout` has passed.
    /// Returns whether it was `stop`.
    pub fn wait(&self, stop: Option<BorrowedFd<'_>>, timeout: Duration) -> io::Result<bool> {
        self.drain.wait(stop.as_slice(), timeout)
    }

    /// Copies out what waits in the rings, unless some of the last copy is left. Returns whether there is
    /// anything to take.
    pub fn fill(&mut self) -> io::Result<bool> {
        if !self.skip_to_next_item() {
            let until = if self.is_stopped {
                Timestamp::MAX
            } else {
                Timestamp(now().0.saturating_sub(MAX_WRITE_DELAY.as_nanos() as u64))
            };
            self.drain.read(until, &mut self.batch);
            self.next = 0;
            if self.batch.size() == 0 && self.capabilities.lost_count {
                self.losses.counted =
                    self.open_events.read(|()| true)?.iter().filter_map(|(_, words)| words.last()).sum();
            }
        }
        Ok(self.skip_to_next_item())
    }

    fn unreported(&self) -> u64 {
        self.losses.in_rings.max(self.losses.counted) - self.losses.reported
    }

    fn skip_to_next_item(&mut self) -> bool {
        while self.unreported() == 0
            && let Some(bytes) = self.batch.get(self.next)
        {
            match self.drain.rings.decoder().decode(bytes) {
                Ok(Record::Sample(_) | Record::Throttle) => return true,
                Ok(Record::Lost { count, .. }) => self.losses.in_rings += count,
                _ => {}
            }
            self.next += 1;
        }
        self.unreported() > 0
    }

    /// The oldest of what [`fill`](Self::fill) has copied out.
    pub fn take(&mut self) -> Option<Tapped<'_>> {
        self.skip_to_next_item().then_some(())?;
        if let lost @ 1.. = self.unreported() {
            self.losses.reported += lost;
            return Some(Tapped::Lost(lost));
        }
        self.next += 1;
        Some(match self.drain.rings.decoder().decode(self.batch.get(self.next - 1)?) {
            Ok(Record::Sample(sample)) => Tapped::Sample(sample),
            _ => Tapped::Throttled,
        })
    }
}
