//! The functions of an ELF file, by address.
//!
//! A symbol names only the bytes that its size covers. Otherwise a stripped library would have all
//! its static functions blamed on whichever exported one comes before them.

use std::ops::Range;

use object::read::elf::{Dyn, Sym};
use object::{Endianness, elf};
use stallscope_types::ElfAddress;

use super::{Elf, c_string, plt};

/// An entry of a symbol table.
pub(super) struct RawSymbol<'a> {
    pub(super) name: &'a [u8],
    address: u64,
    size: u64,
    kind: elf::SymbolType,
    binding: elf::SymbolBind,
    section: elf::SymbolSection,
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

    fn of_kind(elf: &'a Elf, kind: elf::SectionType) -> Option<Self> {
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

    fn dynamic(elf: &'a Elf) -> Option<Self> {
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
            section: entry.st_shndx(endian),
        })
    }

    fn iter(self) -> impl Iterator<Item = RawSymbol<'a>> {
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
            && !plt::holds(elf, symbol.address)
        {
            let name = symbol.name.split(|byte| *byte == b'@').next().unwrap_or_default();
            visit(name, ElfAddress(symbol.address), symbol.kind == elf::STT_GNU_IFUNC);
        }
    }
}

struct Entry {
    range: Range<u64>,
    name: Range<usize>,
    /// Among aliases the lowest wins.
    rank: u32,
}

/// A function that covers an address.
pub(crate) struct Found<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) start: ElfAddress,
    pub(crate) end: ElfAddress,
    /// False for a label from assembly, which is taken to reach as far as the next symbol.
    pub(crate) has_size: bool,
}

/// Owns its names, so that it stays right whatever becomes of the files.
#[derive(Default)]
pub(crate) struct SymbolTable {
    names: Vec<u8>,
    functions: Vec<Entry>,
    labels: Vec<Entry>,
}

impl SymbolTable {
    /// Gathers the functions of a program and of its debug files.
    pub(crate) fn new(program: Option<&Elf>, debug_files: &[&Elf]) -> Self {
        let mut table = Self::default();
        for elf in program.iter().chain(debug_files) {
            for symbol in RawTable::of_kind(elf, elf::SHT_SYMTAB).into_iter().flat_map(RawTable::iter) {
                table.add_symbol(elf, &symbol, true);
            }
        }
        if let Some(elf) = program {
            for symbol in RawTable::dynamic(elf).into_iter().flat_map(RawTable::iter) {
                table.add_symbol(elf, &symbol, false);
            }
            table.sort();
            let stubs = plt::stubs(elf, |address| table.find(address).map(|found| found.name.to_vec()));
            for (range, name) in stubs {
                table.add_function(range, &name);
            }
        }
        table.sort();
        table
    }

    /// Gathers the variables of `files`, in the place of functions.
    pub(crate) fn of_variables<'a>(files: impl Iterator<Item = &'a Elf>) -> Self {
        let mut table = Self::default();
        let tables =
            files.flat_map(|elf| [RawTable::of_kind(elf, elf::SHT_SYMTAB), RawTable::dynamic(elf)]).flatten();
        for symbol in tables.flat_map(RawTable::iter).filter(|symbol| {
            symbol.kind == elf::STT_OBJECT && symbol.section != elf::SHN_UNDEF && symbol.size > 0
        }) {
            let name = symbol.name.split(|byte| *byte == b'@').next().unwrap_or_default();
            table.add_function(symbol.address..symbol.address.saturating_add(symbol.size), name);
        }
        table.sort();
        table
    }

    fn add_symbol(&mut self, elf: &Elf, symbol: &RawSymbol<'_>, with_labels: bool) {
        let section = symbol.section.index().and_then(|index| elf.sections.get(usize::from(index)));
        let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
        let is_label = symbol.kind == elf::STT_NOTYPE && section.is_some_and(|section| section.executable);
        // `$x` and its kin mark kinds of content on Arm; mold names its stubs `f$plt`.
        let is_marker =
            matches!(symbol.name, [] | [b'$', ..] | [b'.', b'L', ..]) || plt::holds(elf, symbol.address);
        if !(is_function || is_label) || is_marker || symbol.section == elf::SHN_UNDEF {
            return;
        }
        // On 32-bit Arm the lowest bit says that the function is Thumb code.
        let start = symbol.address & !u64::from(elf.machine == elf::EM_ARM);
        let (name, version) =
            symbol.name.split_at(memchr::memchr(b'@', symbol.name).unwrap_or(symbol.name.len()));
        let is_outdated = !version.is_empty() && !version.starts_with(b"@@");
        let underscores = name.iter().take_while(|byte| **byte == b'_').count().min(7) as u32;
        let rank = u32::from(is_outdated) << 24
            | underscores << 20
            | u32::from(symbol.binding == elf::STB_LOCAL) << 16
            | name.len().min(0xffff) as u32;
        if symbol.size > 0 {
            let name = self.add_name(name);
            self.functions.push(Entry { range: start..start.saturating_add(symbol.size), name, rank });
        } else if let Some(section) = section.filter(|_| with_labels) {
            let (name, end) =
                (self.add_name(name), section.segment.address.0.saturating_add(section.segment.size));
            self.labels.push(Entry { range: start..end, name, rank });
        }
    }

    fn add_name(&mut self, name: &[u8]) -> Range<usize> {
        self.names.extend_from_slice(name);
        self.names.len() - name.len()..self.names.len()
    }

    /// Adds a function that no symbol describes. Call [`sort`](Self::sort) afterwards.
    pub(crate) fn add_function(&mut self, range: Range<u64>, name: &[u8]) {
        let name = self.add_name(name);
        self.functions.push(Entry { range, name, rank: u32::MAX });
    }

    pub(crate) fn sort(&mut self) {
        for entries in [&mut self.functions, &mut self.labels] {
            entries.sort_by_key(|entry| (entry.range.start, entry.rank));
            entries.dedup_by(|alias, kept| {
                let same = alias.range.start == kept.range.start;
                kept.range.end = kept.range.end.max(if same { alias.range.end } else { 0 });
                same
            });
        }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        self.functions.iter().map(|entry| (entry.range.clone(), &self.names[entry.name.clone()]))
    }

    pub(crate) fn find(&self, address: ElfAddress) -> Option<Found<'_>> {
        /// Assembly may put a few entry points inside a larger function.
        const NESTING: usize = 4;
        let before = |entries: &'_ [Entry]| entries.partition_point(|entry| entry.range.start <= address.0);
        let found = |entry: &Entry, has_size| Found {
            name: &self.names[entry.name.clone()],
            start: ElfAddress(entry.range.start),
            end: ElfAddress(entry.range.end),
            has_size,
        };
        let functions = &self.functions[..before(&self.functions)];
        if let Some(function) = functions.iter().rev().take(NESTING).find(|entry| address.0 < entry.range.end)
        {
            return Some(found(function, true));
        }
        let label = self.labels[..before(&self.labels)].last().filter(|label| address.0 < label.range.end)?;
        functions
            .last()
            .is_none_or(|function| function.range.end <= label.range.start)
            .then(|| found(label, false))
    }
}
