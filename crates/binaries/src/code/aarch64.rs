//! Decoding AArch64.

use stallscope_types::{Direction, ElfAddress};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    self, InstDecoder, Opcode, Operand as Raw, SIMDSizeCode, ShiftStyle, SizeCode,
};

use super::instruction::{Assignment, Flow, Instruction, Operand, Register, Sum, Term, Value};

pub(super) const STACK_POINTER: Register = 31;
pub(super) const FRAME_POINTER: Register = 29;
pub(super) const FIRST_ARGUMENT: Register = 0;
const ZERO: u16 = 31;

pub(super) fn decode(code: &[u8], start: ElfAddress) -> Vec<Instruction> {
    let decoder = InstDecoder::default();
    let reduce = |(word, index): (&[u8; 4], u64)| {
        let address = ElfAddress(start.0.wrapping_add(4 * index));
        let mut instruction = Instruction {
            address,
            flow: Flow::Next,
            operands: Vec::new(),
            assignments: Vec::new(),
            stores: None,
            repeats: false,
            is_probeable: false,
        };
        match decoder.decode(&mut U8Reader::new(word)) {
            Ok(raw) => describe(&raw, &mut instruction),
            // The decoder lacks SVE, which has no branches but may change any register.
            Err(_) => instruction.assignments.extend((0..=STACK_POINTER).map(Assignment::unknown)),
        }
        instruction
    };
    let mut instructions: Vec<Instruction> = code.as_chunks().0.iter().zip(0..).map(reduce).collect();
    // A trap between an exclusive load and its store makes the store fail every time.
    let mut is_exclusive = false;
    for (instruction, word) in instructions.iter_mut().zip(code.as_chunks().0) {
        let word = u32::from_le_bytes(*word);
        let is_load_or_store = word & 0x3f80_0000 == 0x0800_0000 && word >> 21 & 0x401 != 1;
        // Linux takes acquiring loads and releasing stores for exclusive ones too.
        instruction.is_probeable &= !is_exclusive && word & 0x3f00_0000 != 0x0800_0000;
        // It emulates a load of a literal by reading the user's address itself, which has crashed kernels.
        instruction.is_probeable &= word & 0x3b00_0000 != 0x1800_0000;
        is_exclusive = if is_load_or_store {
            word & 1 << 22 != 0
        } else {
            is_exclusive && instruction.flow.falls_through()
        };
    }
    instructions
}

fn describe(raw: &a64::Instruction, out: &mut Instruction) {
    let name = raw.opcode.to_string();
    let relative = raw.operands.iter().find_map(|operand| match operand {
        Raw::PCOffset(offset) => Some(ElfAddress(out.address.0.wrapping_add_signed(*offset))),
        _ => None,
    });
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    out.flow = match (raw.opcode, relative) {
        (Opcode::B, Some(target)) => Flow::Jump(target),
        (
            Opcode::Bcc(_) | Opcode::BCcc(_) | Opcode::CBZ | Opcode::CBNZ | Opcode::TBZ | Opcode::TBNZ,
            Some(target),
        ) => Flow::Branch(target),
        (Opcode::BRK | Opcode::UDF | Opcode::HLT, _) => Flow::Stop,
        _ if starts(&["bl", "svc"]) => Flow::Call,
        _ if starts(&["br"]) => Flow::Indirect,
        _ if starts(&["ret"]) => Flow::Return,
        _ => Flow::Next,
    };
    // Linux neither single-steps nor emulates a jump that checks its pointer, `bc.cond`, or a system instruction.
    out.is_probeable = !matches!(out.flow, Flow::Call | Flow::Stop)
        && !matches!(raw.opcode, Opcode::BCcc(_))
        && !starts(&[
            "reta", "bra", "hint", "nop", "bti", "pac", "aut", "msr", "mrs", "sys", "dmb", "dsb", "isb",
            "sb", "clrex", "yield", "wf", "sev",
        ]);
    if starts(&["ld", "st", "cas", "swp"]) {
        transfer(raw, &name, relative, out);
    } else if starts(&["pac", "aut", "xpac"]) {
        out.assignments.extend(
            [17, 30]
                .into_iter()
                .chain(written(raw.operands[0]).map(|(register, _)| register))
                .map(Assignment::unknown),
        );
    } else if out.flow == Flow::Next
        && !starts(&["ccm", "setf", "rmif"])
        && let Some((register, bits)) = written(raw.operands[0])
    {
        let value = arithmetic(raw, out.address).map_or(Value::Unknown, Value::Sum);
        out.assignments.push(Assignment { register, bits, value });
    }
}

