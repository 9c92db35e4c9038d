//! Finding the chunks of a file, and the places where it is damaged, with little of it in memory.

use std::io;

use crate::chunk::{self, CHECKSUM_BYTES, HEADER_BYTES, Header, MARKER};
use crate::store::ReadAt;

const BLOCK_BYTES: usize = 64 << 10;
/// The longest header of a zstd frame.
const ZSTD_HEADER_BYTES: usize = 18;

/// What lies at some offset.
pub(crate) enum Found {
    /// A chunk whose checksum is right, and the size that its payload inflates to.
    Chunk(Header, u64),
    /// A chunk that was stepped over unread.
    Skipped,
    Damage,
}

pub(crate) struct Scanner<'a> {
    file: &'a dyn ReadAt,
    size: u64,
    offset: u64,
    block: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(file: &'a dyn ReadAt, size: u64, offset: u64) -> Self {
        Self { file, size, offset, block: Vec::new() }
    }

    /// The next offset, and what is there. A chunk that is not wanted is skipped if another begins where it claims to end.
    pub(crate) fn next(&mut self, is_wanted: impl Fn(Header) -> bool) -> io::Result<Option<(u64, Found)>> {
        let (offset, left) = (self.offset, self.size - self.offset);
        if left == 0 {
            return Ok(None);
        }
        let start = self.read(offset, HEADER_BYTES + ZSTD_HEADER_BYTES)?;
        let inflated = start.get(HEADER_BYTES..).and_then(chunk::inflated_size).unwrap_or(0);
        if let Some(header) = Header::parse(start).filter(|header| header.chunk_bytes() <= left) {
            self.offset += header.chunk_bytes();
            if !is_wanted(header) && MARKER.starts_with(self.read(self.offset, MARKER.len())?) {
                return Ok(Some((offset, Found::Skipped)));
            } else if self.has_right_checksum(offset, self.offset)? {
                return Ok(Some((offset, Found::Chunk(header, inflated))));
            }
        }
        self.offset = self.next_marker(offset + 1)?;
        Ok(Some((offset, Found::Damage)))
    }

    /// Up to `length` bytes from `offset`.
    fn read(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        self.block.resize((self.size - offset).min(length as u64) as usize, 0);
        self.file.fill(&mut self.block, offset).map(|()| self.block.as_slice())
    }

    fn has_right_checksum(&mut self, start: u64, end: u64) -> io::Result<bool> {
        let (mut hasher, checked_end) = (crc32fast::Hasher::new(), end - CHECKSUM_BYTES as u64);
        for offset in (start + MARKER.len() as u64..checked_end).step_by(BLOCK_BYTES) {
            hasher.update(self.read(offset, (checked_end - offset).min(BLOCK_BYTES as u64) as usize)?);
        }
        Ok(self.read(checked_end, CHECKSUM_BYTES)? == hasher.finalize().to_le_bytes())
    }

    fn next_marker(&mut self, from: u64) -> io::Result<u64> {
        for offset in (from..self.size).step_by(BLOCK_BYTES) {
            // Blocks overlap, so that no marker is split between two.
            if let Some(found) = memchr::memmem::find(self.read(offset, BLOCK_BYTES + MARKER.len())?, MARKER)
            {
                return Ok(offset + found as u64);
            }
        }
        Ok(self.size)
    }
}
