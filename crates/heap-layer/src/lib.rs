//! The library that is preloaded to sample a program's allocations.
//!
//! ```text
//! program -> hooks -> next                    the allocator, whose answer goes back unchanged
//!                  -> sampling -> stack       a sample for the recorder, once in so many bytes
//!                              -> followed    the sampled blocks, whose frees it reports too
//! ```
//!
//! It runs inside `malloc`, in any state of the process. So it never allocates, takes no lock, waits for nothing and
//! leaves `errno` alone. It needs nothing but the C library, and works with musl's too.
#![cfg_attr(panic = "abort", no_std)]
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#![allow(unsafe_code)]

mod exports;
mod followed;
mod hooks;
mod next;
mod sampling;
mod session;
mod stack;
mod sys;
mod thread;

/// The constructors of other libraries may come before this one, so the first allocation starts the layer too.
extern "C" fn at_start() {
    sys::keeping_errno(|| session::start(hooks::resolve));
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = at_start;

#[cfg(panic = "abort")]
#[panic_handler]
fn abort(_: &core::panic::PanicInfo<'_>) -> ! {
    sys::abort()
}