fn bits(size: SizeCode) -> u8 {
    if size == SizeCode::X { 64 } else { 32 }
}

fn written(operand: Raw) -> Option<(Register, u8)> {
    match operand {
        Raw::Register(_, ZERO) => None,
        Raw::Register(size, number) | Raw::RegisterOrSP(size, number) => {
            Some((number as Register, bits(size)))
        }
        _ => None,
    }
}

/// An index register. The inner `None` is the zero register.
fn shifted(style: ShiftStyle, amount: u8, size: SizeCode, number: u16) -> Option<Option<Term>> {
    use ShiftStyle::{LSL, SXTB, SXTH, SXTW, SXTX, UXTB, UXTH, UXTW, UXTX};
    let bits = match style {
        LSL | UXTX | SXTX => bits(size),
        UXTW | SXTW => 32,
        UXTH | SXTH => 16,
        UXTB | SXTB => 8,
        _ => return None,
    };
    let (signed, factor) = (matches!(style, SXTB | SXTH | SXTW), 1u64.checked_shl(amount.into())?);
    Some((number != ZERO).then_some(Term { register: number as Register, bits, signed, factor }))
}

/// A source operand, as a term or a constant.
fn source(operand: Raw) -> Option<(Option<Term>, u64)> {
    match operand {
        Raw::Register(size, number) => Some((shifted(ShiftStyle::LSL, 0, size, number)?, 0)),
        Raw::RegisterOrSP(size, number) => {
            Some((Some(Term { bits: bits(size), ..Term::whole(number as Register) }), 0))
        }
        Raw::RegShift(style, amount, size, number) => Some((shifted(style, amount, size, number)?, 0)),
        Raw::Immediate(number) => Some((None, number.into())),
        Raw::Imm64(number) => Some((None, number)),
        Raw::ImmShift(number, shift) => Some((None, u64::from(number).checked_shl(shift.into())?)),
        _ => None,
    }
}

/// The instructions with which compilers work out addresses.
fn arithmetic(raw: &a64::Instruction, at: ElfAddress) -> Option<Sum> {
    let [target, first, second, third] = raw.operands;
    let add = |factor: u64| {
        let ((base, _), (term, constant)) = (source(first)?, source(second)?);
        Some(Sum {
            terms: [base, term.map(|term| term.times(factor))],
            constant: constant.wrapping_mul(factor),
            is_relative: false,
        })
    };
    match (raw.opcode, first) {
        (Opcode::ADD | Opcode::ADDS, _) | (Opcode::ORR, Raw::Register(_, ZERO)) => add(1),
        (Opcode::SUB | Opcode::SUBS, _) => add(u64::MAX),
        (Opcode::MOVZ, _) => Some(Sum::constant(source(first)?.1)),
        (Opcode::ADR, Raw::PCOffset(offset)) => Some(Sum::relative(at.0.wrapping_add_signed(offset))),
        (Opcode::ADRP, Raw::PCOffset(offset)) => {
            Some(Sum::relative((at.0 & !0xfff).wrapping_add_signed(offset)))
        }
        // These stand for extending the low bits of a register and shifting them left.
        (Opcode::UBFM | Opcode::SBFM, _) => {
            let (width, rotation, top) = (u64::from(written(target)?.1), source(second)?.1, source(third)?.1);
            let term = Term {
                bits: u8::try_from(top + 1).ok().filter(|bits| *bits <= 64)?,
                signed: raw.opcode == Opcode::SBFM,
                ..source(first)?.0?
            };
            let shift = width.checked_sub(rotation)? % width;
            (rotation == 0 || top < rotation).then(|| Sum::of(term.times(1 << shift), 0))
        }
        _ => None,
    }
}

fn simd_bytes(size: SIMDSizeCode) -> u16 {
    match size {
        SIMDSizeCode::B => 1,
        SIMDSizeCode::H => 2,
        SIMDSizeCode::S => 4,
        SIMDSizeCode::D => 8,
        SIMDSizeCode::Q => 16,
    }
}

