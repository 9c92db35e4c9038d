//! The clocks that the recorder uses too, in nanoseconds.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};

const MONOTONIC: c_int = 1;
const THREAD_CPU_TIME: c_int = 3;

unsafe extern "C" {
    safe fn clock_gettime(clock: c_int, time: &mut [c_long; 2]) -> c_int;
    safe fn gettid() -> c_int;
}

fn read(clock: c_int) -> Option<u64> {
    let mut time = [0; 2];
    (clock_gettime(clock, &mut time) == 0).then(|| time[0] as u64 * 1_000_000_000 + time[1] as u64)
}

/// The time on the clock of the samples.
pub fn now() -> u64 {
    read(MONOTONIC).unwrap_or(0)
}

/// The calling thread's time on a CPU.
pub fn cpu() -> u64 {
    read(THREAD_CPU_TIME).unwrap_or(0)
}

/// That of another thread of this process, unless it has ended.
pub fn cpu_of(tid: u64) -> Option<u64> {
    // As the kernel's MAKE_THREAD_CPUCLOCK has it. `pthread_getcpuclockid` must not be given a thread that has ended.
    read(!(tid as c_int) << 3 | 6)
}

/// The calling thread.
pub fn tid() -> u64 {
    gettid() as u64
}
