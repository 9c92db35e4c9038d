//! What a runtime's reader needs to know of the runtime's own file.

use std::ops::Range;

use stallscope_types::{Address, ElfAddress, FileOffset};

use crate::Binary;
use crate::elf::raw_symbols;

/// A function's entry has at most the return address on the stack.
const LARGEST_ENTRY_FRAME: i64 = 8;

impl Binary {
    /// The address of each of `names` that it exports. Without any exports, its full symbol table serves.
    pub fn exported(&self, names: &[&str]) -> Vec<Option<ElfAddress>> {
        let found = self.program.found.as_ref().map(|elf| raw_symbols::exported(elf, names));
        found.unwrap_or_else(|| vec![None; names.len()])
    }

    /// The address of the symbol with this linker's `name`, unless the file is stripped.
    pub fn private_symbol(&self, name: &str) -> Option<ElfAddress> {
        raw_symbols::address_of(self.program.found.as_ref()?, name)
    }

    /// How far it is from the linker's addresses in a process that has its code at `start`, mapped from `offset`.
    pub fn bias(&self, start: Address, offset: FileOffset) -> Option<u64> {
        let code = self.segments().iter().find(|code| code.offset.0.saturating_add(code.size) > offset.0)?;
        Some(start.0.wrapping_sub(offset.0).wrapping_add(code.offset.0).wrapping_sub(code.address.0))
    }

    /// The address of the section called `name`.
    pub fn section_address(&self, name: &str) -> Option<ElfAddress> {
        Some(self.program.found.as_ref()?.section(name)?.segment.address)
    }

    /// What so many bytes at `address` hold when the file is loaded.
    pub fn initial_bytes(&self, address: ElfAddress, length: usize) -> Option<Vec<u8>> {
        let elf = self.program.found.as_ref()?;
        Some(elf.bytes_at(address)?.get(..length)?.to_vec()).filter(|_| !elf.changed())
    }

    /// The bounds of the function at `start`, and of the parts that the compiler has moved out of it. A stripped file
    /// has no names for those, but the function jumps into them with its frame still on the stack.
    pub fn function_parts(&self, start: ElfAddress) -> Vec<Range<ElfAddress>> {
        let mut parts = Vec::from_iter(self.function_around(start));
        let body = parts.first().and_then(|bounds| self.decode(bounds.clone()).ok());
        let offset_of = |address| self.segments().iter().find_map(|segment| segment.offset_of(address));
        let has_frame = |offset: FileOffset| {
            self.rule(offset).frame_address().is_some_and(|(_, distance)| distance > LARGEST_ENTRY_FRAME)
        };
        for target in body.iter().flat_map(|body| &body.instructions).filter_map(|it| it.flow.target()) {
            if !parts.iter().any(|part| part.contains(&target)) && offset_of(target).is_some_and(has_frame) {
                parts.extend(self.function_around(target));
            }
        }
        parts
    }
}
