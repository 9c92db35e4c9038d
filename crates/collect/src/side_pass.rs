//! A pass that is written by a thread of its own, beside the sampling.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::sampling::SamplingError;

/// A pass that is under way.
pub struct SidePass {
    stop: Sender<()>,
    thread: JoinHandle<Result<(), SamplingError>>,
}

impl SidePass {
    /// Calls `step` after every `pause`, and tells it when it is called for the last time.
    pub(crate) fn start(
        name: &str,
        pause: Duration,
        mut step: impl FnMut(bool) -> Result<(), SamplingError> + Send + 'static,
    ) -> io::Result<Self> {
        Self::paced(name, pause, move |is_last| step(is_last).map(|()| pause))
    }

    /// The same, where each step chooses the pause after it.
    pub(crate) fn paced(
        name: &str,
        mut pause: Duration,
        mut step: impl FnMut(bool) -> Result<Duration, SamplingError> + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = step(false)?;
            }
            step(true).map(drop)
        };
        Ok(Self { stop, thread: thread::Builder::new().name(name.into()).spawn(run)? })
    }

    /// Writes the last stretch, and ends the pass.
    pub fn close(self) -> Result<(), SamplingError> {
        drop(self.stop);
        self.thread.join().map_err(|_| io::Error::other("a thread of the recorder failed"))?
    }
}
