//! Threads that hold event descriptors.
//!
//! A process with many threads needs two descriptors for each thread on each CPU, which soon passes
//! even the hard limit on open files. That limit applies to a descriptor table, and a thread may
//! have a table of its own. So each holder is a thread with a private table, and when one is full
//! the sampler starts another. Only plain numbers travel to and from a holder.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use perf_event_open_sys::bindings::perf_event_attr;
use stallscope_types::Cpu;

use super::syscall::{self, Subject};

/// What an event is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Samples,
    Tasks,
}

/// One event to open. The descriptors in it must be older than the holder, which has copies.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) attr: perf_event_attr,
    pub(super) role: Role,
    pub(super) subject: Subject,
    pub(super) cpu: Cpu,
    pub(super) ring: RawFd,
}

type Events = Vec<(Role, OwnedFd)>;
type Job = Box<dyn FnOnce(&mut Events) + Send>;

pub(super) struct Holder {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Holder {
    pub(super) fn start() -> io::Result<Self> {
        let (jobs, queue) = channel::<Job>();
        let thread = thread::Builder::new().name("events".into()).spawn(move || {
            // Where a sandbox forbids this, the holder shares the common table and its limit.
            // SAFETY: the only descriptors that this thread owns are in `events`, and the jobs
            // below neither bring one in nor send one out.
            let _ = unsafe { syscall::use_private_descriptor_table() };
            let mut events = Events::new();
            queue.into_iter().for_each(|job| job(&mut events));
        })?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Events) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (reply, answer) = channel();
        if let Some(jobs) = &self.jobs {
            // If the thread is gone, so is `reply`, and the wait below reports it.
            let _ = jobs.send(Box::new(move |events| drop(reply.send(job(events)))));
        }
        answer.recv().map_err(io::Error::other)?
    }

    /// Opens all of `requests` or none, and returns their ids.
    pub(super) fn open(&self, requests: Vec<Request>) -> io::Result<Vec<u64>> {
        self.run(move |events| {
            let (mut opened, mut ids) = (Events::new(), Vec::new());
            for request in requests {
                let event = syscall::open(request.attr, request.subject, request.cpu)?;
                syscall::redirect(event.as_fd(), request.ring)?;
                ids.push(syscall::id(event.as_fd())?);
                opened.push((request.role, event));
            }
            events.append(&mut opened);
            Ok(ids)
        })
    }

    pub(super) fn set_enabled(&self, role: Role, enabled: bool) -> io::Result<()> {
        self.run(move |events| {
            let mut chosen = events.iter().filter(|(held, _)| *held == role);
            chosen.try_for_each(|(_, event)| syscall::set_enabled(event.as_fd(), enabled))
        })
    }

    /// The records that events in `role` could not write. They must have `PERF_FORMAT_LOST`.
    pub(super) fn lost(&self, role: Role) -> io::Result<u64> {
        self.run(move |events| {
            let chosen = events.iter().filter(|(held, _)| *held == role);
            chosen
                .map(|(_, event)| {
                    let mut value_and_lost = [[0; 8]; 2];
                    rustix::io::read(event, value_and_lost.as_flattened_mut())?;
                    Ok(u64::from_ne_bytes(value_and_lost[1]))
                })
                .sum()
        })
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
