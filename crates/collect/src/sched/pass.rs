//! Writing waits to a recording, as a pass beside the sampling.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use stallscope_host::Host;
use stallscope_recording::{Sched, Writer};

use super::Watcher;
use crate::sampling::{SamplingError, setup};

const LONGEST_STRETCH: Duration = Duration::from_secs(1);
const SHORTEST_STRETCH: Duration = Duration::from_millis(100);

/// A pass that is under way.
pub struct SchedPass {
    stop: Sender<()>,
    thread: JoinHandle<Result<(), SamplingError>>,
}

impl Watcher {
    /// Appends a stretch to `writer` about every `interval`. `target` says in words whose waits they are.
    pub fn record(
        mut self,
        host: &Host,
        mut writer: Writer<File>,
        target: String,
        interval: Duration,
    ) -> Result<SchedPass, SamplingError> {
        // An empty stretch comes first, so that the pass is known for what it is wherever the file ends.
        let empty = Sched {
            source: self.kind,
            from: self.since,
            to: self.since,
            is_throttling_estimated: false,
            lost: 0,
            parties: Vec::new(),
        };
        writer
            .sched(&empty)
            .and_then(|()| writer.begin(&setup(host, target, self.since)))
            .map_err(SamplingError::Write)?;
        let (stop, stopped) = mpsc::channel();
        let run = move || loop {
            let is_last = stopped.recv_timeout(interval.clamp(SHORTEST_STRETCH, LONGEST_STRETCH))
                != Err(RecvTimeoutError::Timeout);
            let stretch = self.take().map_err(io::Error::other)?;
            writer.sched(&stretch).map_err(SamplingError::Write)?;
            if is_last {
                return writer.end(stretch.to).map_err(SamplingError::Write);
            }
        };
        Ok(SchedPass { stop, thread: thread::Builder::new().name("sched".into()).spawn(run)? })
    }
}

impl SchedPass {
    /// Writes the last stretch, and ends the pass.
    pub fn close(self) -> Result<(), SamplingError> {
        drop(self.stop);
        self.thread.join().map_err(|_| io::Error::other("the thread that measures waits failed"))?
    }
}
