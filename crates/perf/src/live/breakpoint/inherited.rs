//! Breakpoints in every thread of some processes, and in those that they start later.
//!
//! Inherited events can write only to a ring for each CPU, so each thread has its breakpoints once for each
//! CPU. They leave a process at its next exec, where their addresses lose their meaning.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use stallscope_types::{Cpu, Pid, Tid, Timestamp};

use super::{Breakpoint, DebugRegisters, HIT_BYTES, attr, decoder, free_registers};
use crate::live::births::Births;
use crate::live::probe::{Hit, ring_bytes};
use crate::live::ring::Ring;
use crate::live::syscall::{self, Subject};
use crate::{Decoder, Record};

/// What a thread has of the breakpoints that its parent was being given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    /// It was born before them.
    Nothing,
    /// It was born meanwhile.
    Part,
    /// It was born after them.
    All,
}

/// Breakpoints that are live. Dropping this removes them.
pub struct Inherited {
    registers: DebugRegisters,
    events: Vec<OwnedFd>,
    rings: Vec<(Cpu, Ring)>,
    breakpoints: FxHashMap<u64, Breakpoint>,
    decoder: Decoder,
    /// Grows with every hit that may have lost ones before it.
    doubts: u64,
    reported_lost: u64,
    execs: u64,
    births: Births,
}

impl Inherited {
    /// Maps a ring for each of `cpus`, as large as the limit on locked memory allows.
    pub fn new(registers: DebugRegisters, cpus: &[Cpu]) -> io::Result<Self> {
        let owner = Subject::Thread(Pid(std::process::id()).main_thread());
        let map = |size: usize| -> io::Result<Vec<_>> {
            let open = |cpu: Cpu| syscall::open(registers.capabilities.base_attr(), owner, Some(cpu), None);
            cpus.iter().map(|cpu| Ok((*cpu, Ring::map(open(*cpu)?, size)?))).collect()
        };
        let mut size = ring_bytes(cpus);
        let rings = loop {
            match map(size) {
                Err(_) if size > rustix::param::page_size() => size /= 2,
                rings => break rings?,
            }
        };
        Ok(Self {
            registers,
            events: Vec::new(),
            rings,
            breakpoints: FxHashMap::default(),
            decoder: decoder(registers.capabilities)?,
            doubts: 0,
            reported_lost: 0,
            execs: 0,
            births: Births::default(),
        })
    }

    /// Sets `breakpoints` in `thread`. Switching them on later could miss a thread that is being born, so
    /// they are live at once.
    pub fn add(&mut self, thread: Tid, breakpoints: &[Breakpoint]) -> io::Result<()> {
        for ring in 0..self.rings.len() {
            for breakpoint in breakpoints {
                let mut attr = attr(self.registers.capabilities, breakpoint.address);
                attr.set_remove_on_exec(1);
                let id = self.open(attr, thread, ring)?;
                self.breakpoints.insert(id, *breakpoint);
            }
        }
        Ok(())
    }

    /// Has `thread`, and those that it starts, report their births, their exits and their [`execs`](Self::execs).
    pub fn follow_tasks(&mut self, thread: Tid) -> io::Result<()> {
        let mut attr = self.registers.capabilities.base_attr();
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        (0..self.rings.len()).try_for_each(|ring| self.open(attr, thread, ring).map(drop))
    }

    fn open(&mut self, mut attr: perf_event_attr, thread: Tid, ring: usize) -> io::Result<u64> {
        let (cpu, ring) = &self.rings[ring];
        attr.set_inherit(1);
        attr.set_disabled(0);
        let event = syscall::open(attr, Subject::Thread(thread), Some(*cpu), None)?;
        syscall::redirect(event.as_fd(), ring.as_fd().as_raw_fd())?;
        let id = syscall::id(event.as_fd());
        self.events.push(event);
        id
    }

    /// What `thread` has inherited, if its parent was to get `count` breakpoints. They are set from the first
    /// CPU to the last, so the registers that are free on those two tell.
    pub fn inheritance(&self, thread: Tid, count: usize) -> io::Result<Inheritance> {
        let taken = |ring: Option<&(Cpu, Ring)>| -> io::Result<usize> {
            let (cpu, _) = ring.ok_or(Errno::NODEV)?;
            let free = free_registers(self.registers.capabilities, Subject::Thread(thread), Some(*cpu))?;
            Ok(self.registers.count.saturating_sub(free))
        };
        Ok(match (taken(self.rings.first())?, taken(self.rings.last())?) {
            (0, _) => Inheritance::Nothing,
            (_, last) if last == count => Inheritance::All,
            _ => Inheritance::Part,
        })
    }

    /// Passes the hits up to `until` to `visit`, oldest first.
    pub fn read(&mut self, until: Timestamp, mut visit: impl FnMut(Hit)) {
        // A full ring tells of its losses only later, and a thread may be heard on another CPU before then.
        let (mut hits, mut task_records, mut whole_until) = (Vec::new(), Vec::new(), Timestamp::MAX);
        for (_, ring) in &mut self.rings {
            let (is_full, mut last_time) = (ring.room() < 2 * HIT_BYTES, Timestamp::default());
            ring.read(|record| {
                let time = self.decoder.time(record).unwrap_or_default();
                match self.decoder.decode(record) {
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
                        self.doubts += 1;
                    }
                    _ => {}
                }
                true
            });
            whole_until = if is_full { whole_until.min(last_time) } else { whole_until };
        }
        hits.sort_by_key(|hit| hit.time);
        task_records.sort_by_key(|(time, _)| *time);
        let mut task_records = task_records.into_iter().peekable();
        for hit in hits {
            while let Some((time, record)) = task_records.next_if(|(time, _)| *time < hit.time) {
                self.births.follow(time, &record);
            }
            self.doubts += u64::from(hit.time > whole_until);
            visit(self.births.date(Hit { losses: self.doubts, ..hit }));
        }
        task_records.for_each(|(time, record)| self.births.follow(time, &record));
        self.doubts += u64::from(whole_until < Timestamp::MAX);
    }

    /// How many hits have found their ring full. The kernel's own totals, from Linux 6.0, have the last loss too.
    pub fn losses(&self) -> u64 {
        let lost = |event: &OwnedFd| syscall::read(event.as_fd()).ok()?.get(1).copied();
        self.events.iter().filter_map(lost).sum::<u64>().max(self.reported_lost)
    }

    /// How often a process that had the breakpoints has started another program, as far as has been read.
    pub fn execs(&self) -> u64 {
        self.execs
    }
}
