//! Where the chunks of an open recording stay until they are wanted.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use crate::chunk;

/// Bytes that can be read at any offset, also while more are appended.
pub trait ReadAt: Send + Sync + 'static {
    /// How many there are.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer` with those from `offset` on.
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl ReadAt for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

/// A file that was whole when it was opened has lost data since.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "cannot read {name} any more: {cause}. The result lacks data; run the command again on a file that nothing else changes"
)]
pub struct Vanished {
    name: String,
    cause: String,
}

/// An open file.
pub(crate) struct Store {
    pub(crate) name: String,
    pub(crate) bytes: Arc<dyn ReadAt>,
    /// The first failure to read a chunk that had been found whole. Views do no I/O, so it is reported after them.
    pub(crate) failure: OnceLock<Vanished>,
}

impl Store {
    pub(crate) fn new(name: &str, bytes: Arc<dyn ReadAt>) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), bytes, failure: OnceLock::new() })
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Where one whole chunk is.
#[derive(Clone, Debug)]
pub(crate) enum Location {
    Stored { store: Arc<Store>, offset: u64, size: u64 },
    InMemory(Arc<[u8]>),
}

impl Location {
    /// What `decode` makes of the chunk.
    pub(crate) fn read<T>(&self, decode: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let (store, offset, size) = match self {
            Self::InMemory(chunk) => return decode(chunk),
            Self::Stored { store, offset, size } => (store, *offset, *size),
        };
        let mut chunk = vec![0; size as usize];
        let cause = match store.bytes.fill(&mut chunk, offset).map(|()| decode(&chunk)) {
            Ok(Some(decoded)) => return Some(decoded),
            Ok(None) if chunk::unframe(&chunk).is_some() => return None,
            Ok(None) => "it was overwritten".to_owned(),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => "it was truncated".to_owned(),
            Err(error) => error.to_string(),
        };
        store.failure.get_or_init(|| Vanished { name: store.name.clone(), cause });
        None
    }
}
