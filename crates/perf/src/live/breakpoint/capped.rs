//! Breakpoints in one thread, each of which the kernel disables when it has used up its credit of hits
//! (`PERF_EVENT_IOC_REFRESH`).
//!
//! Only a running reader renews the credit, so one that is stopped or starved costs the thread no more than
//! what is outstanding. The ring holds all of that, so no hit is lost.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

use stallscope_types::{Tid, Timestamp};

use super::{Breakpoint, DebugRegisters, HIT_BYTES, attr, ring_set};
use crate::Record;
use crate::live::ring_set::RingSet;
use crate::live::syscall::{self, Subject};
use crate::live::{Hit, now};

/// The hits that one breakpoint has had, and those that it was granted.
#[derive(Default)]
struct HitBudget {
    hits: u64,
    granted: u64,
    /// Each limit that has been raised since, and a moment by which it was.
    raised: VecDeque<(u64, Timestamp)>,
}

impl HitBudget {
    fn grant(&mut self, hits: u64, time: Timestamp) {
        self.raised.extend((self.granted > 0).then_some((self.granted, time)));
        self.granted += hits;
    }

    /// Counts a hit, and returns whether the kernel may have disabled the breakpoint after it.
    fn is_last(&mut self, time: Timestamp) -> bool {
        self.hits += 1;
        let limit = self.raised.pop_front_if(|(limit, _)| *limit == self.hits);
        self.hits >= self.granted || limit.is_some_and(|(_, raised)| time <= raised)
    }
}

struct Watched {
    breakpoint: Breakpoint,
    id: u64,
    budget: HitBudget,
}

/// The breakpoints of one thread. Dropping this removes them.
pub struct Capped {
    /// One ring, and an event for each of `watched`.
    rings: RingSet,
    watched: Vec<Watched>,
    credit: u16,
    ran_out: Option<Timestamp>,
}

impl Capped {
    /// Sets `breakpoints` in `thread`. They stay off until they are given their `credit` by [`renew`](Self::renew).
    pub fn open(
        registers: &DebugRegisters,
        thread: Tid,
        breakpoints: &[Breakpoint],
        credit: u16,
    ) -> io::Result<Self> {
        let (mut events, mut watched) = (Vec::new(), Vec::new());
        for &breakpoint in breakpoints {
            let attr = attr(registers.capabilities, breakpoint.address);
            let event = syscall::open(attr, Subject::Thread(thread), None, None)?;
            watched.push(Watched {
                breakpoint,
                id: syscall::id(event.as_fd())?,
                budget: HitBudget::default(),
            });
            events.push(event);
        }
        let size = (breakpoints.len() * usize::from(credit) * HIT_BYTES).max(rustix::param::page_size());
        let mut rings = ring_set(registers.capabilities)?;
        rings.map_for_thread(events, size.next_power_of_two())?;
        Ok(Self { rings, watched, credit, ran_out: None })
    }

    /// Restores the credit of each breakpoint that has used a quarter of it.
    pub fn renew(&mut self) -> io::Result<()> {
        for (Watched { budget, .. }, event) in self.watched.iter_mut().zip(self.rings.events()) {
            let outstanding = budget.granted.saturating_sub(budget.hits) as u16;
            let used = self.credit - outstanding;
            if used >= self.credit.div_ceil(4) {
                syscall::enable_for(event, used)?;
                budget.grant(used.into(), now());
            }
        }
        Ok(())
    }

    /// Passes the hits up to `until` to `visit`, oldest first.
    pub fn read(&mut self, until: Timestamp, mut visit: impl FnMut(Hit)) {
        let ([ring], decoder) = self.rings.for_reading() else { return };
        ring.read(|record| {
            let Ok(Record::Sample(sample)) = decoder.decode(record) else { return true };
            if sample.time > until {
                return false;
            }
            if let Some(watched) = self.watched.iter_mut().find(|watched| Some(watched.id) == sample.id) {
                if watched.budget.is_last(sample.time) {
                    self.ran_out.get_or_insert(sample.time);
                }
                watched.breakpoint.hit(&sample, 0).into_iter().for_each(&mut visit);
            }
            true
        });
    }

    /// When a breakpoint first ran out of credit, as far as has been read. From then on, an entry may lack its exit.
    pub fn ran_out(&self) -> Option<Timestamp> {
        self.ran_out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_runs_out_unless_it_was_raised_before_the_hit_that_used_it_up() {
        let last_hits = |second_hit| {
            let mut budget = HitBudget::default();
            budget.grant(2, Timestamp(0));
            let first = budget.is_last(Timestamp(1));
            budget.grant(1, Timestamp(10));
            [first, budget.is_last(Timestamp(second_hit)), budget.is_last(Timestamp(20))]
        };
        assert_eq!(last_hits(11), [false, false, true]);
        assert_eq!(last_hits(9), [false, true, true]);
    }
}
