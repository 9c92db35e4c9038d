//! Machine code as text.
//!
//! This crate is internal to stallscope and has no stable API. The recorder uses it to learn what to look up
//! for a function, and reports to show that function without its file.
#![forbid(unsafe_code)]

use iced_x86::{DecoderOptions, Formatter, GasFormatter, OpKind};
use stallscope_types::{Arch, ElfAddress};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

/// One instruction, or bytes that are none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Where it starts.
    pub address: ElfAddress,
    /// It in the GNU assembler's syntax.
    pub text: String,
    /// The address that it jumps to, calls or loads from, if that is part of it.
    pub target: Option<ElfAddress>,
}

/// The instructions of `code`, which starts at `start`. There are none for an unknown instruction set.
pub fn disassemble(arch: Arch, start: ElfAddress, code: &[u8]) -> Vec<Instruction> {
    match arch {
        Arch::X86_64 => x86_64(start, code),
        Arch::Aarch64 => code
            .chunks_exact(4)
            .zip(0..)
            .map(|(word, index)| aarch64(start.0.wrapping_add(4 * index), word))
            .collect(),
        Arch::Other => Vec::new(),
    }
}

fn x86_64(start: ElfAddress, code: &[u8]) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(7);
    let convert = |raw: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&raw, &mut text);
        let branch = (raw.op0_kind() == OpKind::NearBranch64).then(|| raw.near_branch_target());
        let target = branch.or(raw.is_ip_rel_memory_operand().then(|| raw.ip_rel_memory_address()));
        Instruction { address: ElfAddress(raw.ip()), text, target: target.map(ElfAddress) }
    };
    iced_x86::Decoder::with_ip(64, code, start.0, DecoderOptions::NONE).into_iter().map(convert).collect()
}

fn aarch64(address: u64, word: &[u8]) -> Instruction {
    let Ok(raw) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        let value = word.iter().rfold(0u32, |value, byte| value << 8 | u32::from(*byte));
        return Instruction {
            address: ElfAddress(address),
            text: format!(".inst {value:#010x}"),
            target: None,
        };
    };
    let from = if raw.opcode == Opcode::ADRP { address & !0xfff } else { address };
    let target = raw.operands.iter().find_map(|operand| {
        if let Operand::PCOffset(offset) = operand { Some(from.wrapping_add_signed(*offset)) } else { None }
    });
    let text = raw.to_string();
    // The decoder writes a relative operand, always the last, as `$+0x10`.
    let absolute = text.split_once('$').zip(target).map(|((start, _), target)| format!("{start}{target:#x}"));
    Instruction {
        address: ElfAddress(address),
        text: absolute.unwrap_or(text),
        target: target.map(ElfAddress),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(arch: Arch, code: &[u8]) -> Vec<(u64, String, Option<u64>)> {
        disassemble(arch, ElfAddress(0x1000), code)
            .into_iter()
            .map(|it| (it.address.0, it.text, it.target.map(|target| target.0)))
            .collect()
    }

    #[test]
    fn both_instruction_sets_give_text_and_targets() {
        assert_eq!(
            listing(Arch::X86_64, &[0x48, 0x01, 0xf8, 0x75, 0xfb, 0x0f]),
            [
                (0x1000, "add    %rdi,%rax".into(), None),
                (0x1003, "jne    0x1000".into(), Some(0x1000)),
                (0x1005, "(bad)".into(), None)
            ]
        );
        assert_eq!(
            listing(Arch::Aarch64, &[0x8b01_0000u32, 0x97ff_ffff].map(u32::to_le_bytes).concat()),
            [(0x1000, "add x0, x0, x1".into(), None), (0x1004, "bl 0x1000".into(), Some(0x1000))]
        );
    }
}
