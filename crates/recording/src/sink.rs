//! Where the passes of a session go.

use std::fs::File;
use std::io::{self, Write};

use stallscope_types::Timestamp;

use crate::reader::{ALL_TIME, ReadError};
use crate::recording::Recording;

/// What a sink can ask of the pass that samples. The greater includes the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// To write what has gathered now, and not at the end of the interval.
    Flush,
    /// To end its segment.
    NewSegment,
}

/// Takes the chunks of any number of passes, from any thread.
pub trait Sink: Send + Sync {
    /// Adds one whole chunk.
    fn append(&self, chunk: &[u8]) -> io::Result<()>;

    /// Makes sure that what has been added is kept.
    fn sync(&self) -> io::Result<()>;

    /// What it holds so far.
    fn read(&self) -> Result<Recording, ReadError>;

    /// Removes what it wants done. It is asked several times a second, and must not wait.
    fn take_demand(&self) -> Option<Demand> {
        None
    }

    /// Takes note that it has been given every sample up to `until`.
    fn settle(&self, _until: Timestamp) {}

    /// Takes note that the chunks which follow need none of the tables so far.
    fn end_segment(&self) {}
}

/// A file that has its [header](crate::file_header), and is open for reading and appending. Nothing is buffered, so
/// what has been added survives a crash.
impl Sink for File {
    fn append(&self, chunk: &[u8]) -> io::Result<()> {
        (&mut &*self).write_all(chunk)
    }

    /// A network file system reports a full disk only now.
    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn read(&self) -> Result<Recording, ReadError> {
        let mut recording = Recording::default();
        recording.read("the recording", self.try_clone()?, &ALL_TIME).map(|()| recording)
    }
}
