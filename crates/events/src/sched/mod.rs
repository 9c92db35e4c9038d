//! What the scheduler does, as a stream of events in order of time.
//!
//! ```no_run
//! use stallscope_events::sched::{Event, Events};
//!
//! for event in Events::of_cgroup("/system.slice/redis.service")? {
//!     match event? {
//!         Event::Wakeup { task, time, .. } => println!("{} woke at {time:?}", task.tid()),
//!         Event::Lost { count, .. } => println!("{count} events are missing here"),
//!         _ => {}
//!     }
//! }
//! # Ok::<(), stallscope_events::Error>(())
//! ```
//!
//! A wake-up is reported in the context of the waker, so a perf event for a cgroup would miss those from outside.
//! The whole machine is therefore traced, and each event is kept or dropped by the cgroups of its tasks.

mod decode;
mod event;
mod queue;
mod task_table;

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_core::Stream;
use stallscope_host::Host;

pub use event::{Event, Task};

use crate::sampler::LATENCY;
use crate::{Error, ErrorKind, Record, Result, Sampler, Target};
use decode::Decoder;
use queue::{Queue, Receiver};
use task_table::TaskTable;

/// The rings of all CPUs together take about this much.
const ALL_RINGS: usize = 32 << 20;
const SMALLEST_RING: usize = 512 << 10;
const LARGEST_RING: usize = 4 << 20;

/// A running trace of the scheduler, as a blocking [`Iterator`].
///
/// A thread of its own empties the kernel's rings about every 10 ms into a queue of 65,536 events. What
/// does not fit there is dropped, and counted in an [`Event::Lost`] at that place. After an error it ends.
///
/// Dropping it waits until the tracepoints are off, which takes the kernel some tenths of a second.
#[derive(Debug)]
pub struct Events {
    receiver: Receiver,
    stop: Option<PipeWriter>,
    /// Keeps a write to `stop` from raising SIGPIPE once the reader has ended.
    _stopped: Arc<PipeReader>,
    reader: Option<JoinHandle<()>>,
}

/// The same as an async [`Stream`]. It works with any runtime, and no event is lost if a wait for one is cancelled.
///
/// Dropping it does not block. Its thread releases everything a moment later.
#[derive(Debug)]
pub struct EventStream(Events);

impl Events {
    /// Starts tracing every task.
    pub fn of_machine() -> Result<Self> {
        Self::start(None)
    }

    /// Starts tracing the events in which a member of a cgroup, or of one below it, takes part. `path` is
    /// its directory, or as [`Task::cgroup`] gives it.
    pub fn of_cgroup(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let missing = || {
            Error::new(
                ErrorKind::NoSuchTarget,
                format!("there is no cgroup {}; `cat /proc/PID/cgroup` shows a process's", path.display()),
            )
        };
        Self::start(Some(
            Host::system().hierarchies().map_err(Error::from_host)?.resolve(path).ok_or_else(missing)?,
        ))
    }

    fn start(cgroup: Option<PathBuf>) -> Result<Self> {
        let host = Host::system();
        if !host.has_kernel_pids() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "tracepoints number tasks as the host does, so this needs the host's pid namespace and its /proc",
            ));
        }
        let cpus = host.online_cpus().map_err(Error::from_host)?.len();
        let hierarchies = host.hierarchies().map_err(Error::from_host)?;
        if !hierarchies.has_kernel_paths() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "tracepoints name cgroups as the host does; join its cgroup namespace, or mount its cgroup v2 over this one's",
            ));
        }
        let (mut decoder, tracepoints) = Decoder::new(TaskTable::new(host, hierarchies))?;
        let ring_bytes = (ALL_RINGS / cpus.next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
        let mut sampler = Sampler::builder(&tracepoints).buffer_size(ring_bytes).open(&Target::Machine)?;
        let (queue, (stopped, stop)) = (Arc::<Queue>::default(), io::pipe().map_err(Error::from_kernel)?);
        let receiver = Receiver::new(Arc::clone(&queue));
        sampler.start()?;
        decoder.task_table.scan_proc();
        let stopped = Arc::new(stopped);
        let signal = Arc::clone(&stopped);
        let read = move || queue.close(read(&mut sampler, decoder, cgroup.as_deref(), &queue, &signal).err());
        let reader =
            thread::Builder::new().name("sched-events".into()).spawn(read).map_err(Error::from_kernel)?;
        Ok(Self { receiver, stop: Some(stop), _stopped: stopped, reader: Some(reader) })
    }

    /// The next event. `None` if there was none within `timeout`, or if it [has finished](Self::is_finished).
    pub fn next_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        self.receiver.next(timeout).transpose()
    }

    /// Ends the trace, without waiting. The events up to now can still be read, and then there are no more.
    pub fn stop(&mut self) {
        // Closing the pipe would not do, since a forked child may have a copy.
        let _ = self.stop.take().map(|mut stop| stop.write_all(b"x"));
    }

    /// Whether it has been stopped or has failed, and all of its events have been read.
    pub fn is_finished(&self) -> bool {
        self.receiver.is_finished()
    }

    /// Turns it into a stream.
    pub fn into_stream(mut self) -> EventStream {
        self.reader = None;
        EventStream(self)
    }
}

impl EventStream {
    /// Like [`Events::stop`].
    pub fn stop(&mut self) {
        self.0.stop();
    }
}

fn read(
    sampler: &mut Sampler,
    mut decoder: Decoder,
    cgroup: Option<&Path>,
    queue: &Queue,
    stop: &PipeReader,
) -> Result<()> {
    let mut events = Vec::new();
    loop {
        if sampler.tap.wait(Some(stop.as_fd()), LATENCY).map_err(Error::from_kernel)? {
            sampler.stop()?;
        }
        if !sampler.tap.fill().map_err(Error::from_kernel)? && sampler.tap.is_stopped() {
            return Ok(());
        }
        while let Some(record) = sampler.take() {
            let event = match record {
                Record::Sample(sample) => decoder.decode(&sample),
                Record::Lost { count } => Some(decoder.lose(count)),
                Record::Throttled {} => None,
            };
            events.extend(event.filter(|event| cgroup.is_none_or(|cgroup| event.concerns(cgroup))));
        }
        queue.send(events.drain(..));
        decoder.task_table.scan_proc();
    }
}

impl Iterator for Events {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.receiver.next(Duration::MAX)
    }
}

impl Stream for EventStream {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.receiver.poll(context.waker())
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.stop();
        let _ = self.reader.take().map(JoinHandle::join);
    }
}
