//! Adding a pass to an open recording from values, as when another tool's file is read.
//!
//! Tables and names go straight in. Measurements are wanted again by each view, and working them out twice would take
//! too long, so they are packed into a temporary file once they outgrow a little memory.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::SpooledTempFile;

use crate::assembler::{Assembler, Contents};
use crate::kinds::Kind;
use crate::limits;
use crate::payload::{Append, Payload, encode};
use crate::reader::ReadError;
use crate::recording::Recording;
use crate::store::{Location, ReadAt, Store};

/// Enough for about three million samples.
const MAX_BYTES_IN_MEMORY: usize = 16 << 20;

/// A temporary file that has no name, and that stays in memory while it is small.
pub struct Spool(Mutex<SpooledTempFile>);

impl Default for Spool {
    fn default() -> Self {
        Self(Mutex::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY)))
    }
}

impl Spool {
    /// Adds all of `bytes` at the end, and returns their offset.
    pub fn append(&self, mut bytes: impl Read) -> io::Result<u64> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = file.seek(SeekFrom::End(0))?;
        io::copy(&mut bytes, &mut *file).and_then(|_| file.flush()).map(|()| offset).map_err(|error| {
            io::Error::other(format!(
                "a temporary file could not be written: {error}; set TMPDIR to a directory with room"
            ))
        })
    }
}

impl ReadAt for Spool {
    fn size(&self) -> io::Result<u64> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).seek(SeekFrom::End(0))
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer))
    }
}

/// A pass of one segment that is being added.
pub struct Import<'a> {
    recording: &'a mut Recording,
    assembler: Assembler,
    spool: Arc<Spool>,
    store: Arc<Store>,
    failure: Option<io::Error>,
}

impl<'a> Import<'a> {
    /// Begins a pass of `recording`, from the file that messages call `name`.
    pub fn new(recording: &'a mut Recording, name: &str) -> Self {
        let spool = Arc::<Spool>::default();
        let store = Store::new(name, spool.clone());
        Self { recording, assembler: Assembler::default(), spool, store, failure: None }
    }

    fn store(&self, payload: &impl Payload) -> io::Result<Location> {
        let chunk = encode(0, payload)?;
        let offset = self.spool.append(chunk.as_slice())?;
        Ok(Location::Stored { store: Arc::clone(&self.store), offset, size: chunk.len() as u64 })
    }

    /// Completes the pass. After an error the recording lacks part of it.
    pub fn finish(self) -> Result<(), ReadError> {
        self.assembler.finish(self.recording);
        self.recording.stores.push(self.store);
        self.failure.map_or(Ok(()), Err)?;
        limits::check_counts(self.recording, 1)?;
        Ok(limits::check_depth(self.recording)?)
    }
}

impl Append for Import<'_> {
    fn append<P: Payload>(&mut self, payload: P) {
        let Some(kind) = Kind::numbered(P::KIND).filter(|_| !payload.is_empty() && self.failure.is_none())
        else {
            return;
        };
        match kind.is_streamed.then(|| self.store(&payload)).transpose() {
            Ok(location) => {
                _ = self.assembler.add(self.recording, kind, 0, Contents::Value(&payload, location))
            }
            Err(error) => self.failure = Some(error),
        }
    }
}
