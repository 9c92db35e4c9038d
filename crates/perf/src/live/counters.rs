//! Events that are counted and never sampled.

use std::io;

use stallscope_types::{Cpu, Tid};

use super::attr::Capabilities;
use super::event_set::{EventRequest, EventSet};
use super::scope::Scope;
use crate::event::Group;

/// One descriptor's totals so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The number that its scope was attached under.
    pub unit: usize,
    /// Its event, counted through all groups.
    pub event: usize,
    /// Its count.
    pub value: u64,
    /// The nanoseconds in which it should have counted.
    pub enabled: u64,
    /// The nanoseconds in which it had a counter.
    pub running: u64,
}

/// A set of counting events. Dropping it closes them.
pub struct Counters {
    capabilities: Capabilities,
    groups: Vec<Group>,
    events: EventSet<(usize, usize)>,
}

impl Counters {
    /// Prepares to count `groups`.
    pub fn new(capabilities: Capabilities, groups: Vec<Group>) -> Self {
        Self { capabilities, groups, events: EventSet::new() }
    }

    /// Like [`new`](Self::new), but starts no threads, and so is bound by the limit on open files.
    pub fn without_threads(capabilities: Capabilities, groups: Vec<Group>) -> Self {
        Self { capabilities, groups, events: EventSet::in_shared_table() }
    }

    /// Opens the groups for `scope`: on one CPU, or for a thread wherever it runs.
    pub fn attach(&mut self, unit: usize, scope: Scope<'_>, cpu: Option<Cpu>) -> io::Result<()> {
        let (mut requests, mut first_event) = (Vec::new(), 0);
        for group in &self.groups {
            // A thread needs the group once for each kind of core, and one CPU of that kind picks the members.
            let widest = group
                .iter()
                .map(|event| &event.encodings)
                .max_by_key(|encodings| (encodings.len(), encodings.iter().any(|e| e.cpus.is_some())));
            let kinds = widest
                .into_iter()
                .flatten()
                .map(|encoding| encoding.cpus.iter().flatten().copied().next().unwrap_or_default());
            for place in cpu.map_or_else(|| kinds.collect(), |cpu| vec![cpu]) {
                let members = group
                    .iter()
                    .enumerate()
                    .filter_map(|(index, event)| Some((index, event, event.on(place)?)));
                for (position, (index, event, encoding)) in members.enumerate() {
                    let attr = scope.adapt(self.capabilities.counting_attr(event, encoding, position == 0));
                    let tag = (unit, first_event + index);
                    requests.push(EventRequest {
                        tag,
                        attr,
                        subject: scope.subject(),
                        cpu,
                        is_member: position > 0,
                        ring: None,
                    });
                }
            }
            first_event += group.len();
        }
        self.events.open(&requests).map(drop)
    }

    /// The same for a thread and those that it starts, counting at once.
    pub fn attach_started(&mut self, unit: usize, tid: Tid) -> io::Result<()> {
        self.attach(unit, Scope::Thread(tid), None)?;
        self.events.set_enabled(move |(own, _)| own == unit, true)
    }

    /// Starts or stops all of them.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        self.events.set_enabled(|_| true, enabled)
    }

    /// Reads them, always in the same order.
    pub fn read(&self) -> io::Result<Vec<Reading>> {
        let reading = |((unit, event), words): ((usize, usize), Vec<u64>)| match words[..] {
            [value, enabled, running] => Reading { unit, event, value, enabled, running },
            // A pinned event that could not get a counter gives nothing at all.
            _ => Reading { unit, event, value: 0, enabled: 1, running: 0 },
        };
        Ok(self.events.read(|_| true)?.into_iter().map(reading).collect())
    }
}
