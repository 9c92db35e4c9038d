//! A set of open events that can be larger than the limit on open files.
//!
//! A process with many threads needs several descriptors for each thread on each CPU, which soon passes even the hard
//! limit on open files. That limit applies to a descriptor table, and a thread may have a table of its own
//! (`unshare(CLONE_FILES)`). So the events are kept in such private tables, each served by a thread, and when all are
//! full another is started. No descriptor passes between those threads and the others, only plain numbers.
//!
//! The first private table has copies of all descriptors that were open when it was made, and so keeps sockets and
//! pipes from closing. A library or a server therefore keeps its events in the process's shared table. Each later table
//! is copied from the one before it, so that it has no copy of what was opened since, such as a probe.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use perf_event_open_sys::bindings::perf_event_attr;
use rustix::io::Errno;
use stallscope_types::Cpu;

use super::syscall::{self, Subject};

/// One event to open. The descriptors in it must be older than the first private table, which has copies.
#[derive(Clone, Copy)]
pub(super) struct EventRequest<Tag> {
    /// How the owner of the set refers to it.
    pub(super) tag: Tag,
    pub(super) attr: perf_event_attr,
    pub(super) subject: Subject,
    pub(super) cpu: Option<Cpu>,
    /// Whether it joins the group of the last request that did not.
    pub(super) is_member: bool,
    pub(super) ring: Option<RawFd>,
}

struct OpenEvent<Tag> {
    tag: Tag,
    event: OwnedFd,
    is_member: bool,
    read_format: u64,
}

type Events<Tag> = Vec<OpenEvent<Tag>>;
type Job<Tag> = Box<dyn FnOnce(&mut Events<Tag>) + Send>;

enum FdTable<Tag> {
    Shared(Mutex<Events<Tag>>),
    Private { jobs: Option<Sender<Job<Tag>>>, thread: Option<JoinHandle<()>> },
}

/// Open events, each known by a tag. Dropping this closes them.
pub(super) struct EventSet<Tag> {
    tables: Vec<FdTable<Tag>>,
    /// Whether threads that run already pass these events on to new ones.
    are_inherited: bool,
}

impl<Tag: Copy + Send + 'static> FdTable<Tag> {
    /// `callers` are the events of the calling thread. They stay open until the new table's thread has run a job.
    fn start(callers: &Events<Tag>) -> io::Result<Self> {
        let copies: Vec<_> = callers.iter().map(|open| open.event.as_raw_fd()).collect();
        let (jobs, queue) = channel::<Job<Tag>>();
        let thread = thread::Builder::new().name("events".into()).spawn(move || {
            // Where a sandbox forbids this, the thread goes on with the shared table and its limit.
            // SAFETY: the only descriptors that this thread owns are in `events`, and the jobs
            // below neither bring one in nor send one out.
            if unsafe { syscall::use_private_descriptor_table() }.is_ok() {
                // SAFETY: in the new table these numbers are copies that nothing owns.
                copies.into_iter().for_each(|copy| drop(unsafe { OwnedFd::from_raw_fd(copy) }));
            }
            let mut events = Events::new();
            queue.into_iter().for_each(|job| job(&mut events));
        })?;
        Ok(Self::Private { jobs: Some(jobs), thread: Some(thread) })
    }

    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Events<Tag>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let jobs = match self {
            Self::Shared(events) => return job(&mut events.lock().unwrap_or_else(PoisonError::into_inner)),
            Self::Private { jobs, .. } => jobs,
        };
        let (reply, answer) = channel();
        if let Some(jobs) = jobs {
            // If the thread is gone, so is `reply`, and the wait below reports it.
            let _ = jobs.send(Box::new(move |events| drop(reply.send(job(events)))));
        }
        answer.recv().map_err(io::Error::other)?
    }

    fn open(&self, requests: Vec<EventRequest<Tag>>) -> io::Result<Vec<u64>> {
        self.run(move |events| {
            let (mut opened, mut ids, mut leader) = (Events::new(), Vec::new(), 0);
            for request in requests {
                leader = if request.is_member { leader } else { opened.len() };
                let group = opened.get(leader).map(|leader| leader.event.as_fd());
                let event = syscall::open(request.attr, request.subject, request.cpu, group)?;
                request.ring.map_or(Ok(()), |ring| syscall::redirect(event.as_fd(), ring))?;
                ids.push(syscall::id(event.as_fd())?);
                opened.push(OpenEvent {
                    tag: request.tag,
                    event,
                    is_member: request.is_member,
                    read_format: request.attr.read_format,
                });
            }
            events.append(&mut opened);
            Ok(ids)
        })
    }
}

impl<Tag> Drop for FdTable<Tag> {
    fn drop(&mut self) {
        if let Self::Private { jobs, thread } = self {
            *jobs = None;
            let _ = thread.take().map(JoinHandle::join);
        }
    }
}

