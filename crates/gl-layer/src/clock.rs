//! The clocks that the recorder uses too, in nanoseconds.

use std::ffi::{c_int, c_long};

unsafe extern "C" {
    safe fn clock_gettime(clock: c_int, time: &mut [c_long; 2]) -> c_int;
    safe fn gettid() -> c_int;
}

fn read(clock: c_int) -> u64 {
    let mut time = [0; 2];
    clock_gettime(clock, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

pub(crate) fn now() -> u64 {
    read(1)
}

/// The calling thread's time on a CPU.
pub(crate) fn cpu() -> u64 {
    read(3)
}

pub(crate) fn tid() -> u64 {
    gettid() as u64
}
