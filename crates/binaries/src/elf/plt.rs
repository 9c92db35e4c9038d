//! Names for the PLT stubs through which a program calls into libraries.
//!
//! Linkers lay stubs out in many ways, so their order says nothing. But each stub jumps through a
//! GOT slot, and a relocation says which function the loader puts into that slot.

use std::ops::Range;

use object::{Endianness, elf};
use rustc_hash::FxHashMap;
use stallscope_types::{Arch, ElfAddress};

use super::Elf;
use super::raw_symbols::RawTable;

/// Every stub, named `function@plt`. `name_at` names the resolver of a function that the loader picks.
pub(super) fn stubs(
    elf: &Elf,
    name_at: impl Fn(ElfAddress) -> Option<Vec<u8>>,
) -> Vec<(Range<u64>, Vec<u8>)> {
    let mut jumps = Vec::new();
    for section in elf.plt_sections() {
        let code = elf.bytes_of(section.segment).unwrap_or_default();
        match elf.arch() {
            Arch::X86_64 => jumps.extend(x86_64_jumps(code, section.segment.address.0)),
            Arch::Aarch64 => jumps.extend(aarch64_jumps(code, section.segment.address.0)),
            Arch::Other => {}
        }
    }
    let stub_of_slot: FxHashMap<u64, Range<u64>> =
        jumps.into_iter().map(|(stub, slot)| (slot, stub)).collect();
    let mut stubs = Vec::new();
    for section in
        elf.sections.iter().filter(|section| section.kind == elf::SHT_RELA && !stub_of_slot.is_empty())
    {
        let bytes = elf.bytes_of(section.segment).unwrap_or_default();
        let relocations =
            object::pod::slice_from_all_bytes::<elf::Rela64<Endianness>>(bytes).unwrap_or_default();
        for relocation in relocations {
            let Some(stub) = stub_of_slot.get(&relocation.r_offset.get(elf.endian)) else { continue };
            let name = match relocation.r_sym(elf.endian, false) {
                0 => name_at(ElfAddress(relocation.r_addend.get(elf.endian).cast_unsigned())),
                index => RawTable::in_section(elf, section.link)
                    .and_then(|table| table.get(index as usize))
                    .map(|symbol| symbol.name.to_vec()),
            };
            stubs.extend(name.map(|name| (stub.clone(), [&name[..], b"@plt"].concat())));
        }
    }
    stubs
}

/// Finds `jmp *slot(%rip)` in each stub. Stubs take 16 bytes, or 8 if they hold nothing but the jump.
fn x86_64_jumps(code: &[u8], base: u64) -> impl Iterator<Item = (Range<u64>, u64)> {
    const JUMP: [u8; 2] = [0xff, 0x25];
    let short = code.starts_with(&JUMP) && (code.len() == 8 || code.get(8..10) == Some(&JUMP));
    let size = if short { 8 } else { 16 };
    code.chunks(size).enumerate().filter_map(move |(index, stub)| {
        // After nothing, `bnd`, `endbr64`, both, or mold's `mov $index,%r11d` with or without `endbr64`.
        let at = [0, 1, 4, 5, 10, 6].into_iter().find(|at| stub.get(*at..at + 2) == Some(&JUMP))?;
        let displacement = i32::from_le_bytes(*stub.get(at + 2..)?.first_chunk()?);
        let start = base.checked_add((index * size) as u64)?;
        let slot = start.checked_add(at as u64 + 6)?.wrapping_add_signed(displacement.into());
        Some((start..start.checked_add(size as u64)?, slot))
    })
}

/// Finds `adrp x16, page` followed by `ldr x17, [x16, offset]`. The stub ends with `br x17`.
fn aarch64_jumps(code: &[u8], base: u64) -> Vec<(Range<u64>, u64)> {
    const LANDING_PAD: u32 = 0xd503_245f;
    const BRANCH_X17: u32 = 0xd61f_0220;
    let words: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let address = |index: usize| base.wrapping_add(4 * index as u64);
    let jump_at = |index: usize| {
        let (adrp, load) = (words[index], *words.get(index + 1)?);
        if adrp & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let pages = ((adrp >> 5 & 0x7ffff) << 13 | (adrp >> 29 & 3) << 11).cast_signed() >> 11;
        let page = (address(index) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        let first = index - usize::from(index > 0 && words[index - 1] == LANDING_PAD);
        let last = index + words[index..].iter().take(6).position(|word| *word == BRANCH_X17)?;
        Some((address(first)..address(last + 1), page.wrapping_add(u64::from(load >> 10 & 0xfff) * 8)))
    };
    (0..words.len()).filter_map(jump_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_aarch64_stub_leads_to_its_slot() {
        // adrp x16, 0x20000; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        let code = [0x9000_0110u32, 0xf940_0e11, 0x9100_6210, 0xd61f_0220].map(u32::to_le_bytes);
        assert_eq!(aarch64_jumps(code.as_flattened(), 0x620), [(0x620..0x630, 0x20018)]);
    }
}
