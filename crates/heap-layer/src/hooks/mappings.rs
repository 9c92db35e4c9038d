//! Anonymous mappings. Any part of one can be unmapped, so every such call is reported.
//!
//! An allocator calls these with its locks held, and so they must not start the layer.

use core::ffi::c_int;

use stallscope_heap_channel::{Kind, Message};

use super::blocks;
use crate::sampling::{self, Allocation};
use crate::sys::{self, Pointer};
use crate::thread;

const MAP_FAILED: Pointer = core::ptr::without_provenance_mut(usize::MAX);
const MAP_FIXED: c_int = 0x10;
const MAP_ANONYMOUS: c_int = 0x20;
const PROT_WRITE: c_int = 2;

interposed! { mmap mmap64 munmap mremap }

fn in_pages(size: usize) -> usize {
    size.checked_next_multiple_of(sys::page_bytes()).unwrap_or(size)
}

fn report_unmapping(time: u64, start: Pointer, size: usize) {
    let size = in_pages(size) as u64;
    sys::keeping_errno(|| sampling::report(Kind::Unmapped, time, start.addr(), |it| Message { size, ..it }));
}

/// The mapping that `map` makes. One that cannot be written to only reserves addresses.
#[inline(always)]
fn counted(size: usize, protection: c_int, flags: c_int, map: impl FnOnce() -> Pointer) -> Pointer {
    let (replaced_at, start) = ((flags & MAP_FIXED != 0).then(sys::now), map());
    if start == MAP_FAILED {
        return start;
    }
    replaced_at.into_iter().for_each(|time| report_unmapping(time, start, size));
    let (countdown, size) = (&thread::current().mappings, in_pages(size));
    if flags & MAP_ANONYMOUS != 0 && protection & PROT_WRITE != 0 && !countdown.pass_over(size) {
        let allocator = blocks::next::malloc.known().addr();
        let allocation = Allocation { kind: Kind::Mapped, address: start.addr(), size, allocator };
        sys::keeping_errno(|| sampling::look_at(countdown, &allocation));
    }
    start
}

macro_rules! mapping {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(at: Pointer, size: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> Pointer {
            counted(size, protection, flags, || forward!(
                $name(at: Pointer, size: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> Pointer,
                MAP_FAILED
            ))
        }
    )*};
}

mapping! { mmap mmap64 }

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Pointer, size: usize) -> c_int {
    let (time, status) = (sys::now(), forward!(munmap(start: Pointer, size: usize) -> c_int, -1));
    if status == 0 {
        report_unmapping(time, start, size);
    }
    status
}

/// Its last argument is variadic, and both architectures pass that as any other.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Pointer,
    old_size: usize,
    size: usize,
    flags: c_int,
    at: Pointer,
) -> Pointer {
    let time = sys::now();
    let start = forward!(mremap(old: Pointer, old_size: usize, size: usize, flags: c_int, at: Pointer) -> Pointer, MAP_FAILED);
    if start != MAP_FAILED {
        let (size, other_address, other_size) =
            (in_pages(size) as u64, old.addr() as u64, in_pages(old_size) as u64);
        let complete = |message| Message { size, other_address, other_size, ..message };
        sys::keeping_errno(|| sampling::report(Kind::Remapped, time, start.addr(), complete));
    }
    start
}
