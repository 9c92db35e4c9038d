//! The symbol tables of an ELF file, as they lie in it.

use object::read::elf::{Dyn, Sym};
use object::{Endianness, elf};
use stallscope_types::ElfAddress;

use super::{Elf, c_string};

/// An entry of a symbol table.
pub(super) struct RawSymbol<'a> {
    pub(super) name: &'a [u8],
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) kind: elf::SymbolType,
    pub(super) binding: elf::SymbolBind,
    pub(super) is_hidden: bool,
    pub(super) section: elf::SymbolSection,
}

/// A symbol table with its strings.
#[derive(Clone, Copy)]
pub(super) struct RawTable<'a> {
    elf: &'a Elf,
    entries: &'a [u8],
    strings: &'a [u8],
}

impl<'a> RawTable<'a> {
    pub(super) fn in_section(elf: &'a Elf, index: usize) -> Option<Self> {
        let section = elf.sections.get(index)?;
        let strings = elf.bytes_of(elf.sections.get(section.link)?.segment)?;
        Some(Self { elf, entries: elf.bytes_of(section.segment)?, strings })
    }

    pub(super) fn of_kind(elf: &'a Elf, kind: elf::SectionType) -> Option<Self> {
        Self::in_section(elf, elf.sections.iter().position(|section| section.kind == kind)?)
    }

    /// The dynamic symbols, found as the loader finds them.
    fn loaded<Entry: Dyn<Endian = Endianness>>(elf: &'a Elf) -> Option<Self> {
        let bytes = elf.bytes_of(elf.dynamic?)?;
        let (entries, _) =
            object::pod::slice_from_bytes::<Entry>(bytes, bytes.len() / size_of::<Entry>()).ok()?;
        // glibc relocates these pointers in memory, and musl does not.
        let pointer = |tag| {
            let value = entries.iter().find(|entry| entry.tag(elf.endian) == tag)?.val(elf.endian);
            Some(value.checked_sub(elf.load_bias).unwrap_or(value))
        };
        let (symbols, strings) = (pointer(elf::DT_SYMTAB)?, pointer(elf::DT_STRTAB)?);
        // The table has no stated length, but it ends where the next of these begins.
        let others = [elf::DT_STRTAB, elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_VERSYM, elf::DT_VERNEED];
        let end = others.into_iter().filter_map(pointer).filter(|other| *other > symbols).min()?;
        let entries = elf.bytes_at(ElfAddress(symbols))?.get(..usize::try_from(end - symbols).ok()?)?;
        Some(Self { elf, entries, strings: elf.bytes_at(ElfAddress(strings))? })
    }

    pub(super) fn dynamic(elf: &'a Elf) -> Option<Self> {
        Self::of_kind(elf, elf::SHT_DYNSYM).or_else(|| match elf.is_64 {
            true => Self::loaded::<elf::Dyn64<Endianness>>(elf),
            false => Self::loaded::<elf::Dyn32<Endianness>>(elf),
        })
    }

    pub(super) fn get(self, index: usize) -> Option<RawSymbol<'a>> {
        match self.elf.is_64 {
            true => self.get_as::<elf::Sym64<Endianness>>(index),
            false => self.get_as::<elf::Sym32<Endianness>>(index),
        }
    }

    fn get_as<Entry: Sym<Endian = Endianness>>(self, index: usize) -> Option<RawSymbol<'a>> {
        let (entry, _) =
            object::pod::from_bytes::<Entry>(self.entries.get(index * size_of::<Entry>()..)?).ok()?;
        let endian = self.elf.endian;
        Some(RawSymbol {
            name: c_string(self.strings, entry.st_name(endian) as usize).unwrap_or_default(),
            address: entry.st_value(endian).into(),
            size: entry.st_size(endian).into(),
            kind: entry.st_type(),
            binding: entry.st_bind(),
            is_hidden: entry.st_visibility() != elf::STV_DEFAULT,
            section: entry.st_shndx(endian),
        })
    }

    pub(super) fn iter(self) -> impl Iterator<Item = RawSymbol<'a>> {
        (0..).map_while(move |index| self.get(index))
    }
}

/// The address of the symbol called `name` in the full symbol table.
pub(crate) fn address_of(elf: &Elf, name: &str) -> Option<ElfAddress> {
    let table = RawTable::of_kind(elf, elf::SHT_SYMTAB)?;
    table.iter().find(|symbol| symbol.name == name.as_bytes()).map(|symbol| ElfAddress(symbol.address))
}

/// Passes on the name and address of each function that `elf` defines, and whether it is a resolver.
pub(crate) fn for_each_function(elf: &Elf, mut visit: impl FnMut(&[u8], ElfAddress, bool)) {
    let tables = [RawTable::of_kind(elf, elf::SHT_SYMTAB), RawTable::dynamic(elf)];
    for symbol in tables.into_iter().flatten().flat_map(RawTable::iter) {
        if matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC)
            && symbol.section != elf::SHN_UNDEF
            && !elf.is_in_plt(ElfAddress(symbol.address))
        {
            let name = symbol.name.split(|byte| *byte == b'@').next().unwrap_or_default();
            visit(name, ElfAddress(symbol.address), symbol.kind == elf::STT_GNU_IFUNC);
        }
    }
}

/// Passes on the name of each function that `elf` defines for other files.
pub(crate) fn for_each_export(elf: &Elf, visit: impl FnMut(&[u8])) {
    let symbols = RawTable::dynamic(elf).into_iter().flat_map(RawTable::iter);
    symbols.filter(|symbol| symbol.section != elf::SHN_UNDEF).map(|symbol| symbol.name).for_each(visit);
}

/// The address of each of `names` that `elf` defines for other files, or if it has no such table, at all.
pub(crate) fn exported(elf: &Elf, names: &[&str]) -> Vec<Option<ElfAddress>> {
    let table = RawTable::dynamic(elf).filter(|table| table.get(1).is_some());
    let symbols =
        table.or_else(|| RawTable::of_kind(elf, elf::SHT_SYMTAB)).into_iter().flat_map(RawTable::iter);
    let mut found = vec![None; names.len()];
    for symbol in symbols.filter(|symbol| symbol.section != elf::SHN_UNDEF) {
        if let Some(index) = names.iter().position(|name| name.as_bytes() == symbol.name) {
            found[index] = Some(ElfAddress(symbol.address));
        }
    }
    found
}
