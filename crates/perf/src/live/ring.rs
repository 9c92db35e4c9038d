//! A ring buffer shared with the kernel.
//!
//! The kernel writes at `head` and never passes `tail`; we read at `tail` and never pass `head`.
//! Both only grow, and are taken modulo the size. So the bytes from `tail` to `head` hold still
//! until we move `tail`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::cursor::ByteOrder;
use crate::record_header::{HEADER_BYTES, RecordHeader};

pub(super) struct Ring {
    map: MmapRaw,
    owner: OwnedFd,
    /// The size of the data area, which follows one page of control fields.
    size: usize,
    /// Holds a record that wraps around the end.
    joined: Vec<u8>,
    /// The AUX buffer, which hardware writes to, with a head and a tail of its own.
    aux: Option<MmapRaw>,
}

impl Ring {
    /// Maps the ring of `owner`. The kernel insists that `size` is a power of two of pages.
    pub(super) fn map(owner: OwnedFd, size: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(rustix::param::page_size() + size).map_raw(&owner)?;
        Ok(Self { map, owner, size, joined: Vec::new(), aux: None })
    }

    /// Adds a AUX buffer of `size` bytes, a power of two of pages.
    pub(super) fn map_aux(&mut self, size: usize) -> io::Result<()> {
        let offset = self.map.len() as u64;
        self.control(std::mem::offset_of!(perf_event_mmap_page, aux_offset)).store(offset, Ordering::Relaxed);
        self.control(std::mem::offset_of!(perf_event_mmap_page, aux_size))
            .store(size as u64, Ordering::Relaxed);
        self.aux = Some(MmapOptions::new().offset(offset).len(size).map_raw(&self.owner)?);
        Ok(())
    }

    /// Replaces the contents of `out` with what waits in the AUX buffer.
    pub(super) fn read_aux(&mut self, out: &mut Vec<u8>) {
        out.clear();
        let Some(aux) = &self.aux else { return };
        let head = self.control(std::mem::offset_of!(perf_event_mmap_page, aux_head)).load(Ordering::Acquire);
        let tail = self.control(std::mem::offset_of!(perf_event_mmap_page, aux_tail));
        let waiting = head.wrapping_sub(tail.load(Ordering::Relaxed)).min(aux.len() as u64) as usize;
        let start = (head.wrapping_sub(waiting as u64) % aux.len() as u64) as usize;
        let to_end = waiting.min(aux.len() - start);
        for (from, length) in [(start, to_end), (0, waiting - to_end)] {
            // SAFETY: both runs end within the mapping and lie between tail and head, where nothing writes.
            out.extend_from_slice(unsafe { std::slice::from_raw_parts(aux.as_ptr().add(from), length) });
        }
        tail.store(head, Ordering::Release);
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass the offset of an aligned `u64` in the control page, which stays mapped
        // as long as `self` lives and which the kernel accesses only with whole-word operations.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    fn head(&self) -> &AtomicU64 {
        self.control(std::mem::offset_of!(perf_event_mmap_page, data_head))
    }

    fn tail(&self) -> &AtomicU64 {
        self.control(std::mem::offset_of!(perf_event_mmap_page, data_tail))
    }

    /// How many more bytes the kernel can write before any are read.
    pub(super) fn room(&self) -> usize {
        let waiting = self.head().load(Ordering::Acquire).wrapping_sub(self.tail().load(Ordering::Relaxed));
        self.size.saturating_sub(waiting as usize)
    }

    /// The unread bytes from `position`, up to `length` or the end of the data area.
    fn unread(&self, position: u64, length: usize) -> &[u8] {
        let start = (position % self.size as u64) as usize;
        let data = self.map.len() - self.size;
        // SAFETY: the slice ends within the data area, and `read` asks only for bytes between tail
        // and head, which the kernel leaves alone.
        unsafe {
            std::slice::from_raw_parts(self.map.as_ptr().add(data + start), length.min(self.size - start))
        }
    }

    /// Offers each waiting record to `take`, until that declines one, which then stays in the ring.
    pub(super) fn read(&mut self, mut take: impl FnMut(&[u8]) -> bool) {
        let head = self.head().load(Ordering::Acquire);
        let mut tail = self.tail().load(Ordering::Relaxed);
        let mut joined = std::mem::take(&mut self.joined);
        while head.wrapping_sub(tail) >= HEADER_BYTES as u64 {
            // Records are aligned to 8 bytes, so a header never wraps.
            let header = RecordHeader::split(self.unread(tail, HEADER_BYTES), ByteOrder::NATIVE);
            let Ok((RecordHeader { size, .. }, _)) = header else { break };
            let size = size.min(head.wrapping_sub(tail) as usize);
            let mut record = self.unread(tail, size);
            if record.len() < size {
                joined.clear();
                joined.extend_from_slice(record);
                joined.extend_from_slice(self.unread(0, size - record.len()));
                record = &joined;
            }
            if !take(record) {
                break;
            }
            tail = tail.wrapping_add(size as u64);
        }
        self.tail().store(tail, Ordering::Release);
        self.joined = joined;
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
