//! The bytes of a program file, safe from whatever happens to the file later.
//!
//! Deleting or renaming a file does not affect one that is open. Overwriting it in place does: a
//! mapping then shows the new bytes, or faults beyond the new end. So small files are copied, a
//! fault reads as zeros, and callers ask [`Contents::changed`] before they trust what they read.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::{Mmap, UncheckedAdvice};

const LARGEST_COPY: u64 = 256 << 10;
const COPY_BUDGET: usize = 16 << 20;

static COPIED: AtomicUsize = AtomicUsize::new(0);
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

pub(crate) enum Contents {
    /// It has no stamp if it is not from a file.
    Copied(Vec<u8>, Option<Stamp>),
    Mapped {
        map: Mmap,
        file: File,
        stamp: Stamp,
    },
}

/// A file's inode, size and times, which identify one version of that file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    device_and_inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
    /// Renaming or deleting the file changes this too. Unlike `modified`, no program can set it back.
    status_changed: (i64, i64),
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|status| Self {
            device_and_inode: (status.dev(), status.ino()),
            size: status.size(),
            modified: (status.mtime(), status.mtime_nsec()),
            status_changed: (status.ctime(), status.ctime_nsec()),
        })
    }
}

impl Contents {
    pub(crate) fn of(file: File) -> io::Result<Self> {
        let stamp = Stamp::of(&file)?;
        if stamp.size <= LARGEST_COPY && COPIED.load(Relaxed) < COPY_BUDGET {
            let mut bytes = vec![0; stamp.size as usize];
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(Self::copied(bytes, Some(stamp)));
        }
        Ok(Self::Mapped { map: map(&file)?, file, stamp })
    }

    fn copied(bytes: Vec<u8>, stamp: Option<Stamp>) -> Self {
        COPIED.fetch_add(bytes.len(), Relaxed);
        Self::Copied(bytes, stamp)
    }

    /// The stamp that the file had when it was opened.
    pub(crate) fn stamp(&self) -> Option<Stamp> {
        match self {
            Self::Copied(_, stamp) => *stamp,
            Self::Mapped { stamp, .. } => Some(*stamp),
        }
    }

    pub(crate) fn changed(&self) -> bool {
        match self {
            Self::Copied(..) => false,
            Self::Mapped { file, stamp, .. } => {
                Stamp::of(file).is_ok_and(|now| (now.size, now.modified) != (stamp.size, stamp.modified))
            }
        }
    }

    /// Unmaps the pages that have been read. They stay in the page cache, and fault back in when they are next read.
    pub(crate) fn release_pages(&self) {
        if let Self::Mapped { map, .. } = self {
            // SAFETY: the mapping is shared and read-only, so its bytes are the file's before and after.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

pub(crate) fn map(file: &File) -> io::Result<Mmap> {
    static GUARD: Once = Once::new();
    GUARD.call_once(read_zeros_on_bus_error);
    // SAFETY: another process may change the file under the mapping. Every reader checks its bounds
    // against the mapping's fixed length, the guard above absorbs a truncation, and results from a
    // changed file are thrown away. A page that the disk cannot deliver also reads as zeros, like damage.
    unsafe { Mmap::map(file) }
}

impl From<Vec<u8>> for Contents {
    fn from(bytes: Vec<u8>) -> Self {
        Self::copied(bytes, None)
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        if let Self::Copied(bytes, _) = self {
            COPIED.fetch_sub(bytes.len(), Relaxed);
        }
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes, _) => bytes,
            Self::Mapped { map, .. } => map,
        }
    }
}

fn read_zeros_on_bus_error() {
    extern "C" fn handler(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let size = PAGE_SIZE.load(Relaxed);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the kernel passes a valid `info`. BUS_ADRERR means a page of a mapped file that no
        // longer exists, so replacing that page destroys nothing. All three calls are plain system calls.
        unsafe {
            let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
            if (*info).si_code != libc::BUS_ADRERR
                || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != page
            {
                libc::signal(libc::SIGBUS, libc::SIG_DFL);
                libc::raise(libc::SIGBUS);
            }
        }
    }
    PAGE_SIZE.store(rustix::param::page_size(), Relaxed);
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that SA_SIGINFO calls for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_truncated_under_its_mapping_reads_as_zeros_and_says_so() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&vec![7; 1 << 20]).unwrap();
        let contents = Contents::of(file.try_clone().unwrap()).unwrap();
        assert_eq!((contents[900_000], contents.changed()), (7, false));
        file.set_len(0).unwrap();
        assert_eq!((std::hint::black_box(&contents)[900_000], contents.changed()), (0, true));
    }

    #[test]
    fn released_pages_leave_our_memory_and_read_the_same() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&vec![7; 1 << 20]).unwrap();
        let contents = Contents::of(file).unwrap();
        let resident_kib = || {
            let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
            let (_, own) = maps.split_once(&format!("\n{:x}-", contents.as_ptr().addr())).unwrap();
            own.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse::<u32>().unwrap()
        };
        for _ in 0..2 {
            assert!(std::hint::black_box(&contents).iter().all(|byte| *byte == 7));
            assert_eq!(resident_kib(), 1024);
            contents.release_pages();
            assert_eq!(resident_kib(), 0);
        }
    }
}
