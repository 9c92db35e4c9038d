//! `malloc` and its relatives, and `new` and `delete`.
//!
//! One of these may call another, as libstdc++'s `new` calls `malloc`. The inner hook then counts the block, and the outer
//! one sees by the countdown that it has.
#![allow(non_snake_case)]

use core::ffi::c_int;
use core::ptr::null_mut;

use stallscope_heap_channel::Kind;

use crate::sampling::{self, Allocation};
use crate::sys::{self, Pointer};
use crate::{followed, thread};

interposed! {
    malloc calloc realloc free reallocarray posix_memalign aligned_alloc memalign valloc pvalloc dallocx sdallocx
    _Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t _Znam _ZnamRKSt9nothrow_t
    _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t _ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t
    _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPv _ZdaPvm
    _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t
}

#[cold]
#[inline(never)]
fn look_at(block: Pointer, size: usize) {
    let allocation = Allocation { kind: Kind::Allocated, address: block.addr(), size, allocator: 0 };
    sys::keeping_errno(|| {
        super::start();
        sampling::look_at(&thread::current().blocks, &allocation);
    });
}

/// The block of `size` bytes that `allocate` gives.
#[inline(always)]
fn counted(size: usize, allocate: impl FnOnce() -> Pointer) -> Pointer {
    let countdown = &thread::current().blocks;
    let (before, block) = (countdown.state(), allocate());
    if !block.is_null() && countdown.state() == before && !countdown.pass_over(size) {
        look_at(block, size);
    }
    block
}

fn report_free(time: u64, block: Pointer) {
    sys::keeping_errno(|| sampling::report(Kind::Freed, time, block.addr(), |message| message));
}

/// The block that `resize` gives in place of `old`. Once that has been freed, another thread may get its address.
#[inline(always)]
fn resized(old: Pointer, size: usize, resize: impl FnOnce() -> Pointer) -> Pointer {
    let freed_at = followed::remove(old.addr()).then(sys::now);
    let block = counted(size, resize);
    match freed_at {
        Some(_) if block.is_null() && size > 0 => _ = followed::add(old.addr()),
        Some(time) => report_free(time, old),
        None => {}
    }
    block
}

/// No allocator's `malloc` calls a hook, so most calls can be counted beforehand, and end in a jump.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(size: usize) -> Pointer {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(size: usize) -> Pointer {
        counted(size, || forward!(malloc(size: usize) -> Pointer, null_mut()))
    }
    match function!(next::malloc.known(), usize => Pointer) {
        // SAFETY: any size may be asked for.
        Some(next) if thread::current().blocks.pass_over(size) => unsafe { next(size) },
        _ => slowly(size),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: Pointer, size: usize) -> Pointer {
    resized(old, size, || forward!(realloc(old: Pointer, size: usize) -> Pointer, null_mut()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(old: Pointer, count: usize, size: usize) -> Pointer {
    let resize = || forward!(reallocarray(old: Pointer, count: usize, size: usize) -> Pointer, null_mut());
    resized(old, count.saturating_mul(size), resize)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int {
    let mut status = 0;
    counted(size, || {
        status = forward!(posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int, sys::ENOMEM);
        // SAFETY: a call that succeeded has written there.
        if status == 0 { unsafe { *block } } else { null_mut() }
    });
    status
}

/// Each takes words, and gives a block of the size that follows it.
macro_rules! allocating {
    ($($name:ident($($argument:ident),*) => $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: usize),*) -> Pointer {
            counted($size, || forward!($name($($argument: usize),*) -> Pointer, null_mut()))
        }
    )*};
}

allocating! {
    calloc(count, size) => count.saturating_mul(size);
    aligned_alloc(alignment, size) => size;
    memalign(alignment, size) => size;
    valloc(size) => size;
    pvalloc(size) => size;
    _Znwm(size) => size;
    _ZnwmRKSt9nothrow_t(size, tag) => size;
    _ZnwmSt11align_val_t(size, alignment) => size;
    _ZnwmSt11align_val_tRKSt9nothrow_t(size, alignment, tag) => size;
    _Znam(size) => size;
    _ZnamRKSt9nothrow_t(size, tag) => size;
    _ZnamSt11align_val_t(size, alignment) => size;
    _ZnamSt11align_val_tRKSt9nothrow_t(size, alignment, tag) => size;
}

macro_rules! word {
    ($argument:ident) => {
        usize
    };
}

/// Each takes a block, and then these words.
macro_rules! freeing {
    ($($name:ident($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(block: Pointer, $($argument: usize),*) {
            #[cold]
            #[inline(never)]
            extern "C" fn slowly(block: Pointer, $($argument: usize),*) {
                if followed::remove(block.addr()) {
                    report_free(sys::now(), block);
                }
                forward!($name(block: Pointer $(, $argument: usize)*) -> (), ());
            }
            match function!(next::$name.known(), Pointer $(, word!($argument))* => ()) {
                // SAFETY: the arguments are the program's own.
                Some(next) if !followed::may_have(block.addr()) => unsafe { next(block, $($argument),*) },
                _ => slowly(block, $($argument),*),
            }
        }
    )*};
}

freeing! {
    free();
    dallocx(flags);
    sdallocx(size, flags);
    _ZdlPv();
    _ZdlPvm(size);
    _ZdlPvRKSt9nothrow_t(tag);
    _ZdlPvSt11align_val_t(alignment);
    _ZdlPvmSt11align_val_t(size, alignment);
    _ZdlPvSt11align_val_tRKSt9nothrow_t(alignment, tag);
    _ZdaPv();
    _ZdaPvm(size);
    _ZdaPvRKSt9nothrow_t(tag);
    _ZdaPvSt11align_val_t(alignment);
    _ZdaPvmSt11align_val_t(size, alignment);
    _ZdaPvSt11align_val_tRKSt9nothrow_t(alignment, tag);
}
