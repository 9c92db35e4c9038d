//! Sampling for as long as somebody watches, and keeping only the last of it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use stallscope_perf::live::now;
use stallscope_recording::{Window, Writer};

use crate::sampling::{Prepared, SamplingError, Session};

/// Stacks never expire. Past this many bytes of them, it is time to start afresh.
const MOST_LASTING_BYTES: usize = 2 << 20;

/// A session whose file is a pipe, and the window that is read from it.
pub struct Live {
    session: Session,
    /// The last stretch.
    pub window: Window,
    length: Duration,
    written: Receiver<Vec<u8>>,
}

impl Live {
    /// Starts sampling, to keep the last `length`. `target` says in words what is sampled.
    pub fn start(prepared: Prepared, target: String, length: Duration) -> Result<Self, SamplingError> {
        let ((mut reader, writer), (sender, written)) = (io::pipe()?, mpsc::channel());
        std::thread::Builder::new().name("window".into()).spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                let _ = sender.send(bytes[..count].to_vec());
            }
        })?;
        let session = prepared.start(Writer::append(File::from(OwnedFd::from(writer))), target)?;
        Ok(Self { session, window: Window::default(), length, written })
    }

    /// Brings the window up to date.
    pub fn update(&mut self) {
        self.window.add(&self.written.try_iter().flatten().collect::<Vec<u8>>(), now(), self.length);
    }

    /// Whether it should be replaced by a new one, to keep memory flat.
    pub fn is_full(&self) -> bool {
        self.window.lasting_bytes() > MOST_LASTING_BYTES
    }

    /// Stops sampling, and returns the window with the last samples in it.
    pub fn finish(mut self) -> Result<Window, SamplingError> {
        self.session.close()?;
        self.window.add(&self.written.try_iter().flatten().collect::<Vec<u8>>(), now(), self.length);
        Ok(self.window)
    }
}
