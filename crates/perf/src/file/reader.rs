//! Random access to a file through one reused buffer.
//!
//! Mapping the file would be simpler, but would count all of it towards our memory, and would crash
//! if perf replaced the file meanwhile.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const READ_AHEAD: u64 = 512 << 10;

pub(super) struct FileReader {
    file: File,
    length: u64,
    start: u64,
    buffer: Vec<u8>,
}

impl FileReader {
    pub(super) fn new(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file, start: 0, buffer: Vec::new() })
    }

    pub(super) fn file_length(&self) -> u64 {
        self.length
    }

    /// The `size` bytes at `offset`, or `None` if the file ends before they do.
    #[inline]
    pub(super) fn get(&mut self, offset: u64, size: u64) -> io::Result<Option<&[u8]>> {
        let Some(end) = offset.checked_add(size).filter(|end| *end <= self.length) else { return Ok(None) };
        if offset < self.start || end > self.start + self.buffer.len() as u64 {
            self.fill(offset, size)?;
        }
        Ok(Some(&self.buffer[(offset - self.start) as usize..(end - self.start) as usize]))
    }

    #[cold]
    fn fill(&mut self, offset: u64, size: u64) -> io::Result<()> {
        self.buffer.resize(size.max(READ_AHEAD).min(self.length - offset) as usize, 0);
        self.start = offset;
        self.file.read_exact_at(&mut self.buffer, offset).inspect_err(|_| self.start = u64::MAX)
    }
}
