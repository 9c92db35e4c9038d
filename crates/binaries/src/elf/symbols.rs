//! The functions of an ELF file, by address.
//!
//! A symbol names only the bytes that its size covers. Otherwise a stripped library would have all
//! its static functions blamed on whichever exported one comes before them.

use std::ops::Range;

use object::elf;
use rustc_hash::FxHashMap;
use stallscope_types::ElfAddress;

use super::raw_symbols::{RawSymbol, RawTable};
use super::{Elf, plt};

/// Thousands of empty functions may share their code, and each frame in it would pay for all.
const MAX_FOLDED: usize = 64;

#[derive(Clone)]
struct Entry {
    range: Range<u64>,
    name: Range<usize>,
    /// Among aliases the lowest wins.
    rank: u32,
    /// For a static function, one more than the index of its source file.
    unit: u32,
    /// Whether its name is unlike those that libraries give a function besides its own.
    is_own_name: bool,
}

/// A function that covers an address.
pub(crate) struct Found<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) start: ElfAddress,
    pub(crate) end: ElfAddress,
    /// False for a label from assembly, which is taken to reach as far as the next symbol.
    pub(crate) has_size: bool,
    /// The name of a static function's source file; otherwise empty.
    pub(crate) unit: &'a [u8],
    /// The same two names for each other function that has this code.
    pub(crate) folded: Vec<(&'a [u8], &'a [u8])>,
}

/// Owns its names, so that it stays right whatever becomes of the files.
#[derive(Default)]
pub(crate) struct SymbolTable {
    names: Vec<u8>,
    functions: Vec<Entry>,
    labels: Vec<Entry>,
    units: Vec<Range<usize>>,
    folded: FxHashMap<u64, Vec<Entry>>,
}

impl SymbolTable {
    /// Gathers the functions of a program and of its debug files.
    pub(crate) fn new(program: Option<&Elf>, debug_files: &[&Elf]) -> Self {
        let mut table = Self::default();
        for elf in program.iter().chain(debug_files) {
            for symbol in RawTable::of_kind(elf, elf::SHT_SYMTAB).into_iter().flat_map(RawTable::iter) {
                table.add_symbol(elf, &symbol, true);
            }
            table.units.push(0..0);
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

    /// Gathers the functions of a file that is not linked yet. `starts` are where each of its sections will lie.
    pub(crate) fn of_relocatable(elf: &Elf, starts: &[Option<u64>]) -> Self {
        let mut table = Self::default();
        for symbol in RawTable::of_kind(elf, elf::SHT_SYMTAB).into_iter().flat_map(RawTable::iter) {
            let start = symbol.section.index().and_then(|index| *starts.get(usize::from(index))?);
            let address =
                start.and_then(|start| start.checked_add(symbol.address)).filter(|_| symbol.size > 0);
            if address.is_some() || symbol.kind == elf::STT_FILE {
                table.add_symbol(elf, &RawSymbol { address: address.unwrap_or(0), ..symbol }, true);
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

    fn add_symbol(&mut self, elf: &Elf, symbol: &RawSymbol<'_>, is_in_full_table: bool) {
        // The static functions of a source file follow its name.
        if symbol.kind == elf::STT_FILE {
            let name = self.add_name(symbol.name);
            return self.units.push(name);
        }
        let section = symbol.section.index().and_then(|index| elf.sections.get(usize::from(index)));
        let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
        let is_label = symbol.kind == elf::STT_NOTYPE && section.is_some_and(|section| section.executable);
        // Arm's mapping symbols, such as `$x`, only mark code or data; mold names its stubs `f$plt`.
        let is_marker = matches!(symbol.name, [] | [b'$', ..] | [b'.', b'L', ..])
            || !elf.loads.is_empty() && elf.is_in_plt(ElfAddress(symbol.address));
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
        let is_static = symbol.binding == elf::STB_LOCAL && !symbol.is_hidden;
        let unit = if is_static { self.units.len() as u32 } else { 0 };
        let is_plain = is_in_full_table
            && underscores == 0
            && symbol.binding != elf::STB_WEAK
            && symbol.kind == elf::STT_FUNC;
        let is_own_name =
            version.is_empty() && (is_plain || name.starts_with(b"_Z") || name.starts_with(b"_R"));
        if symbol.size > 0 {
            let (range, name) = (start..start.saturating_add(symbol.size), self.add_name(name));
            self.functions.push(Entry { range, name, rank, unit, is_own_name });
        } else if let Some(section) = section.filter(|_| is_in_full_table) {
            let (name, end) =
                (self.add_name(name), section.segment.address.0.saturating_add(section.segment.size));
            self.labels.push(Entry { range: start..end, name, rank, unit, is_own_name: false });
        }
    }

    fn add_name(&mut self, name: &[u8]) -> Range<usize> {
        self.names.extend_from_slice(name);
        self.names.len() - name.len()..self.names.len()
    }

    /// Adds a function that no symbol describes. Call [`sort`](Self::sort) afterwards.
    pub(crate) fn add_function(&mut self, range: Range<u64>, name: &[u8]) {
        let name = self.add_name(name);
        self.functions.push(Entry { range, name, rank: u32::MAX, unit: 0, is_own_name: false });
    }

    pub(crate) fn sort(&mut self) {
        for entries in [&mut self.functions, &mut self.labels] {
            entries.sort_by_key(|entry| (entry.range.start, entry.rank));
            entries.dedup_by(|alias, kept| {
                let same = alias.range.start == kept.range.start;
                kept.range.end = kept.range.end.max(if same { alias.range.end } else { 0 });
                let is_other = self.names[alias.name.clone()] != self.names[kept.name.clone()]
                    || alias.unit != kept.unit;
                if same && alias.is_own_name && kept.is_own_name && is_other {
                    let folded = self.folded.entry(kept.range.start).or_default();
                    folded.extend((folded.len() < MAX_FOLDED).then(|| alias.clone()));
                }
                same
            });
        }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        self.functions.iter().map(|entry| (entry.range.clone(), &self.names[entry.name.clone()]))
    }

    fn unit_of(&self, entry: &Entry) -> &[u8] {
        self.units.get((entry.unit as usize).wrapping_sub(1)).map_or(&[], |name| &self.names[name.clone()])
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
            unit: self.unit_of(entry),
            folded: (self.folded.get(&entry.range.start).into_iter().flatten())
                .map(|other| (&self.names[other.name.clone()], self.unit_of(other)))
                .collect(),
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
