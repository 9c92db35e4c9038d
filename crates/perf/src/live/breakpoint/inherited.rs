//! Breakpoints in every thread of some processes, and in those that they start later.
//!
//! Inherited events can write only to a ring for each CPU, so each thread has its breakpoints once for each
//! CPU. They are removed from a process at its next exec, where their addresses lose their meaning.

use std::io;
use std::os::fd::AsFd;

use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use stallscope_types::{Cpu, Pid, Tid, Timestamp};

use super::{Breakpoint, DebugRegisters, HIT_BYTES, attr, free_registers, ring_set};
use crate::Record;
use crate::live::ring_set::{CpuRings, RingSet, RingSpec, first_that_fits, halvings};
use crate::live::syscall::{self, Subject};
use crate::live::{ForkTimes, Hit, hit_ring_bytes};

/// What a thread has of the breakpoints that its parent was being given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    /// It was created before any was set.
    Nothing,
    /// It was created while they were being set.
    Part,
    /// It was created after all were set.
    All,
}

/// Breakpoints that are live. Dropping this removes them.
pub struct Inherited {
    registers: DebugRegisters,
    rings: RingSet,
    breakpoints: FxHashMap<u64, Breakpoint>,
    /// Grows with every hit that may have lost ones before it.
    loss_marker: u64,
    reported_lost: u64,
    execs: u64,
    fork_times: ForkTimes,
}

impl Inherited {
    /// Maps a ring for each of `cpus`, as large as the limit on locked memory allows.
    pub fn new(registers: DebugRegisters, cpus: &[Cpu]) -> io::Result<Self> {
        let owner = registers.capabilities.base_attr();
        let subject = Subject::Thread(Pid(std::process::id()).main_thread());
        let mut rings = ring_set(registers.capabilities)?;
        first_that_fits(halvings(hit_ring_bytes(cpus), rustix::param::page_size()), |bytes| {
            rings.map_per_cpu(cpus, RingSpec { owner, subject, bytes }, None)
        })?;
        Ok(Self {
            registers,
            rings,
            breakpoints: FxHashMap::default(),
            loss_marker: 0,
            reported_lost: 0,
            execs: 0,
            fork_times: ForkTimes::default(),
        })
    }

    /// Sets `breakpoints` in `thread`. Enabling them later could miss a thread that is being cloned, so
    /// they are enabled at once.
    pub fn add(&mut self, thread: Tid, breakpoints: &[Breakpoint]) -> io::Result<()> {
        for index in 0..self.rings.cpus().len() {
            for breakpoint in breakpoints {
                let mut attr = attr(self.registers.capabilities, breakpoint.address);
                attr.set_remove_on_exec(1);
                let id = self.open(attr, thread, index)?;
                self.breakpoints.insert(id, *breakpoint);
            }
        }
        Ok(())
    }

    /// Has `thread`, and those that it starts, report their forks, their exits and their [`execs`](Self::execs).
    pub fn follow_tasks(&mut self, thread: Tid) -> io::Result<()> {
        let mut attr = self.registers.capabilities.base_attr();
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        (0..self.rings.cpus().len()).try_for_each(|index| self.open(attr, thread, index).map(drop))
    }

    /// Opens an inherited event on the CPU with this index, and returns its id.
    fn open(&mut self, mut attr: perf_event_attr, thread: Tid, index: usize) -> io::Result<u64> {
        let rings = self.rings.cpus()[index];
        attr.set_inherit(1);
        attr.set_disabled(0);
        let event = syscall::open(attr, Subject::Thread(thread), Some(rings.cpu), None)?;
        let id = syscall::id(event.as_fd());
        self.rings.redirect(event, rings).and(id)
    }

    /// What `thread` has inherited, if its parent was to get `count` breakpoints. They are set from the first
    /// CPU to the last, so the free registers on those two show how many it has.
    pub fn inheritance(&self, thread: Tid, count: usize) -> io::Result<Inheritance> {
        let taken = |rings: Option<&CpuRings>| -> io::Result<usize> {
            let cpu = rings.ok_or(Errno::NODEV)?.cpu;
            let free = free_registers(self.registers.capabilities, Subject::Thread(thread), Some(cpu))?;
            Ok(self.registers.count.saturating_sub(free))
        };
        Ok(match (taken(self.rings.cpus().first())?, taken(self.rings.cpus().last())?) {
            (0, _) => Inheritance::Nothing,
            (_, last) if last == count => Inheritance::All,
            _ => Inheritance::Part,
        })
    }

    /// Passes the hits up to `until` to `visit`, oldest first.
    pub fn read(&mut self, until: Timestamp, mut visit: impl FnMut(Hit)) {
        // A full ring reports its losses only later, and the thread may have hits on another CPU before then.
        let (mut hits, mut task_records, mut complete_until) = (Vec::new(), Vec::new(), Timestamp::MAX);
        let (rings, decoder) = self.rings.for_reading();
        for ring in rings {
            let (is_full, mut last_time) = (ring.room() < 2 * HIT_BYTES, Timestamp::default());
            ring.read(|record| {
                let time = decoder.time(record).unwrap_or_default();
                match decoder.decode(record) {
                    Ok(Record::Sample(_) | Record::Fork { .. } | Record::Exit(_)) if time > until => {
                        return false;
                    }
                    Ok(Record::Fork { child, parent, synthetic }) => {
                        task_records.push((time, Record::Fork { child, parent, synthetic }))
                    }
                    Ok(Record::Exit(task)) => task_records.push((time, Record::Exit(task))),
                    Ok(Record::Sample(sample)) => {
                        last_time = sample.time;
                        hits.extend(sample.id.and_then(|id| self.breakpoints.get(&id)?.hit(&sample, 0)));
                    }
                    Ok(Record::Comm { exec: true, .. }) => self.execs += 1,
                    Ok(Record::Lost { count, .. }) => {
                        self.reported_lost += count;
                        self.loss_marker += 1;
                    }
                    _ => {}
                }
                true
            });
            complete_until = if is_full { complete_until.min(last_time) } else { complete_until };
        }
        hits.sort_by_key(|hit| hit.time);
        task_records.sort_by_key(|(time, _)| *time);
        let mut task_records = task_records.into_iter().peekable();
        for hit in hits {
            while let Some((time, record)) = task_records.next_if(|(time, _)| *time < hit.time) {
                self.fork_times.update(time, &record);
            }
            self.loss_marker += u64::from(hit.time > complete_until);
            visit(self.fork_times.annotate(Hit { losses: self.loss_marker, ..hit }));
        }
        task_records.for_each(|(time, record)| self.fork_times.update(time, &record));
        self.loss_marker += u64::from(complete_until < Timestamp::MAX);
    }

    /// How many hits have found their ring full. The kernel's own totals, from Linux 6.0, have the last loss too.
    pub fn losses(&self) -> u64 {
        let lost = |event| syscall::read(event).ok()?.get(1).copied();
        self.rings.events().filter_map(lost).sum::<u64>().max(self.reported_lost)
    }

    /// How often a process that had the breakpoints has started another program, as far as has been read.
    pub fn execs(&self) -> u64 {
        self.execs
    }
}
