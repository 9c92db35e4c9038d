//! Walking a copy of a stack from its innermost frame to its root.
//!
//! For each instruction there is a [`Rule`] that recovers the caller's registers. Rules are worked
//! out once from a file's tables and cached by the caller of [`unwind`], so that a step costs a
//! lookup and a few reads. A walk never stops silently: either the stack is complete, or there
//! is a reason why the next caller cannot be known.

mod aarch64;
mod calls;
mod cfi;
mod chain;
mod code;
mod copy;
mod expression;
mod frame;
mod generated;
mod go;
mod managed;
mod rule;
#[cfg(test)]
mod tests;
mod trail;
mod walk;
mod x86_64;

use stallscope_types::{Arch, ElfAddress};

pub use calls::CallPath;
pub(crate) use calls::call_path;
pub(crate) use cfi::Tables;
pub use chain::follow_chain;
pub use code::Code;
pub use copy::StackCopy;
pub use generated::{Trampoline, generated_rule};
pub use managed::{CallerFrame, CurrentFrame, ManagedStep};
pub use rule::{Registers, Rule};
pub use trail::{StackTop, Trail};
pub use walk::{Snapshot, Walk, unwind};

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
    /// Whether the first instruction of this code runs with the stack as it was on entry.
    has_no_frame_yet: fn(&[u8]) -> bool,
    /// Whether the fifth byte of this code is filler between functions, and not the end of a call.
    is_padding: fn(&[u8]) -> bool,
    /// The rule in a Go function whose frame has grown by the given number of bytes.
    go_rule: fn(i32) -> FrameRule,
    /// The same in one that Go's signal handler has made the thread enter.
    go_injected_rule: fn(i32) -> FrameRule,
    system_call: &'static [u8],
    /// The instructions that choose `clone` or `clone3` as the next system call.
    clone_numbers: &'static [&'static [u8]],
    /// The registers of its result, and of its second argument, which only a `clone` without a stack leaves zero.
    clone_registers: [u8; 2],
    /// Within this many bytes from the start of the system call, the parent has returned.
    clone_return_bytes: usize,
}

impl Conventions {
    fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(&x86_64::CONVENTIONS),
            Arch::Aarch64 => Some(&aarch64::CONVENTIONS),
            Arch::Other => None,
        }
    }

    /// Whether `address` is among the few instructions after a `clone` that tell the child from the parent.
    fn follows_clone<'a>(
        &self,
        address: ElfAddress,
        code_at: impl Fn(ElfAddress) -> Option<&'a [u8]>,
    ) -> bool {
        const LONGEST_SETUP: usize = 48;
        let length = LONGEST_SETUP + self.clone_return_bytes;
        let before = || code_at(ElfAddress(address.0.checked_sub(length as u64)?))?.get(..length);
        before().is_some_and(|code| {
            let mut calls = memchr::memmem::find_iter(code, self.system_call);
            let last = calls.next().map(|first| (0, first));
            let last = calls.fold(last, |last, call| Some((last?.1, call)));
            last.is_some_and(|(earlier, call)| {
                let chooses_clone =
                    |number: &&[u8]| memchr::memmem::find(&code[earlier..call], number).is_some();
                call > LONGEST_SETUP && self.clone_numbers.iter().any(chooses_clone)
            })
        })
    }

    /// Whether `address` is in the signal trampoline, or is the pc - 1 by which a
    /// return to it is looked up. Only glibc on x86-64 describes its trampoline, so it is known by its code.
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
