//! A file mapped as atomic words.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_long, c_void};
use core::sync::atomic::AtomicU64;

const SEEK_END: c_int = 2;
const READ_AND_WRITE: c_int = 3;
const SHARED: c_int = 1;

unsafe extern "C" {
    fn mmap(
        at: *mut c_void,
        bytes: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: c_long,
    ) -> *mut c_void;
    safe fn lseek(file: c_int, offset: c_long, whence: c_int) -> c_long;
    fn munmap(at: *mut c_void, bytes: usize) -> c_int;
}

/// A whole file, shared with whoever else maps it.
pub struct Mapping {
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: it is only reached through atomics.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the file behind `descriptor`, if it has so many `bytes`. It must not shrink.
    pub fn new(descriptor: c_int, bytes: usize) -> Option<Self> {
        if lseek(descriptor, 0, SEEK_END) != bytes as c_long {
            return None;
        }
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(core::ptr::null_mut(), bytes, READ_AND_WRITE, SHARED, descriptor, 0) };
        (start.addr() != usize::MAX).then(|| Self { start, bytes })
    }

    /// Its contents.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page and lasts as long as `self`, and any bits are a word.
        unsafe { core::slice::from_raw_parts(self.start.cast(), self.bytes / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is our mapping, and nothing borrows it any more.
        unsafe { munmap(self.start, self.bytes) };
    }
}
