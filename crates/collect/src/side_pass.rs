//! A pass that is written by a thread of its own, beside the sampling.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::sampling::SamplingError;

/// A pass that is under way.
pub struct SidePass {
    stop: Sender<()>,
    wake: Box<dyn FnOnce() + Send>,
    thread: JoinHandle<Result<(), SamplingError>>,
}

impl SidePass {
    /// Calls `step` after every `pause`, and tells it when it is called for the last time.
    pub(crate) fn start(
        name: &str,
        pause: Duration,
        mut step: impl FnMut(bool) -> Result<(), SamplingError> + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                step(false)?;
            }
            step(true)
        };
        Ok(Self { stop, wake: Box::new(|| ()), thread: thread::Builder::new().name(name.into()).spawn(run)? })
    }

    /// For steps that sleep by themselves: `wake` ends that sleep when the pass is closed.
    pub(crate) fn woken_by(self, wake: impl FnOnce() + Send + 'static) -> Self {
        Self { wake: Box::new(wake), ..self }
    }

    /// Writes the last stretch, and ends the pass.
    pub fn close(self) -> Result<(), SamplingError> {
        drop(self.stop);
        (self.wake)();
        self.thread.join().map_err(|_| io::Error::other("a thread of the recorder failed"))?
    }
}
