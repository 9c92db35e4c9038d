//! The thread that empties the rings. It does nothing that could take long.

use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use stallscope_perf::live::{self, Batch, Drain};
use stallscope_types::Timestamp;

/// Beyond this the rings are left to fill, and the kernel counts what they lose.
const MOST_QUEUED_BYTES: usize = 48 << 20;
const SPARE_BATCHES: usize = 2;

/// The draining end of a queue of batches that is bounded in bytes.
pub(super) struct Producer {
    full: Sender<(Timestamp, Batch)>,
    spare: Receiver<Batch>,
    queued_bytes: Arc<AtomicUsize>,
}

/// The other end.
pub(super) struct Consumer {
    full: Receiver<(Timestamp, Batch)>,
    spare: SyncSender<Batch>,
    queued_bytes: Arc<AtomicUsize>,
}

pub(super) fn queue() -> (Producer, Consumer) {
    let (full, spare, queued_bytes) =
        (mpsc::channel(), mpsc::sync_channel(SPARE_BATCHES), Arc::<AtomicUsize>::default());
    let producer = Producer { full: full.0, spare: spare.1, queued_bytes: Arc::clone(&queued_bytes) };
    (producer, Consumer { full: full.1, spare: spare.0, queued_bytes })
}

impl Consumer {
    /// Passes the next batch to `handle`, with the time that it left the rings.
    pub(super) fn next(
        &self,
        timeout: Duration,
        handle: impl FnOnce(Timestamp, &Batch),
    ) -> Result<(), RecvTimeoutError> {
        let (time, batch) = self.full.recv_timeout(timeout)?;
        handle(time, &batch);
        self.queued_bytes.fetch_sub(batch.size(), Relaxed);
        // If there are spares enough, this one is freed.
        let _ = self.spare.try_send(batch);
        Ok(())
    }
}

/// Drains at least once in each `period`, until `stop` is readable.
pub(super) fn run(mut drain: Drain, queue: &Producer, stop: &PipeReader, period: Duration) -> io::Result<()> {
    let mut batch = Batch::default();
    loop {
        let stopping = drain.wait(Some(stop.as_fd()), period)?;
        while queue.queued_bytes.load(Relaxed) > MOST_QUEUED_BYTES
            && Arc::strong_count(&queue.queued_bytes) > 1
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let now = live::now();
        drain.read(now, &mut batch);
        if batch.size() > 0 {
            queue.queued_bytes.fetch_add(batch.size(), Relaxed);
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
