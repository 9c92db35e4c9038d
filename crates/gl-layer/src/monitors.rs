//! GL_AMD_performance_monitor for drivers that lack it, made of the portable counters.
//!
//! Each function returns the GL error that its call raises. A counter whose query the program takes over
//! while its monitor is open is left out of the result, since its value would be too low.

use std::collections::{BTreeMap, BTreeSet};

use stallscope_gpu_channel::{PORTABLE, Portable, SPAN};

use crate::driver::Driver;
use crate::gl::{self, INVALID_ENUM, INVALID_OPERATION, INVALID_VALUE};
use crate::queries::{Query, collide};

pub(crate) type Outcome<T = ()> = Result<T, u32>;
/// A group and a counter.
type CounterId = (u32, u32);

const GROUPS: [(&str, &[Portable]); 2] = [("stallscope time", &[SPAN]), ("stallscope pipeline", &PORTABLE)];
/// A group, a counter and two words of value.
const RECORD_BYTES: usize = 16;

#[derive(Default)]
struct Monitor {
    selected: BTreeSet<CounterId>,
    /// The queries of its last session, if that is valid.
    session: Option<Vec<(CounterId, Query)>>,
}

pub(crate) struct Monitors {
    driver: Driver,
    all: BTreeMap<u32, Monitor>,
    last_id: u32,
    open: Option<u32>,
}

impl Monitor {
    fn discard(&mut self) {
        self.session.take().into_iter().flatten().for_each(|(_, query)| query.delete());
    }
}

impl Monitors {
    /// There is no extension without anything to count.
    pub(crate) fn new(driver: Driver) -> Option<Self> {
        Some(Self { driver, all: BTreeMap::new(), last_id: 0, open: None })
            .filter(|monitors| !monitors.groups().is_empty())
    }

    pub(crate) fn groups(&self) -> Vec<u32> {
        (0..GROUPS.len() as u32).filter(|group| self.counters(*group).is_ok()).collect()
    }

    /// All of them can count at once.
    pub(crate) fn counters(&self, group: u32) -> Outcome<Vec<u32>> {
        let counters: Vec<u32> =
            (0..PORTABLE.len() as u32).filter(|id| self.counter((group, *id)).is_ok()).collect();
        if counters.is_empty() { Err(INVALID_VALUE) } else { Ok(counters) }
    }

