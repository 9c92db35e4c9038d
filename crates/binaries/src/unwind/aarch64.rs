//! The procedure call standard for AArch64, and the kernel's signal frame.

use super::Conventions;
use super::rule::{FrameAddress, FrameRule, Recovery};

const FP: u8 = 29;
const LR: u8 = 30;
const SP: u8 = 31;
const PC: u8 = 32;

pub(super) const CONVENTIONS: Conventions = Conventions {
    stack_pointer: SP,
    frame_pointer: FP,
    link_register: Some(LR),
    instruction_pointer: PC,
    perf_numbers: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27,
        28, FP, LR, SP, PC,
    ],
    // Pointer authentication signs a return address in the bits above these.
    address_mask: (1 << 48) - 1,
    frame_record_on_top: false,
    // mov x8, #139; svc #0
    signal_return: &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4],
    signal_call_at: 4,
    signal_rule,
    entry_rule: || go_rule(0),
    // `bti c` or `paciasp` at a function's start.
    has_no_frame_yet: |code| matches!(code, [0x5f, 0x24, 0x03, 0xd5, ..] | [0x3f, 0x23, 0x03, 0xd5, ..]),
    is_padding: |code| matches!(code, [_, 0x1f, 0x20, 0x03, 0xd5, ..]),
    go_rule,
    go_injected_rule,
    system_call: &[0x01, 0x00, 0x00, 0xd4],
    // mov x8, #220 or mov x8, #435
    clone_numbers: &[&[0x88, 0x1b, 0x80, 0xd2], &[0x68, 0x36, 0x80, 0xd2]],
    clone_registers: [0, 1],
    clone_return_bytes: 20,
};

/// The stack pointer is at a `siginfo` of 128 bytes and a `ucontext`. That has a `sigcontext` at
/// byte 176, with the fault address and then x0 to x30, sp and pc.
fn signal_rule() -> FrameRule {
    FrameRule {
        frame: FrameAddress::Register(SP, 0),
        saved: (0..=PC)
            .map(|register| (register, Recovery::At(128 + 176 + 8 + 8 * i64::from(register))))
            .collect(),
        return_address: PC,
        is_signal: true,
        is_go: false,
    }
}

/// Go keeps the return address at the bottom of a frame, and the frame pointer just below that.
fn go_rule(size: i32) -> FrameRule {
    let bottom = -i64::from(size);
    let saved = [(LR, Recovery::At(bottom)), (FP, Recovery::At(bottom - 8))];
    FrameRule {
        frame: FrameAddress::Register(SP, size.into()),
        saved: saved.into_iter().filter(|_| size > 0).collect(),
        return_address: LR,
        is_signal: false,
        is_go: false,
    }
}

/// The signal's handler has pushed the link register and the frame pointer, and put the interrupted address in the first.
fn go_injected_rule(size: i32) -> FrameRule {
    let bottom = -i64::from(size) - 16;
    FrameRule {
        frame: FrameAddress::Register(SP, -bottom),
        saved: [(PC, Recovery::At(bottom)), (FP, Recovery::At(bottom - 8)), (LR, Recovery::At(-16))].into(),
        return_address: PC,
        is_signal: true,
        is_go: true,
    }
}
