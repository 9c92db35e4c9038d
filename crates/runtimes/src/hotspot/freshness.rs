//! Whether what is read now is what was there at the time of a sample.
//!
//! Compiled code and methods are freed, and others take their addresses. The JVM counts every occasion on which that can
//! happen: classes that are unloaded, collections of the whole heap, and passes of the sweeper. Whatever a thread runs
//! outlives the counts as they are at that moment. So a reading holds for a sample
//!
//! - if no count has changed between the two, or
//! - if an earlier reading, from before the sample, was the same.
//!
//! Otherwise the frame has no name.

use std::time::Duration;

use stallscope_types::Timestamp;

use super::vm_structs::VmStructs;
use crate::memory::Fields;
use crate::{Memory, Moment};

const UNLOADED_CLASSES: &str = "java.cls.unloadedClasses";
/// Collector 0 is that of the young generation, which frees no code.
const OLD_COLLECTIONS: [&str; 2] = ["sun.gc.collector.1.invocations", "sun.gc.collector.2.invocations"];
const LARGEST_PERF_DATA: u64 = 2 << 20;
const FIRST_WITHOUT_SWEEPER: u32 = 20;
/// The last counts of a process that has ended are not known. They are taken to be unchanged if they had been for so long.
const CALM: Duration = Duration::from_secs(1);

/// The counts of one JVM.
pub(super) struct Freshness {
    /// The address of each. Their low halves are read.
    counters: Vec<u64>,
    counts: Option<Vec<u32>>,
    checked: Timestamp,
    /// When a change was last noticed.
    changed: Timestamp,
    /// Whether they cover compiled code, which a stripped JVM with a sweeper does not allow.
    pub(super) covers_code: bool,
}

/// A reading.
pub(super) struct Seen<T> {
    pub(super) value: T,
    /// It holds for the samples from `since` to `until`.
    since: Timestamp,
    until: Timestamp,
    /// And beyond, for as long as the last change is this one.
    alive_since: Option<Timestamp>,
}

/// The address of the performance counter called `name`. Its entry ends its header with the offset of its value.
fn perf_counter((start, data): &(u64, Fields), name: &str) -> Option<u64> {
    const HEADER: u64 = 20;
    let at = memchr::memmem::find(&data.0, format!("{name}\0").as_bytes())? as u64;
    let entry = at.checked_sub(HEADER)?;
    start.checked_add(entry + u64::from(data.u32(at - 4)?))
}

impl Freshness {
    pub(super) fn new(
        memory: &dyn Memory,
        structs: &VmStructs,
        version: u32,
        sweeper: Option<u64>,
    ) -> Option<Self> {
        let perf_data = || {
            let (start, top) = (
                structs.pointer(memory, "PerfMemory::_start")?,
                structs.pointer(memory, "PerfMemory::_top")?,
            );
            Some((start, memory.fields(start, top.checked_sub(start)?.min(LARGEST_PERF_DATA))?))
        };
        let mut counters =
            match perf_data().and_then(|data| Some((perf_counter(&data, UNLOADED_CLASSES)?, data))) {
                Some((unloaded, data)) => OLD_COLLECTIONS
                    .iter()
                    .filter_map(|name| perf_counter(&data, name))
                    .chain([unloaded])
                    .collect(),
                // With -XX:-UsePerfData, any collection may be one that frees.
                None => {
                    let heap = structs.pointer(memory, "Universe::_collectedHeap")?;
                    vec![heap.checked_add(structs.field("CollectedHeap::_total_collections")?)?]
                }
            };
        counters.extend(sweeper);
        let covers_code = version >= FIRST_WITHOUT_SWEEPER || sweeper.is_some();
        let mut freshness =
            Self { counters, counts: None, checked: memory.now(), changed: Timestamp(0), covers_code };
        freshness.counts = freshness.read(memory);
        Some(freshness)
    }

    fn read(&self, memory: &dyn Memory) -> Option<Vec<u32>> {
        self.counters.iter().map(|address| memory.u32(*address, 0u16)).collect()
    }

    fn check(&mut self, memory: &dyn Memory) {
        let (before, counts) = (memory.now(), self.read(memory));
        match counts {
            None if self.checked.since(self.changed) < CALM => self.changed = Timestamp::MAX,
            None => {}
            same if same == self.counts => self.checked = before,
            other => (self.counts, self.checked, self.changed) = (other, before, memory.now()),
        }
    }