fn bytes(operand: Raw, replicates: bool) -> u16 {
    match operand {
        Raw::Register(size, _) => u16::from(bits(size)) / 8,
        Raw::RegisterPair(size, _) => u16::from(bits(size)) / 4,
        Raw::SIMDRegister(size, _) => simd_bytes(size),
        Raw::SIMDRegisterGroup(size, _, element, count) => {
            simd_bytes(if replicates { element } else { size }) * u16::from(count)
        }
        Raw::SIMDRegisterGroupLane(_, element, count, _) => simd_bytes(element) * u16::from(count),
        _ => 0,
    }
}

/// Loads, stores and atomics. The mnemonic's start gives the direction, and its end a narrow size.
fn transfer(raw: &a64::Instruction, name: &str, literal: Option<ElfAddress>, out: &mut Instruction) {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let is_atomic = starts(&["cas", "swp", "ldadd", "ldclr", "ldeor", "ldset", "ldsm", "ldum"]);
    let has_status = starts(&["stx", "stlx"]);
    let data: Vec<Raw> = raw
        .operands
        .into_iter()
        .skip(has_status.into())
        .filter(|operand| bytes(*operand, false) > 0)
        .take(if is_atomic { 1 } else { 2 })
        .collect();
    let size = match name {
        "ldraa" | "ldrab" => 8,
        _ if name.ends_with("sw") => 4 * data.len() as u16,
        _ if name.ends_with('b') => 1,
        _ if name.ends_with('h') => 2,
        _ => data.iter().map(|operand| bytes(*operand, name.ends_with('r'))).sum(),
    };
    let from =
        |base: u16, offset: i32| Sum::of(Term::whole(base as Register), i64::from(offset).cast_unsigned());
    let indexed =
        |base: u16, index| Sum { terms: [Some(Term::whole(base as Register)), index], ..Sum::default() };
    let mut address = literal.map(|literal| Sum::relative(literal.0));
    for operand in raw.operands {
        let (base, at, afterwards) = match operand {
            Raw::RegPreIndex(base, offset, updates) => {
                (base, Some(from(base, offset)), updates.then(|| from(base, offset)))
            }
            Raw::RegPostIndex(base, offset) => {
                (base, Some(from(base, 0)), (offset != 0).then(|| from(base, offset)))
            }
            Raw::RegPostIndexReg(base, step) => {
                (base, Some(from(base, 0)), Some(indexed(base, Some(Term::whole(step as Register)))))
            }
            Raw::RegRegOffset(base, index, size, style, amount) => {
                (base, shifted(style, amount, size, index).map(|index| indexed(base, index)), None)
            }
            _ => continue,
        };
        address = at.filter(|_| !starts(&["ldra"]));
        out.assignments.extend(afterwards.map(|sum| Assignment {
            register: base as Register,
            bits: 64,
            value: Value::Sum(sum),
        }));
    }
    let direction = match is_atomic {
        true => Direction::ReadWrite,
        false if starts(&["ld"]) => Direction::Read,
        false => Direction::Write,
    };
    let results = match direction {
        Direction::Read => &raw.operands[..data.len()],
        Direction::ReadWrite if starts(&["cas"]) => &raw.operands[..1],
        Direction::ReadWrite => &raw.operands[1..2],
        Direction::Write => &raw.operands[..has_status.into()],
    };
    let signed = ["sb", "sh", "sw"].iter().any(|suffix| name.ends_with(suffix));
    let plain = address.filter(|_| direction == Direction::Read && data.len() == 1);
    let value = plain.map_or(Value::Unknown, |address| Value::Load { address, bytes: size as u8, signed });
    for result in results {
        match *result {
            Raw::RegisterPair(_, first) => out
                .assignments
                .extend([first, first + 1].map(|number| Assignment::unknown(number as Register))),
            result => out.assignments.extend(written(result).map(|(register, bits)| Assignment {
                register,
                bits,
                value,
            })),
        }
    }
    out.stores = written(raw.operands[0])
        .filter(|_| matches!(name, "str" | "stur") && size == 8)
        .map(|(register, _)| register);
    // The instructions for memory tags touch no data.
    if size > 0 && !starts(&["ldg", "stg", "stz", "st2g"]) {
        out.operands.push(Operand { address, size, direction });
    }
}
