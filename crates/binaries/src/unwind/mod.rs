//! Walking a copy of a stack from its innermost frame to its root.
//!
//! For each instruction there is a [`Rule`] that recovers the caller's registers. Rules are worked
//! out once from a file's tables and cached by the caller of [`unwind`], so that a step costs a
//! lookup and a few reads. A walk always ends with a statement: either the stack is whole, or there
//! is a reason why the next caller cannot be known.

mod aarch64;
mod cfi;
mod expression;
mod rule;
mod walk;
mod x86_64;

use stallscope_types::{Arch, ElfAddress};

pub(crate) use cfi::Tables;
pub use rule::{Registers, Rule};
pub use walk::{Code, Snapshot, unwind};

use rule::FrameRule;

/// What differs between instruction sets. Registers have their DWARF numbers.
struct Conventions {
    stack_pointer: u8,
    frame_pointer: u8,
    /// Where a call leaves its return address, if not on the stack.
    link_register: Option<u8>,
    /// The number under which we keep the instruction pointer.
    instruction_pointer: u8,
    /// For each register, its number in the kernel's `perf_regs.h`.
    perf_numbers: &'static [u8],
    /// The bits of a return address that are the address.
    address_mask: u64,
    /// Whether the saved frame pointer is always just below the caller's stack pointer.
    frame_record_on_top: bool,
    /// The instructions with which a signal handler's return asks the kernel to resume the thread.
    signal_return: &'static [u8],
    /// Where in those the system call starts.
    signal_call_at: u64,
    signal_rule: fn() -> FrameRule,
    /// The rule on entry to a function, which holds throughout a PLT stub.
    entry_rule: fn() -> FrameRule,
    /// Whether the instruction two bytes into this code runs with the stack as it was on entry.
    has_no_frame_yet: fn(&[u8]) -> bool,
    /// Whether the fifth byte of this code is filler between functions, and not the end of a call.
    is_padding: fn(&[u8]) -> bool,
    /// The rule in a Go function whose frame has grown by so many bytes.
    go_rule: fn(i32) -> FrameRule,
}

impl Conventions {
    fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(&x86_64::CONVENTIONS),
            Arch::Aarch64 => Some(&aarch64::CONVENTIONS),
            Arch::Other => None,
        }
    }

    /// Whether `address` is in the signal trampoline, or is the byte before it that stands for a
    /// return to it. Only glibc on x86-64 describes its trampoline, so it is known by its code.
    fn is_signal_return<'a>(
        &self,
        address: ElfAddress,
        code_at: impl Fn(ElfAddress) -> Option<&'a [u8]>,
    ) -> bool {
        let starts = [address.0.wrapping_add(1), address.0, address.0.wrapping_sub(self.signal_call_at)];
        starts
            .into_iter()
            .filter_map(|start| code_at(ElfAddress(start)))
            .any(|code| code.starts_with(self.signal_return))
    }
}
