//! The thread that empties the rings. It does nothing that could take long.
//!
//! A target with thousands of busy threads leaves a thread of normal priority too little of a CPU to keep up.
//! So where that is allowed, this one goes first, and so does its consumer once that has fallen behind.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::{Pid, setpriority_process};
use stallscope_perf::live::{self, Batch, Drain};
use stallscope_types::Timestamp;

use crate::worker::Stop;

/// Beyond this the rings are left to fill, and the kernel counts what they lose.
const MAX_QUEUED_BYTES: usize = 48 << 20;
const SPARE_BATCHES: usize = 2;
const URGENT_NICENESS: i32 = -20;

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    consumer: OnceLock<Pid>,
}

/// The draining end of a queue of batches that is bounded in bytes.
pub(super) struct Producer {
    full: Sender<(Timestamp, Batch)>,
    spare: Receiver<Batch>,
    backlog: Arc<Backlog>,
}

/// The other end.
pub(super) struct Consumer {
    full: Receiver<(Timestamp, Batch)>,
    spare: SyncSender<Batch>,
    backlog: Arc<Backlog>,
}

pub(super) fn queue() -> (Producer, Consumer) {
    let (full, spare, backlog) =
        (mpsc::channel(), mpsc::sync_channel(SPARE_BATCHES), Arc::<Backlog>::default());
    let producer = Producer { full: full.0, spare: spare.1, backlog: Arc::clone(&backlog) };
    (producer, Consumer { full: full.1, spare: spare.0, backlog })
}

impl Consumer {
    /// Passes the next batch to `handle`, with the time that it left the rings.
    pub(super) fn next(
        &self,
        timeout: Duration,
        handle: impl FnOnce(Timestamp, &Batch),
    ) -> Result<(), RecvTimeoutError> {
        self.backlog.consumer.get_or_init(rustix::thread::gettid);
        let (time, batch) = self.full.recv_timeout(timeout)?;
        handle(time, &batch);
        self.backlog.bytes.fetch_sub(batch.size(), Relaxed);
        // If there are spares enough, this one is freed.
        let _ = self.spare.try_send(batch);
        Ok(())
    }
}

/// Drains at least once in each `period`, until it is to `stop`.
pub(super) fn run(mut drain: Drain, queue: &Producer, stop: &Stop, period: Duration) -> io::Result<()> {
    let _ = setpriority_process(None, URGENT_NICENESS);
    let mut batch = Batch::default();
    loop {
        let stopping = drain.wait(Some(stop.as_fd()), period)?;
        if queue.backlog.bytes.load(Relaxed) > MAX_QUEUED_BYTES / 2
            && Arc::strong_count(&queue.backlog) > 1
            && let Some(consumer) = queue.backlog.consumer.get()
        {
            let _ = setpriority_process(Some(*consumer), URGENT_NICENESS);
        }
        while queue.backlog.bytes.load(Relaxed) > MAX_QUEUED_BYTES && Arc::strong_count(&queue.backlog) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        let now = live::now();
        drain.read(now, &mut batch);
        if batch.size() > 0 {
            queue.backlog.bytes.fetch_add(batch.size(), Relaxed);
            let full = std::mem::replace(&mut batch, queue.spare.try_recv().unwrap_or_default());
            if queue.full.send((now, full)).is_err() {
                return Ok(());
            }
        }
        if stopping {
            return Ok(());
        }
    }
}
