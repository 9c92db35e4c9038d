//! Decoding x86-64.

use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register as Reg, UsedMemory,
};
use stallscope_types::{Direction, ElfAddress};

use super::instruction::{Assignment, Flow, Instruction, Operand, Register, Sum, Term, Value};

pub(super) const STACK_POINTER: Register = 7;
pub(super) const FRAME_POINTER: Register = 6;
pub(super) const FIRST_ARGUMENT: Register = 5;

/// The error is the address of bytes that are no instruction.
pub(super) fn decode(code: &[u8], start: ElfAddress) -> Result<Vec<Instruction>, ElfAddress> {
    let mut factory = InstructionInfoFactory::new();
    let reduce = |raw: iced_x86::Instruction| {
        if raw.is_invalid() {
            return Err(ElfAddress(raw.ip()));
        }
        let info = factory.info(&raw);
        let mut assignments: Vec<Assignment> = assignment(&raw).into_iter().collect();
        let written = info
            .used_registers()
            .iter()
            .filter(|used| direction(used.access()).is_some_and(Direction::writes));
        for register in written.filter_map(|used| number(used.register())) {
            if assignments.iter().all(|known| known.register != register) {
                assignments.push(Assignment::unknown(register));
            }
        }
        let operands = info
            .used_memory()
            .iter()
            .filter(|_| !raw.is_stack_instruction())
            .filter_map(|used| operand(&raw, used));
        Ok(Instruction {
            address: ElfAddress(raw.ip()),
            flow: flow(&raw),
            operands: operands.collect(),
            assignments,
            stores: term(raw.op1_register())
                .filter(|source| {
                    source.is_whole() && raw.mnemonic() == Mnemonic::Mov && raw.op0_kind() == OpKind::Memory
                })
                .map(|source| source.register),
            repeats: raw.is_string_instruction() && (raw.has_rep_prefix() || raw.has_repne_prefix()),
            is_probeable: is_probeable(&raw),
        })
    };
    Decoder::with_ip(64, code, start.0, DecoderOptions::NONE).into_iter().map(reduce).collect()
}

/// Linux refuses the prefixes, and has taken some VEX and EVEX instructions for jumps. From 6.18 it turns a
/// probe on a `nop` of five bytes into a call, which overwrites the red zone below the stack pointer.
/// It skips `xchg r8, rax`, which has the opcode of `nop`.
fn is_probeable(raw: &iced_x86::Instruction) -> bool {
    raw.encoding() == EncodingKind::Legacy
        && !raw.has_lock_prefix()
        && (raw.mnemonic(), raw.len()) != (Mnemonic::Nop, 5)
        && !(raw.mnemonic() == Mnemonic::Xchg && raw.op0_register().full_register() == Reg::R8)
        && matches!(raw.segment_prefix(), Reg::None | Reg::FS | Reg::GS)
        && !raw.is_string_instruction()
        && !matches!(flow(raw), Flow::Call | Flow::Stop)
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    let target = ElfAddress(raw.near_branch_target());
    match raw.flow_control() {
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::XbeginXabortXend if raw.mnemonic() == Mnemonic::Xbegin => Flow::Branch(target),
        FlowControl::IndirectBranch => Flow::Indirect,
        FlowControl::Return => Flow::Return,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
        _ => Flow::Next,
    }
}

fn direction(access: OpAccess) -> Option<Direction> {
    match access {
        OpAccess::Read | OpAccess::CondRead => Some(Direction::Read),
        OpAccess::Write | OpAccess::CondWrite => Some(Direction::Write),
        // A compare-and-swap that fails has still taken the line.
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => Some(Direction::ReadWrite),
        _ => None,
    }
}

fn number(register: Reg) -> Option<Register> {
    // The encoding's order is rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi.
    const DWARF: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    DWARF.get(register.full_register().number()).copied().filter(|_| register.is_gpr())
}

fn term(register: Reg) -> Option<Term> {
    let is_high_byte = matches!(register, Reg::AH | Reg::BH | Reg::CH | Reg::DH);
    Some(Term {
        bits: 8 * register.size().min(8) as u8,
        ..Term::whole(number(register).filter(|_| !is_high_byte)?)
    })
}

