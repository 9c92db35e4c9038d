//! `.gopclntab`, the table by which Go's runtime names functions and walks stacks, from Go 1.18 on.
//!
//! Stripping a Go program leaves this table, because the program needs it.

mod layout;
mod lines;

use std::ops::Range;

use object::Endian;
use stallscope_types::ElfAddress;

pub(crate) use layout::Layout;

use crate::elf::{Elf, c_string};

// The offsets of the fields in the runtime's `_func`, which describes one function.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;

const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
const FLAG_ASSEMBLY: u8 = 4;

/// The first release that wrote a form of the table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Go118,
    Go120,
}

impl Version {
    /// A header has a magic number, two zeros, the size of the shortest instruction and that of a pointer.
    fn of(elf: &Elf, header: &[u8]) -> Option<Self> {
        let (magic, [0, 0, 1 | 2 | 4, 4 | 8, ..]) = header.split_first_chunk()? else { return None };
        match elf.endian.read_u32(*magic) {
            0xffff_fff0 => Some(Self::Go118),
            0xffff_fff1 => Some(Self::Go120),
            _ => None,
        }
    }

    /// The size of the fixed part of `_func`. Its last four bytes hold the flags and a count.
    fn func_struct_size(self) -> usize {
        if self == Self::Go118 { 40 } else { 44 }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct GoTable<'a> {
    elf: &'a Elf,
    layout: Layout,
    version: Version,
    instruction_size: u64,
    header_text: u64,
    names: &'a [u8],
    /// For each compilation unit, the offsets of its files' names.
    units: &'a [u8],
    files: &'a [u8],
    values: &'a [u8],
    /// Pairs of a function's start and the offset of its `_func`, then the end of the last.
    functions: &'a [u8],
    count: usize,
}

pub(crate) struct GoFunction<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) bounds: Range<u64>,
    table: GoTable<'a>,
    func_struct: &'a [u8],
    flags: u8,
}

impl<'a> GoTable<'a> {
    /// The table of `elf`, whose `layout` takes a search to find and so is kept by the caller.
    pub(crate) fn at(elf: &'a Elf, layout: Layout) -> Option<Self> {
        let (bytes, endian) = (elf.bytes_at(layout.table)?, elf.endian);
        let field = |index: usize| match elf.is_64 {
            true => Some(endian.read_u64(*bytes.get(8 + 8 * index..)?.first_chunk()?)),
            false => Some(endian.read_u32(*bytes.get(8 + 4 * index..)?.first_chunk()?).into()),
        };
        let part = |index| bytes.get(usize::try_from(field(index)?).ok()?..);
        let functions = part(7)?;
        Some(Self {
            elf,
            layout,
            version: Version::of(elf, bytes)?,
            instruction_size: (*bytes.get(6)?).into(),
            header_text: field(2)?,
            names: part(3)?,
            units: part(4)?,
            files: part(5)?,
            values: part(6)?,
            functions,
            count: usize::try_from(field(0)?).ok().filter(|count| *count < functions.len() / 8)?,
        })
    }

    fn word(&self, bytes: &[u8], at: usize) -> Option<usize> {
        Some(self.elf.endian.read_u32(*bytes.get(at..)?.first_chunk()?) as usize)
    }

    /// How far from the start of the code a function begins.
    fn start(&self, index: usize) -> Option<u64> {
        Some(self.word(self.functions, 8 * index)? as u64)
    }

    fn function(&self, index: usize) -> Option<GoFunction<'a>> {
        let func_struct = self.functions.get(self.word(self.functions, 8 * index + 4)?..)?;
        let address = |index| self.layout.text.checked_add(self.start(index)?);
        Some(GoFunction {
            name: c_string(self.names, self.word(func_struct, NAME)?)?,
            bounds: address(index)?..address(index + 1)?,
            table: *self,
            func_struct,
            flags: *func_struct.get(self.version.func_struct_size() - 3)?,
        })
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = GoFunction<'a>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    pub(crate) fn find(&self, address: ElfAddress) -> Option<GoFunction<'a>> {
        let offset = usize::try_from(address.0.checked_sub(self.layout.text)?).ok()?;
        let pairs = self.functions.as_chunks::<8>().0.get(..self.count)?;
        let index = pairs.partition_point(|pair| self.word(pair, 0) <= Some(offset)).checked_sub(1)?;
        self.function(index).filter(|function| function.bounds.contains(&address.0))
    }
}

impl GoFunction<'_> {
    /// Whether the runtime ends its own walks of a stack here.
    pub(crate) fn is_top_frame(&self) -> bool {
        self.flags & FLAG_TOP_FRAME != 0
    }

    /// Whether it sets the stack pointer to something that [`frame_size`](Self::frame_size) does not account for.
    pub(crate) fn writes_stack_pointer(&self) -> bool {
        self.flags & FLAG_WRITES_SP != 0
    }

    pub(crate) fn is_assembly(&self) -> bool {
        self.flags & FLAG_ASSEMBLY != 0
    }

    /// How many bytes lie between the stack pointer at `address` and where it was on entry.
    pub(crate) fn frame_size(&self, address: ElfAddress) -> Option<i32> {
        self.value(FRAME_SIZES, address.0.checked_sub(self.bounds.start)?)
    }

    fn field(&self, at: usize) -> Option<usize> {
        self.table.word(self.func_struct, at)
    }

    /// The value, `inside` bytes into the function, of the list that the field `at` refers to. A list is a run of
    /// pairs: a zigzag change of the value, and how many instructions it holds for.
    fn value(&self, at: usize, inside: u64) -> Option<i32> {
        let list = self.table.values.get(self.field(at).filter(|place| *place != 0)?..)?;
        let mut bytes = gimli::EndianSlice::new(list, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut bytes).ok();
        let (mut value, mut end) = (-1i32, 0u64);
        while end <= inside {
            let change = u32::try_from(next()?).ok().filter(|change| *change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
            end = end.checked_add(next()?.checked_mul(self.table.instruction_size)?)?;
        }
        Some(value)
    }
}