    pub(crate) fn group_name(&self, group: u32) -> Outcome<&'static str> {
        self.counters(group).map(|_| GROUPS[group as usize].0)
    }

    pub(crate) fn counter(&self, (group, id): CounterId) -> Outcome<&'static Portable> {
        let counter = GROUPS.get(group as usize).and_then(|(_, counters)| counters.get(id as usize));
        counter.filter(|counter| self.driver.counts(counter)).ok_or(INVALID_VALUE)
    }

    pub(crate) fn info(&self, place: CounterId, what: u32) -> Outcome<Vec<u8>> {
        match self.counter(place).map(|_| what)? {
            gl::COUNTER_TYPE => Ok(gl::UNSIGNED_INT64.to_ne_bytes().into()),
            gl::COUNTER_RANGE => Ok([0, u64::MAX].map(u64::to_ne_bytes).concat()),
            _ => Err(INVALID_ENUM),
        }
    }

    pub(crate) fn generate(&mut self) -> u32 {
        self.last_id += 1;
        self.all.insert(self.last_id, Monitor::default());
        self.last_id
    }

    fn monitor(&mut self, id: u32) -> Outcome<&mut Monitor> {
        self.all.get_mut(&id).ok_or(INVALID_VALUE)
    }

    /// The monitors that exist are deleted, also when others in the list do not.
    pub(crate) fn delete(&mut self, ids: &[u32]) -> Outcome {
        let mut outcome = Ok(());
        for id in ids {
            let _ = self.end(*id);
            outcome =
                outcome.and(self.all.remove(id).map(|mut monitor| monitor.discard()).ok_or(INVALID_VALUE));
        }
        outcome
    }

    /// Returns whether the monitor was open, and must begin again with its new counters.
    pub(crate) fn select(&mut self, id: u32, enable: bool, group: u32, counters: &[u32]) -> Outcome<bool> {
        self.counters(group)?;
        counters.iter().try_for_each(|counter| self.counter((group, *counter)).map(drop))?;
        let was_open = self.end(id).is_ok();
        let monitor = self.monitor(id)?;
        monitor.discard();
        for place in counters.iter().map(|counter| (group, *counter)) {
            if enable {
                monitor.selected.insert(place)
            } else {
                monitor.selected.remove(&place)
            };
        }
        Ok(was_open)
    }

    /// The targets that the monitor needs, if it can begin while the program has those in `taken`.
    pub(crate) fn needs(&self, id: u32, taken: &[u32]) -> Outcome<Vec<u32>> {
        let selected = &self.all.get(&id).ok_or(INVALID_VALUE)?.selected;
        let targets: Vec<u32> =
            selected.iter().map(|place| Ok(self.counter(*place)?.target)).collect::<Outcome<_>>()?;
        let is_blocked = targets.iter().any(|target| taken.iter().any(|taken| collide(*target, *taken)));
        if is_blocked || self.open.is_some() { Err(INVALID_OPERATION) } else { Ok(targets) }
    }

    /// `targets` come from [`needs`](Self::needs), and are free.
    pub(crate) fn begin(&mut self, id: u32, targets: Vec<u32>) -> Outcome {
        let (driver, monitor) = (self.driver, self.monitor(id)?);
        monitor.discard();
        let queries = monitor
            .selected
            .iter()
            .copied()
            .zip(targets.into_iter().map(|target| Query::new(driver, target)));
        monitor.session.insert(queries.collect()).iter_mut().for_each(|(_, query)| query.begin());
        self.open = Some(id);
        Ok(())
    }

    pub(crate) fn end(&mut self, id: u32) -> Outcome {
        self.monitor(id)?;
        self.open.take_if(|open| *open == id).ok_or(INVALID_OPERATION)?;
        self.monitor(id)?.session.iter().flatten().rev().for_each(|(_, query)| query.end());
        Ok(())
    }

    /// Asking for the result itself waits for it, as the specification's example expects.
    pub(crate) fn data(&self, id: u32, what: u32, room: usize) -> Outcome<Vec<u8>> {
        let session =
            self.all.get(&id).ok_or(INVALID_VALUE)?.session.as_ref().filter(|_| self.open != Some(id));
        let record = |((group, counter), query): &(CounterId, Query)| {
            Some([&group.to_ne_bytes()[..], &counter.to_ne_bytes(), &query.value()?.to_ne_bytes()].concat())
        };
        let word = match (what, session) {
            (gl::PERFMON_RESULT, Some(queries)) => {
                return Ok(self.driver.reading(|| {
                    queries.iter().filter_map(record).take(room / RECORD_BYTES).flatten().collect()
                }));
            }
            (gl::PERFMON_RESULT_SIZE, Some(queries)) => (queries.len() * RECORD_BYTES) as u32,
            (gl::PERFMON_RESULT_AVAILABLE, Some(queries)) => {
                self.driver.reading(|| queries.iter().all(|(_, query)| query.is_ready())).into()
            }
            (gl::PERFMON_RESULT_AVAILABLE..=gl::PERFMON_RESULT, None) => 0,
            _ => return Err(INVALID_ENUM),
        };
        Ok(if room < 4 { Vec::new() } else { word.to_ne_bytes().into() })
    }

    /// The targets of the open monitor's queries.
    pub(crate) fn targets(&self) -> impl Iterator<Item = u32> {
        self.open
            .and_then(|id| self.all.get(&id)?.session.as_ref())
            .into_iter()
            .flatten()
            .map(|(_, query)| query.target)
    }

    pub(crate) fn holds(&self, target: u32) -> bool {
        self.targets().any(|own| collide(own, target))
    }

    pub(crate) fn yield_to_program(&mut self, target: u32) {
        let Some(queries) = self.open.and_then(|id| self.all.get_mut(&id)?.session.as_mut()) else { return };
        for (_, query) in queries.extract_if(.., |(_, query)| collide(query.target, target)) {
            query.end();
            query.delete();
        }
    }
}