fn sum(base: Reg, index: Reg, scale: u32, displacement: u64) -> Option<Sum> {
    let part = |register: Reg| if register == Reg::None { Some(None) } else { term(register).map(Some) };
    let terms = [part(base)?, part(index)?.map(|index| index.times(scale.into()))];
    Some(Sum { terms, constant: displacement, is_relative: false })
}

fn explicit_address(raw: &iced_x86::Instruction) -> Option<Sum> {
    match raw.memory_base() {
        _ if matches!(raw.segment_prefix(), Reg::FS | Reg::GS) => None,
        Reg::RIP => Some(Sum::relative(raw.memory_displacement64())),
        base if base.is_gpr32() || raw.memory_index().is_gpr32() => None,
        base => sum(base, raw.memory_index(), raw.memory_index_scale(), raw.memory_displacement64()),
    }
}

fn operand(raw: &iced_x86::Instruction, used: &UsedMemory) -> Option<Operand> {
    let (address, size) = match raw.is_string_instruction() {
        true => (sum(used.base(), Reg::None, 1, 0), raw.memory_size().size()),
        false => (explicit_address(raw), used.memory_size().size()),
    };
    // A mask or a bit number in a register moves the bytes that are really touched.
    let is_masked = raw.op_mask() != Reg::None
        || (matches!(used.access(), OpAccess::CondRead | OpAccess::CondWrite)
            && !raw.is_string_instruction());
    let tests_bit = matches!(raw.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && raw.op1_kind() == OpKind::Register;
    let is_explicit = raw.is_string_instruction() || raw.op_kinds().any(|kind| kind == OpKind::Memory);
    let address = address.filter(|_| is_explicit && !is_masked && !tests_bit);
    Some(Operand {
        address,
        size: u16::try_from(size).ok().filter(|size| *size > 0)?,
        direction: direction(used.access())?,
    })
}

/// The instructions with which compilers work out addresses.
fn assignment(raw: &iced_x86::Instruction) -> Option<Assignment> {
    if raw.mnemonic() == Mnemonic::Cdqe {
        let value = Value::Sum(Sum::of(Term { signed: true, ..term(Reg::EAX)? }, 0));
        return Some(Assignment { register: number(Reg::RAX)?, bits: 64, value });
    }
    let target =
        term(raw.op0_register()).filter(|target| raw.op0_kind() == OpKind::Register && target.bits >= 32)?;
    let source = (raw.op1_kind() == OpKind::Register).then(|| term(raw.op1_register())).flatten();
    let immediate = raw.try_immediate(raw.op_count() - 1).ok();
    let signed = matches!(raw.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd);
    let with = |factor: u64| match immediate {
        Some(number) => Some(Sum::of(target, number.wrapping_mul(factor))),
        None => Some(Sum { terms: [Some(target), Some(source?.times(factor))], ..Sum::default() }),
    };
    let value = match raw.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd => match raw.op1_kind() {
            OpKind::Memory => {
                Value::Load { address: explicit_address(raw)?, bytes: raw.memory_size().size() as u8, signed }
            }
            OpKind::Register => Value::Sum(Sum::of(Term { signed, ..source? }, 0)),
            _ => Value::Sum(Sum::constant(immediate?)),
        },
        Mnemonic::Lea => Value::Sum(explicit_address(raw)?),
        Mnemonic::Add if raw.op1_kind() == OpKind::Memory => Value::PlusLoad(explicit_address(raw)?),
        Mnemonic::Add => Value::Sum(with(1)?),
        Mnemonic::Sub => Value::Sum(with(u64::MAX)?),
        Mnemonic::Inc => Value::Sum(Sum::of(target, 1)),
        Mnemonic::Dec => Value::Sum(Sum::of(target, u64::MAX)),
        Mnemonic::Shl => Value::Sum(Sum::of(target.times(1 << (immediate? % u64::from(target.bits))), 0)),
        Mnemonic::Imul if raw.op_count() == 3 => Value::Sum(Sum::of(source?.times(immediate?), 0)),
        Mnemonic::Xor if source == Some(target) => Value::Sum(Sum::constant(0)),
        _ => return None,
    };
    Some(Assignment { register: target.register, bits: target.bits, value })
}
