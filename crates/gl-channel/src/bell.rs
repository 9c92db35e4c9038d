//! A word of shared memory on which one process sleeps until another rings it.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::AcqRel;
use std::time::Duration;

const FUTEX: c_long = if cfg!(target_arch = "x86_64") { 202 } else { 98 };
const WAIT: c_long = 0;
const WAKE: c_long = 1;
/// The kernel looks at only one half of the word.
const RUNG: u64 = u64::MAX;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// Only the first ring after a wait costs a system call.
pub(crate) fn ring(bell: &AtomicU64) {
    if bell.swap(RUNG, AcqRel) != RUNG {
        // SAFETY: the address is that of a live word, which the kernel does not write.
        unsafe { syscall(FUTEX, bell.as_ptr(), WAKE, c_long::from(1)) };
    }
}

/// Returns whether it has rung since the last wait. A signal can end this early.
pub(crate) fn wait(bell: &AtomicU64, timeout: Duration) -> bool {
    let timeout: [c_long; 2] = [timeout.as_secs() as c_long, timeout.subsec_nanos().into()];
    // SAFETY: the kernel only reads the word and the timeout, which outlive the call.
    unsafe { syscall(FUTEX, bell.as_ptr(), WAIT, c_long::from(0), timeout.as_ptr()) };
    bell.swap(0, AcqRel) != 0
}
