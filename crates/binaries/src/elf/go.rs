//! The table by which Go's runtime names functions and walks stacks, from Go 1.18 on.
//!
//! Stripping a Go program leaves this table, because the program needs it.

use object::{Endian, Endianness};
use stallscope_types::ElfAddress;

use super::{Elf, c_string, go_text};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
const FLAG_ASSEMBLY: u8 = 4;
/// So many functions show whether the table fits the code.
const SAMPLED_FUNCTIONS: usize = 256;

pub(crate) struct GoTable<'a> {
    endian: Endianness,
    instruction_size: u64,
    text: u64,
    names: &'a [u8],
    values: &'a [u8],
    /// Pairs of a function's start and the place of its description, then the end of the last.
    functions: &'a [u8],
    count: usize,
    flags_at: usize,
}

pub(crate) struct GoFunction<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) bounds: std::ops::Range<u64>,
    pub(crate) frame: GoFrame,
    pub(crate) is_assembly: bool,
}

/// The state of a function's frame at one instruction.
pub(crate) enum GoFrame {
    /// It is where a goroutine or thread begins.
    Root,
    /// So many bytes lie between the stack pointer and where it was on entry.
    Size(i32),
    /// It switches stacks, so that the table cannot say.
    Unknown,
}

impl<'a> GoTable<'a> {
    pub(crate) fn of(elf: &'a Elf) -> Option<Self> {
        let section = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"))?;
        let (bytes, endian) = (elf.bytes_of(section.segment)?, elf.endian);
        let flags_at = match endian.read_u32(*bytes.first_chunk()?) {
            MAGIC_1_18 => 37,
            MAGIC_1_20 => 41,
            _ => return None,
        };
        let field = |index: usize| match elf.is_64 {
            true => Some(endian.read_u64(*bytes.get(8 + 8 * index..)?.first_chunk()?)),
            false => Some(endian.read_u32(*bytes.get(8 + 4 * index..)?.first_chunk()?).into()),
        };
        let part = |index| bytes.get(usize::try_from(field(index)?).ok()?..);
        let (count, instruction_size) = (usize::try_from(field(0)?).ok()?, (*bytes.get(6)?).into());
        let table = Self {
            endian,
            instruction_size,
            text: 0,
            names: part(3)?,
            values: part(6)?,
            functions: part(7)?,
            count,
            flags_at,
        };
        let text = elf.go_text.get_or_init(|| {
            let sample = (0..count).step_by(count / SAMPLED_FUNCTIONS + 1);
            let starts: Vec<u64> =
                sample.map_while(|position| Some(table.word(position.checked_mul(8)?)? as u64)).collect();
            go_text::find(elf, section.segment.address, field(2)?, &starts)
        });
        Some(Self { text: (*text)?, ..table })
    }

    fn word(&self, at: usize) -> Option<usize> {
        Some(self.endian.read_u32(*self.functions.get(at..)?.first_chunk()?) as usize)
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = GoFunction<'a>> {
        let starts =
            (0..self.count).map_while(|position| self.text.checked_add(self.word(8 * position)? as u64));
        starts.filter_map(|start| self.find(ElfAddress(start)))
    }

    pub(crate) fn find(&self, address: ElfAddress) -> Option<GoFunction<'a>> {
        let offset = usize::try_from(address.0.checked_sub(self.text)?).ok()?;
        let index = self.functions.as_chunks::<8>().0.get(..self.count)?;
        let start_of = |pair: &[u8; 8]| self.endian.read_u32([pair[0], pair[1], pair[2], pair[3]]) as usize;
        let position = index.partition_point(|pair| start_of(pair) <= offset).checked_sub(1)?;
        if offset >= self.word(8 * position + 8)? {
            return None;
        }
        let description = self.word(8 * position + 4)?;
        let flags = *self.functions.get(description + self.flags_at)?;
        let inside = (offset - start_of(&index[position])) as u64;
        let frame = match self.word(description + 16)? {
            _ if flags & FLAG_TOP_FRAME != 0 => GoFrame::Root,
            table if table == 0 || flags & FLAG_WRITES_SP != 0 => GoFrame::Unknown,
            table => self.value_at(table, inside).map_or(GoFrame::Unknown, GoFrame::Size),
        };
        let bounds = address.0 - inside..self.text.checked_add(self.word(8 * position + 8)? as u64)?;
        Some(GoFunction {
            name: c_string(self.names, self.word(description + 4)?)?,
            bounds,
            frame,
            is_assembly: flags & FLAG_ASSEMBLY != 0,
        })
    }

    /// A table is a run of pairs: a zigzag change of the value, and how many instructions it holds for.
    fn value_at(&self, table: usize, inside: u64) -> Option<i32> {
        let mut bytes = gimli::EndianSlice::new(self.values.get(table..)?, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut bytes).ok();
        let (mut value, mut end) = (-1i32, 0u64);
        while end <= inside {
            let change = u32::try_from(next()?).ok().filter(|change| *change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
            end = end.checked_add(next()?.checked_mul(self.instruction_size)?)?;
        }
        Some(value)
    }
}
