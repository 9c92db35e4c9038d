//! Lines and inlined functions from Go's own table, for programs without DWARF.
//!
//! Each instruction has a file, a line and an index into its function's inline tree. An entry of that tree names the
//! inlined function, and points to an instruction that stands for the call to it.

use stallscope_types::ElfAddress;

use super::{GoFunction, Version};
use crate::elf::c_string;
use crate::{Declaration, SourceLine};

// The offsets of fields in the runtime's `_func`.
const FILES: usize = 20;
const LINES: usize = 24;
const LIST_COUNT: usize = 28;
const UNIT: usize = 32;
/// The runtime's `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINE_INDEXES: usize = 2;
const INLINE_TREE: usize = 3;
/// Only a tree with a loop in it is deeper.
const DEEPEST_INLINING: usize = 200;

struct InlinedCall<'a> {
    name: &'a [u8],
    /// How far into the function the instruction is that stands for the call.
    call: u64,
}

impl<'a> GoFunction<'a> {
    /// The source of the instruction at `address`, innermost first. `None` if any level of it cannot be read.
    pub(crate) fn source(&self, address: ElfAddress) -> Option<Vec<SourceLine>> {
        let (mut inside, mut levels) = (address.0.checked_sub(self.bounds.start)?, Vec::new());
        while levels.len() < DEEPEST_INLINING {
            let Some(index) = self.inline_index(inside) else {
                levels.push(self.line(self.name, inside)?);
                return Some(levels);
            };
            let inlined = self.inlined_call(index)?;
            levels.push(self.line(inlined.name, inside)?);
            inside = inlined.call;
        }
        None
    }

    fn line(&self, name: &[u8], inside: u64) -> Option<SourceLine> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let index = self.field(UNIT)? + usize::try_from(self.value(FILES, inside)?).ok()?;
        let file = c_string(self.table.files, self.table.word(self.table.units, 4 * index)?)?;
        Some(SourceLine {
            function: Some(text(name)),
            file: Some(text(file)),
            line: self.value(LINES, inside)?.try_into().ok(),
            declaration: Declaration::default(),
        })
    }

    fn inline_index(&self, inside: u64) -> Option<usize> {
        self.field(LIST_COUNT).filter(|count| *count > INLINE_INDEXES)?;
        self.value(self.table.version.func_struct_size() + 4 * INLINE_INDEXES, inside)?.try_into().ok()
    }

    fn inlined_call(&self, index: usize) -> Option<InlinedCall<'a>> {
        let (table, size) = (&self.table, self.table.version.func_struct_size());
        self.func_struct.get(size - 1).filter(|count| usize::from(**count) > INLINE_TREE)?;
        let tree = self.field(size + 4 * (self.field(LIST_COUNT)? + INLINE_TREE))?;
        let tree = table.elf.bytes_at(ElfAddress(table.layout.function_data?.0.checked_add(tree as u64)?))?;
        let (entry_size, name_at) = if table.version == Version::Go118 { (20, 12) } else { (16, 4) };
        let entry = tree.get(entry_size * index..)?;
        let (name, call) = (table.word(entry, name_at)?, table.word(entry, name_at + 4)? as u64);
        // A release that moves `gofunc` in `moduledata` must give no names, and not wrong ones.
        let starts_a_name = table.names.get(name.checked_sub(1)?) == Some(&0);
        let name = c_string(table.names, name).filter(|_| starts_a_name)?;
        (self.bounds.start.checked_add(call)? < self.bounds.end).then_some(InlinedCall { name, call })
    }
}