impl<Tag: Copy + Send + 'static> EventSet<Tag> {
    pub(super) fn new() -> Self {
        Self { tables: Vec::new(), are_inherited: false }
    }

    /// Keeps the events in the process's shared table, and so within the limit on open files.
    pub(super) fn in_shared_table() -> Self {
        Self { tables: vec![FdTable::Shared(Mutex::default())], are_inherited: false }
    }

    /// Opens all of `requests` or none, and returns their ids.
    pub(super) fn open(&mut self, requests: &[EventRequest<Tag>]) -> io::Result<Vec<u64>> {
        let is_full = |result: &io::Result<Vec<u64>>| {
            result.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::MFILE))
        };
        self.are_inherited |=
            requests.iter().any(|request| request.attr.inherit() == 1 && request.attr.enable_on_exec() == 0);
        let can_spill = !matches!(self.tables[..], [FdTable::Shared(_)]);
        if let Some(result) = self
            .tables
            .last()
            .map(|table| table.open(requests.to_vec()))
            .filter(|result| !(can_spill && is_full(result)))
        {
            return result;
        }
        let table = match self.tables.last() {
            Some(full) => full.run(|events| FdTable::start(events))?,
            None => FdTable::start(&Events::new())?,
        };
        let ids = table.open(requests.to_vec())?;
        self.tables.push(table);
        Ok(ids)
    }

    /// The kernel misses a thread that is being cloned while an event is enabled or disabled. It may then swap that
    /// thread's copies with its parent's, which passes the old state on to all later threads. A program that starts a
    /// thread every millisecond lost them one time in twenty, so the ioctl is repeated for inherited events.
    pub(super) fn set_enabled(
        &self,
        chosen: impl Fn(Tag) -> bool + Copy + Send + 'static,
        enabled: bool,
    ) -> io::Result<()> {
        const REPEATS: usize = 3;
        const LONGER_THAN_A_CLONE: Duration = Duration::from_micros(400);
        self.set_enabled_once(chosen, enabled)?;
        for _ in (0..REPEATS).filter(|_| self.are_inherited) {
            thread::sleep(LONGER_THAN_A_CLONE);
            self.set_enabled_once(chosen, enabled)?;
        }
        Ok(())
    }

    fn set_enabled_once(
        &self,
        chosen: impl Fn(Tag) -> bool + Copy + Send + 'static,
        enabled: bool,
    ) -> io::Result<()> {
        self.tables.iter().try_for_each(|table| {
            table.run(move |events| {
                // A group follows its leader. A member that is enabled by itself may not run again until the next
                // context switch.
                let mut leaders = events.iter().filter(|open| chosen(open.tag) && !open.is_member);
                leaders.try_for_each(|open| syscall::set_enabled(open.event.as_fd(), enabled))
            })
        })
    }

    /// What the chosen events give when they are read, in the order of opening.
    pub(super) fn read(
        &self,
        chosen: impl Fn(Tag) -> bool + Copy + Send + 'static,
    ) -> io::Result<Vec<(Tag, Vec<u64>)>> {
        let read = move |events: &mut Events<Tag>| -> io::Result<Vec<_>> {
            let chosen = events.iter().filter(|open| chosen(open.tag));
            chosen.map(|open| Ok((open.tag, syscall::read(open.event.as_fd())?))).collect()
        };
        Ok(self.tables.iter().map(|table| table.run(read)).collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// The records that the chosen events have lost. Each must have been opened with `PERF_FORMAT_LOST`.
    pub(super) fn lost(&self, chosen: impl Fn(Tag) -> bool + Copy + Send + 'static) -> io::Result<u64> {
        let lost = move |events: &mut Events<Tag>| -> io::Result<u64> {
            let chosen = events.iter().filter(|open| chosen(open.tag));
            chosen.map(|open| syscall::lost(open.event.as_fd(), open.read_format)).sum()
        };
        self.tables.iter().map(|table| table.run(lost)).sum()
    }

    pub(super) fn close(&self, chosen: impl Fn(Tag) -> bool + Copy + Send + 'static) -> io::Result<()> {
        self.tables.iter().try_for_each(|table| {
            table.run(move |events| {
                events.retain(|open| !chosen(open.tag));
                Ok(())
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{File, read_link};
    use std::path::PathBuf;

    use super::*;

    fn file_at(table: &FdTable<()>, number: RawFd) -> Option<PathBuf> {
        table.run(move |_| Ok(read_link(format!("/proc/thread-self/fd/{number}")).ok())).unwrap()
    }

    #[test]
    fn a_later_table_keeps_neither_events_nor_newer_descriptors_open() {
        let first = FdTable::start(&Events::new()).unwrap();
        let event = first
            .run(|events| {
                events.push(OpenEvent {
                    tag: (),
                    event: File::open("/dev/zero")?.into(),
                    is_member: false,
                    read_format: 0,
                });
                Ok(events[0].event.as_raw_fd())
            })
            .unwrap();
        let probe = File::open("/dev/full").unwrap();
        let second = first.run(|events| FdTable::start(events)).unwrap();
        assert_eq!(file_at(&second, event), None);
        assert_ne!(file_at(&second, probe.as_raw_fd()), Some("/dev/full".into()));
        assert_eq!(file_at(&first, event), Some("/dev/zero".into()));
    }
}
