//! A word of shared memory on which one process sleeps until another wakes it.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::AcqRel;
use std::time::Duration;

const FUTEX: c_long = if cfg!(target_arch = "x86_64") { 202 } else { 98 };
const WAIT: c_long = 0;
const WAKE: c_long = 1;
/// The kernel looks at only one half of the word.
const SIGNALLED: u64 = u64::MAX;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// Only the first wake-up after a wait costs a system call.
pub(crate) fn wake(word: &AtomicU64) {
    if word.swap(SIGNALLED, AcqRel) != SIGNALLED {
        // SAFETY: the address is that of a live word, which the kernel does not write.
        unsafe { syscall(FUTEX, word.as_ptr(), WAKE, c_long::from(1)) };
    }
}

/// Returns whether it has been woken since the last wait. A signal can end this early.
pub(crate) fn wait(word: &AtomicU64, timeout: Duration) -> bool {
    let timeout: [c_long; 2] = [timeout.as_secs() as c_long, timeout.subsec_nanos().into()];
    // SAFETY: the kernel only reads the word and the timeout, which outlive the call.
    unsafe { syscall(FUTEX, word.as_ptr(), WAIT, c_long::from(0), timeout.as_ptr()) };
    word.swap(0, AcqRel) != 0
}
