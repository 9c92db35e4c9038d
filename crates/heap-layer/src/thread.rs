//! What the layer keeps for each thread.
//!
//! Rust's own thread-local variables are found through `__tls_get_addr`, which is slow and may allocate. These lie at a
//! fixed distance from the thread pointer.

use core::arch::{asm, global_asm};
use core::cell::Cell;

/// The way to the next sample of one kind of memory.
#[repr(C)]
pub(crate) struct Countdown {
    /// The first call for this many bytes or more gets a closer look.
    pub(crate) left: Cell<usize>,
    /// How many have had one.
    pub(crate) looks: Cell<usize>,
    /// What `left` would be, where every call gets a look.
    pub(crate) put_aside: Cell<usize>,
    /// The mean that it was drawn with.
    pub(crate) interval: Cell<u64>,
}

/// All of it is zero when a thread starts.
#[repr(C)]
pub(crate) struct Thread {
    pub(crate) blocks: Countdown,
    pub(crate) mappings: Countdown,
    pub(crate) random: Cell<u64>,
    /// The part of its own stack that is known to be readable.
    pub(crate) stack: Cell<(usize, usize)>,
}

global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    ".p2align 4",
    ".globl stallscope_thread",
    ".hidden stallscope_thread",
    ".type stallscope_thread,%object",
    "stallscope_thread: .zero {bytes}",
    ".popsection",
    bytes = const size_of::<Thread>(),
);

/// The thread pointer. The C libraries put a thread's stack right below it, unless that is the main thread.
#[inline(always)]
pub(crate) fn pointer() -> usize {
    let pointer;
    // SAFETY: this only reads.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

#[inline(always)]
pub(crate) fn current() -> &'static Thread {
    let offset: usize;
    // SAFETY: the loader has put the variable's offset there. Zeros are a valid `Thread`, whose cells keep it on its thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {}, [rip + stallscope_thread@GOTTPOFF]",
            out(reg) offset,
            options(nostack, pure, nomem, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {0}, :gottprel:stallscope_thread",
            "ldr {0}, [{0}, :gottprel_lo12:stallscope_thread]",
            out(reg) offset,
            options(nostack, pure, nomem, preserves_flags),
        );
        &*core::ptr::with_exposed_provenance(pointer().wrapping_add(offset))
    }
}
