//! How much of its frame generated code has on the stack at one instruction.
//!
//! A blob states only the size of its whole frame. In a prologue, in an epilogue, or with registers pushed around a call,
//! the instructions that follow show the rest: they are run forwards to the first that makes or undoes the frame.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

/// So many bytes of code are looked at.
pub(super) const LOOKAHEAD: u64 = 96;
const MOST_INSTRUCTIONS: usize = 20;
/// A frame record is the caller's frame pointer and the return address, at the top of the frame.
pub(super) const RECORD_BYTES: i64 = 16;

/// Each number counts from the stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// The frame is whole, and starts there.
    Whole(i64),
    /// Its record is there.
    Record(i64),
    /// It has no record, and the caller's stack pointer is there. The return address is where the call left it.
    Bare(i64),
    /// The frame pointer points to its record.
    FramePointer,
}

/// What one instruction does.
enum Effect {
    /// It shows the shape, counted from the stack pointer as it is by then.
    Shows(Shape),
    MovesStackPointer(i64),
    /// It goes elsewhere, with the frame taken to be whole.
    Leaves,
}

/// The shape at the start of `code`, on this machine.
pub(super) fn shape(code: &[u8], frame_bytes: u64) -> Shape {
    if cfg!(target_arch = "aarch64") { of_aarch64(code, frame_bytes) } else { of_x86_64(code, frame_bytes) }
}

/// Whether `code` ends with a call, on this machine.
pub(super) fn ends_in_call(code: &[u8]) -> bool {
    match code.last_chunk().map(|last| u32::from_le_bytes(*last)) {
        // bl and blr
        Some(word) if cfg!(target_arch = "aarch64") => {
            word >> 26 == 0x25 || word & 0xffff_fc1f == 0xd63f_0000
        }
        _ => matches!(code, [.., 0xe8, _, _, _, _] | [.., 0xff, 0xd0..=0xd7]),
    }
}

/// The target of the first jump in `code` that is mostly taken: one without a condition, or a loop's. The code is at `address`.
pub(super) fn first_jump(code: &[u8], address: u64) -> Option<u64> {
    if cfg!(target_arch = "aarch64") {
        let words = code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
        return words.zip((address..u64::MAX).step_by(4)).find_map(|(word, at)| {
            // b; then b.cond, cbz and cbnz
            let distance = match word >> 24 {
                0x14..=0x17 => word.cast_signed() << 6 >> 4,
                0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => {
                    Some(word.cast_signed() << 8 >> 13 << 2).filter(|it| *it < 0)?
                }
                _ => return None,
            };
            Some(at.wrapping_add_signed(distance.into()))
        });
    }
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let jump = instructions.find(|it| {
        it.is_jmp_short_or_near() || it.is_jcc_short_or_near() && it.near_branch_target() < it.ip()
    });
    jump.map(|jump| jump.near_branch_target())
}

fn run(effects: impl Iterator<Item = Effect>) -> Shape {
    let (mut moved, mut highest) = (0i64, 0);
    for effect in effects.take(MOST_INSTRUCTIONS) {
        match effect {
            Effect::Shows(Shape::Record(at)) => return Shape::Record(moved + at),
            Effect::Shows(Shape::Bare(at)) => return Shape::Bare(moved + at),
            Effect::Shows(other) => return other,
            Effect::MovesStackPointer(by) => (moved, highest) = (moved + by, highest.max(moved + by)),
            Effect::Leaves => break,
        }
    }
    Shape::Whole(highest)
}

/// Growing by all of the frame but its record shows that the record has just been pushed.
fn growth(bytes: i64, frame_bytes: u64) -> Effect {
    match bytes + RECORD_BYTES == frame_bytes.cast_signed() {
        true => Effect::Shows(Shape::Record(0)),
        false => Effect::MovesStackPointer(-bytes),
    }
}

fn of_x86_64(code: &[u8], frame_bytes: u64) -> Shape {
    run(Decoder::new(64, code, DecoderOptions::NONE).into_iter().map(|it| {
        let first = it.op0_register();
        let constant = it
            .try_immediate(1)
            .ok()
            .filter(|_| first == Register::RSP)
            .map(|number| i64::from(number as i32));
        let saves_frame_pointer = it.op0_kind() == OpKind::Memory
            && (it.memory_base(), it.op1_register()) == (Register::RSP, Register::RBP)
            && it.memory_displacement64().wrapping_add(16) == frame_bytes;
        match (it.mnemonic(), constant) {
            (Mnemonic::Ret, _) => Effect::Shows(Shape::Bare(8)),
            (Mnemonic::Push, _) if first == Register::RBP => Effect::Shows(Shape::Bare(8)),
            (Mnemonic::Pop, _) if first == Register::RBP => Effect::Shows(Shape::Record(0)),
            (Mnemonic::Leave, _) => Effect::Shows(Shape::FramePointer),
            (Mnemonic::Mov, _) if saves_frame_pointer => {
                Effect::Shows(Shape::Bare(frame_bytes.cast_signed()))
            }
            (Mnemonic::Add, Some(bytes)) => Effect::MovesStackPointer(bytes),
            (Mnemonic::Sub, Some(bytes)) => growth(bytes, frame_bytes),
            _ if first == Register::RSP && it.mnemonic() != Mnemonic::Cmp => Effect::Leaves,
            _ if matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) => {
                Effect::MovesStackPointer(it.stack_pointer_increment().into())
            }
            _ => Effect::Leaves,
        }
    }))
}

