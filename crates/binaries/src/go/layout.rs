//! Where a Go program has its function table, its code and the data that the table refers to.
//!
//! The runtime reads all three from its `moduledata`, whose first word points to the table. The table's own field
//! for the start of the code is filled in by the loader in a position-independent program, and from Go 1.26 by nobody.
//! With cgo, C code comes first in the text section. Whatever is found is used only if the functions begin there as
//! Go's do.

use object::{Endian, Endianness, elf};
use stallscope_types::{Arch, ElfAddress};

use super::{GoTable, Version};
use crate::elf::Elf;

/// The index of `text` among the words of `moduledata`.
const TEXT_WORD: u64 = 22;
/// Over half of all functions begin by checking their stack. From a wrong start, at most a tenth seem to.
const MIN_SHARE_WITH_STACK_CHECK: f64 = 0.3;
/// This many functions are checked to see whether the table matches the code.
const SAMPLED_FUNCTIONS: usize = 256;
const MAX_CANDIDATES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(super) table: ElfAddress,
    pub(super) text: u64,
    /// What the offsets of inline trees are relative to: `moduledata.gofunc`.
    pub(super) function_data: Option<ElfAddress>,
}

impl Layout {
    /// `None` unless `elf` has a table of Go functions that matches its code.
    pub(crate) fn of(elf: &Elf) -> Option<Self> {
        let section = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
        match section {
            Some(section) => Self::with_table(elf, section.segment.address),
            None => merged_tables(elf).take(MAX_CANDIDATES).find_map(|table| Self::with_table(elf, table)),
        }
    }

    fn with_table(elf: &Elf, address: ElfAddress) -> Option<Self> {
        let unplaced = Self { table: address, text: 0, function_data: None };
        let table = GoTable::at(elf, unplaced)?;
        let function_data_word = if table.version == Version::Go118 { 38 } else { 40 };
        let in_module_data = pointers_to(elf, address).filter_map(|place| {
            let word = |index: u64| loaded_word(elf, place.checked_add(word_size(elf) * index)?);
            let function_data = word(function_data_word).map(ElfAddress);
            Some(Self { text: word(TEXT_WORD)?, function_data, ..unplaced })
        });
        let stated = Self { text: table.header_text, ..unplaced };
        in_module_data.chain([stated]).find(|layout| matches_code(elf, &table, layout.text))
    }
}

/// An external linker puts the table of a position-independent program among its other constants.
fn merged_tables(elf: &Elf) -> impl Iterator<Item = ElfAddress> {
    let is_go = elf.section(".go.buildinfo").is_some();
    let sections = [".data.rel.ro", ".rodata"].into_iter().filter_map(|name| elf.section(name));
    sections.filter(move |_| is_go).flat_map(|section| {
        let words = elf.bytes_of(section.segment).unwrap_or_default().as_chunks::<8>().0.iter();
        let places = words.zip((section.segment.address.0..=u64::MAX).step_by(8));
        places.filter(|(word, _)| Version::of(elf, *word).is_some()).map(|(_, place)| ElfAddress(place))
    })
}

fn matches_code(elf: &Elf, table: &GoTable<'_>, text: u64) -> bool {
    let check: &[u8] = match elf.arch() {
        // cmp rsp, [r14 + 16]
        Arch::X86_64 => b"\x49\x3b\x66\x10",
        // ldr x16, [x28, #16]
        Arch::Aarch64 => b"\x90\x0b\x40\xf9",
        Arch::Other => b"",
    };
    let sample = (0..table.count).step_by(table.count / SAMPLED_FUNCTIONS + 1);
    let code = sample.clone().map_while(|index| table.start(index));
    let code = code.filter_map(|start| elf.bytes_at(ElfAddress(text.checked_add(start)?)));
    text != 0
        && code.filter(|code| code.starts_with(check)).count() as f64
            > MIN_SHARE_WITH_STACK_CHECK * sample.len() as f64
}

fn word_size(elf: &Elf) -> u64 {
    if elf.is_64 { 8 } else { 4 }
}

/// The address and the value of each pointer that the loader fills in.
fn relocations(elf: &Elf) -> impl Iterator<Item = (u64, u64)> {
    let sections = elf.sections.iter().filter(|section| section.kind == elf::SHT_RELA && elf.is_64);
    let lists = sections.filter_map(|section| {
        object::pod::slice_from_all_bytes::<elf::Rela64<Endianness>>(elf.bytes_of(section.segment)?).ok()
    });
    lists
        .flatten()
        .map(|entry| (entry.r_offset.get(elf.endian), entry.r_addend.get(elf.endian).cast_unsigned()))
}

fn read_word(elf: &Elf, bytes: &[u8]) -> Option<u64> {
    match elf.is_64 {
        true => Some(elf.endian.read_u64(*bytes.first_chunk()?)),
        false => Some(elf.endian.read_u32(*bytes.first_chunk()?).into()),
    }
}

fn loaded_word(elf: &Elf, place: u64) -> Option<u64> {
    let relocated = relocations(elf).find(|(other, _)| *other == place).map(|(_, value)| value);
    relocated.or_else(|| read_word(elf, elf.bytes_at(ElfAddress(place))?))
}

fn pointers_to(elf: &Elf, target: ElfAddress) -> impl Iterator<Item = u64> {
    let size = word_size(elf) as usize;
    let words = elf.loads.iter().filter(|load| load.writable).flat_map(move |load| {
        let places = (load.segment.address.0..=u64::MAX).step_by(size);
        let words = elf.bytes_of(load.segment).unwrap_or_default().chunks_exact(size);
        places.zip(words.map_while(|word| read_word(elf, word)))
    });
    let pointers = relocations(elf).chain(words).filter(move |(_, value)| *value == target.0);
    pointers.map(|(place, _)| place).take(MAX_CANDIDATES)
}
