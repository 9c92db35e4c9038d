//! The System V ABI for x86-64, and the kernel's signal frame.

use super::Conventions;
use super::rule::{FrameAddress, FrameRule, Recovery};

const RAX: u8 = 0;
const RSI: u8 = 4;
const RBP: u8 = 6;
const RSP: u8 = 7;
const RIP: u8 = 16;

pub(super) const CONVENTIONS: Conventions = Conventions {
    stack_pointer: RSP,
    frame_pointer: RBP,
    link_register: None,
    instruction_pointer: RIP,
    // rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip
    perf_numbers: &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8],
    address_mask: u64::MAX,
    frame_record_on_top: true,
    // mov $15,%rax; syscall
    signal_return: &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    signal_call_at: 7,
    signal_rule,
    entry_rule: || go_rule(0),
    // `endbr64` at a function's start, or glibc's `syscall` in `clone`.
    has_no_frame_yet: |code| {
        matches!(code, [0xf3, 0x0f, 0x1e, 0xfa, ..] | [0x0f, 0x05, 0x48, 0x85, 0xc0, ..])
    },
    is_padding: |code| matches!(code, [first, _, _, _, 0x00 | 0x90 | 0xcc, ..] if *first != 0xe8),
    go_rule,
    go_injected_rule: |size| FrameRule { is_signal: true, is_go: true, ..go_rule(size) },
    system_call: &[0x0f, 0x05],
    // mov $56,%eax or mov $435,%eax; musl has mov $56,%al
    clone_numbers: &[&[0xb8, 56, 0, 0, 0], &[0xb8, 0xb3, 1, 0, 0], &[0x31, 0xc0, 0xb0, 56]],
    clone_registers: [RAX, RSI],
    clone_return_bytes: 14,
};

/// The stack pointer is at a `ucontext`, whose registers start at byte 40.
fn signal_rule() -> FrameRule {
    const SAVED: [u8; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, RBP, 3, 1, 0, 2, RSP, RIP];
    FrameRule {
        frame: FrameAddress::Register(RSP, 0),
        saved: SAVED
            .into_iter()
            .zip(0..)
            .map(|(register, slot)| (register, Recovery::At(40 + 8 * slot)))
            .collect(),
        return_address: RIP,
        is_signal: true,
        is_go: false,
    }
}

fn go_rule(size: i32) -> FrameRule {
    let frame_pointer = (size > 0).then_some((RBP, Recovery::At(-16)));
    FrameRule {
        frame: FrameAddress::Register(RSP, i64::from(size) + 8),
        saved: frame_pointer.into_iter().chain([(RIP, Recovery::At(-8))]).collect(),
        return_address: RIP,
        is_signal: false,
        is_go: false,
    }
}