fn of_aarch64(code: &[u8], frame_bytes: u64) -> Shape {
    const RECORD_REGISTERS: u32 = 29 | 30 << 10;
    run(code.as_chunks().0.iter().map(|bytes| {
        let word = u32::from_le_bytes(*bytes);
        let constant = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
        // ldp and stp at the stack pointer: 1 moves that afterwards, 2 not at all, and 3 first.
        let (is_pair, is_load, mode) =
            (word & 0xfe00_03e0 == 0xa800_03e0, word >> 22 & 1 == 1, word >> 23 & 3);
        let (offset, is_record) =
            (8 * i64::from(word.cast_signed() << 10 >> 25), word & 0x7c1f == RECORD_REGISTERS);
        match word {
            0xd65f_03c0 => Effect::Shows(Shape::Bare(0)),
            // mov sp, x29
            0x9100_03bf => Effect::Shows(Shape::FramePointer),
            _ if is_pair && is_record && is_load => {
                Effect::Shows(Shape::Record(if mode == 1 { 0 } else { offset }))
            }
            _ if is_pair && is_record => Effect::Shows(Shape::Bare(offset + RECORD_BYTES)),
            _ if is_pair && mode & 1 == 1 => Effect::MovesStackPointer(offset),
            _ if word & 0xff80_03ff == 0x9100_03ff => Effect::MovesStackPointer(constant),
            _ if word & 0xff80_03ff == 0xd100_03ff => growth(constant, frame_bytes),
            // b, bl, br and blr
            _ if word & 0x7c00_0000 == 0x1400_0000 || word & 0xffdf_fc1f == 0xd61f_0000 => Effect::Leaves,
            _ => Effect::MovesStackPointer(0),
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::Shape::{Bare, Record, Whole};
    use super::*;

    /// The shape at each of `instructions`.
    fn shapes(shape: fn(&[u8], u64) -> Shape, instructions: &str, frame_bytes: u64) -> Vec<Shape> {
        let all: Vec<Vec<u8>> = instructions.split(' ').map(|it| hex::decode(it).unwrap()).collect();
        (0..all.len()).map(|first| shape(&all[first..].concat(), frame_bytes)).collect()
    }

    #[test]
    fn each_instruction_of_a_method_for_x86_64_has_its_shape() {
        // A stack bang, push rbp, sub rsp, a call, add rsp, pop rbp, a poll, ret.
        let method = "89842400c0feff 55 4883ec20 e800000000 4883c420 5d 493ba740030000 0f8701000000 c3";
        let expected =
            [Bare(8), Bare(8), Record(0), Whole(0), Record(32), Record(0), Bare(8), Bare(8), Bare(8)];
        assert_eq!(shapes(of_x86_64, method, 48), expected);
        // sub rsp, then rbp is stored.
        assert_eq!(shapes(of_x86_64, "4881ec18000000 48896c2410", 32), [Bare(8), Bare(32)]);
        // Two registers that were pushed around a call are popped.
        assert_eq!(shapes(of_x86_64, "58 59 eb00", 48), [Whole(16), Whole(8), Whole(0)]);
    }

    #[test]
    fn each_instruction_of_a_method_for_aarch64_has_its_shape() {
        // sub sp, stp x29 x30, bl, ldp x29 x30, add sp, ret.
        let method = "ffc300d1 fd7b02a9 00000094 fd7b42a9 ffc30091 c0035fd6";
        assert_eq!(
            shapes(of_aarch64, method, 48),
            [Bare(0), Bare(48), Whole(0), Record(32), Bare(48), Bare(0)]
        );
        // A large frame pushes its record first.
        let large = "fd7bbfa9 ff0310d1 00000094 ff031091 fd7bc1a8";
        assert_eq!(shapes(of_aarch64, large, 1040), [Bare(0), Record(0), Whole(0), Record(1024), Record(0)]);
    }
}