    /// Whether anything may have been freed since the sample.
    pub(super) fn is_in_doubt(&self, moment: Moment<'_>) -> bool {
        moment.time < self.changed
    }

    /// Whether `seen` must be read again for the sample.
    pub(super) fn is_outdated<T>(&mut self, moment: Moment<'_>, seen: &Seen<T>) -> bool {
        if moment.time <= seen.until {
            return false;
        } else if moment.time > self.checked && self.counts.is_some() {
            self.check(moment.memory);
        }
        seen.alive_since != Some(self.changed)
    }

    /// Makes a reading, in place of an `earlier` one at the same address. `is_covered` says whether the counts apply to it.
    pub(super) fn observe<T: PartialEq>(
        &mut self,
        moment: Moment<'_>,
        (earlier, is_covered): (Option<Seen<T>>, bool),
        read: impl FnOnce() -> Option<T>,
    ) -> Option<Seen<T>> {
        let (until, value) = (moment.memory.now(), read());
        self.check(moment.memory);
        let (value, alive_since) =
            (value?, Some(self.changed).filter(|_| is_covered && !self.is_in_doubt(moment)));
        Some(match earlier {
            Some(same) if same.value == value => Seen { until, alive_since, ..same },
            Some(_) if !is_covered => Seen { value, since: moment.memory.now(), until, alive_since },
            _ => Seen { value, since: self.changed, until, alive_since },
        })
    }
}

impl<T> Seen<T> {
    /// Whether it holds for the sample, given that it is not outdated.
    pub(super) fn is_sure(&self, moment: Moment<'_>) -> bool {
        self.since <= moment.time
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use stallscope_types::Address;

    use super::*;

    /// A JVM with one count, and one thing that is read.
    #[derive(Default)]
    struct Jvm {
        now: Cell<u64>,
        count: Cell<u32>,
    }

    impl Memory for Jvm {
        fn read(&self, _: Address, bytes: &mut [u8]) -> Option<()> {
            bytes.copy_from_slice(&self.count.get().to_le_bytes());
            Some(())
        }

        fn now(&self) -> Timestamp {
            Timestamp(self.now.get())
        }
    }

    /// The name that each sample gets. Each is its time, that of its reading, and the count and the name by then.
    fn names(is_covered: bool, samples: &[(u64, u64, u32, char)]) -> String {
        let (jvm, mut seen) = (Jvm::default(), None::<Seen<char>>);
        let (counts, zero) = (Some(vec![0]), Timestamp(0));
        let mut freshness =
            Freshness { counters: vec![0], counts, checked: zero, changed: zero, covers_code: true };
        let name = |&(time, now, count, name): &(u64, u64, u32, char)| {
            jvm.now.set(now);
            jvm.count.set(count);
            let moment = Moment { memory: &jvm, time: Timestamp(time), has_native_code: &|_| false };
            if seen.as_ref().is_none_or(|seen| freshness.is_outdated(moment, seen)) {
                seen = freshness.observe(moment, (seen.take(), is_covered), || Some(name));
            }
            seen.as_ref().filter(|seen| seen.is_sure(moment)).map_or('?', |seen| seen.value)
        };
        samples.iter().map(name).collect()
    }

    #[test]
    fn a_reading_holds_if_nothing_was_freed_since_the_sample_or_if_it_was_the_same_before() {
        assert_eq!(
            names(true, &[(1, 10, 0, 'a'), (11, 20, 1, 'a'), (21, 30, 2, 'b'), (31, 40, 2, 'b')]),
            "aa?b"
        );
        assert_eq!(names(true, &[(1, 10, 1, 'a'), (2, 11, 1, 'a'), (12, 20, 2, 'a')]), "??a");
    }

    #[test]
    fn what_was_read_when_it_was_already_counted_as_freed_is_read_again() {
        assert_eq!(names(true, &[(1, 10, 1, 'a'), (21, 30, 1, 'b')]), "?b");
    }

    #[test]
    fn without_a_count_any_change_is_in_doubt() {
        assert_eq!(names(false, &[(1, 10, 0, 'a'), (11, 20, 0, 'b'), (21, 30, 0, 'b')]), "a?b");
    }
}
