//! Code objects: their names and their lines.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use stallscope_bpf::sampler::PythonLayout;
use stallscope_types::{Address, Language, Timestamp};

use super::layout::Layout;
use super::lines::LineTable;
use super::qualified::QualifiedNames;
use super::text::text;
use crate::memory::Fields;
use crate::{Frame, Function, Memory};

const LONGEST_LINE_TABLE: u64 = 1 << 20;
/// Twice as many are kept at most.
const CODES_IN_A_GENERATION: usize = 30_000;
/// From 3.14, a frame's reference to its code has these.
const TAG_BITS: u64 = 3;

/// What is known of a code object.
pub(super) struct Code {
    function: Rc<Function>,
    lines: LineTable,
    /// The bytes in a unit of a frame's position.
    unit: u32,
}

/// The code objects of a process, by their identities.
#[derive(Default)]
pub(super) struct Codes {
    current: FxHashMap<u64, Code>,
    retired: FxHashMap<u64, Code>,
    qualified: QualifiedNames,
}

impl Code {
    /// A frame that has not begun has a negative `position`.
    pub(super) fn frame(&self, position: i32) -> Frame {
        let line = |position: u32| self.lines.line_at(position.saturating_mul(self.unit));
        Frame::At(Rc::clone(&self.function), u32::try_from(position).map_or(self.function.first_line, line))
    }

    /// Whether it is what the interpreter puts between a class and its `__init__`. Tracebacks leave that out too.
    pub(super) fn is_trampoline(&self) -> bool {
        self.function.file == "__init__" && self.function.name == "__init__"
    }
}

pub(super) fn line_table(layout: &PythonLayout, memory: &dyn Memory, code: &Fields) -> Option<Fields> {
    let table = code.word(layout.code_lines)?;
    let size = memory.word(table, layout.object_size).filter(|size| *size <= LONGEST_LINE_TABLE)?;
    memory.fields(table.checked_add(layout.bytes_data.into())?, size)
}

/// The address and the fields of the code object of `frame`, if it has one.
pub(super) fn code_of(layout: &PythonLayout, memory: &dyn Memory, frame: &Fields) -> Option<(u64, Fields)> {
    let address = frame.word(layout.frame_code)? & !TAG_BITS;
    let code = memory.fields(address, layout.code_bytes)?;
    (layout.code_type == 0 || code.word(layout.object_type)? == layout.code_type).then_some((address, code))
}

/// Copies that were made at the moment of a sample, and behind them the process as it is now.
struct Copied<'a> {
    copies: &'a [(Address, &'a [u8])],
    live: &'a dyn Memory,
    has_lacked: Cell<bool>,
}

impl Memory for Copied<'_> {
    fn read(&self, mut address: Address, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let rest = |(start, copy): &(Address, &'_ [u8])| {
                Some(address.0.checked_sub(start.0)? as usize).filter(|inside| *inside < copy.len())
            };
            let Some(found) = self.copies.iter().find_map(|copy| Some(&copy.1[rest(copy)?..])) else {
                self.has_lacked.set(true);
                return self.live.read(address, bytes);
            };
            let (filled, left) = bytes.split_at_mut(found.len().min(bytes.len()));
            filled.copy_from_slice(&found[..filled.len()]);
            (address, bytes) = (Address(address.0.checked_add(filled.len() as u64)?), left);
        }
        Some(())
    }

    fn now(&self) -> Timestamp {
        self.live.now()
    }
}

impl Codes {
    pub(super) fn get(&self, identity: u64) -> Option<&Code> {
        self.current.get(&identity).or_else(|| self.retired.get(&identity))
    }

    /// Adds the code object in `copies`, the first of which is of its frame.
    pub(super) fn add_copied(
        &mut self,
        layout: &Layout,
        identity: u64,
        copies: &[(Address, &[u8])],
        live: &dyn Memory,
    ) {
        if let Some(known) = self.retired.remove(&identity) {
            self.current.insert(identity, known);
        }
        let Some((_, frame)) = copies.first().filter(|_| !self.current.contains_key(&identity)) else {
            return;
        };
        let (fields, frame) = (&layout.fields, Fields(frame.to_vec()));
        let copied = Copied { copies, live, has_lacked: Cell::new(false) };
        let Some((_, then)) = code_of(fields, &copied, &frame) else { return };
        let code = self.read(layout, (&copied, live), &frame, &then);
        // What had to be read just now belongs to the code object only if that is still there.
        let is_same = |(_, now): (u64, Fields)| {
            [fields.code_name, fields.code_file, fields.code_lines]
                .iter()
                .all(|at| now.word(*at) == then.word(*at))
        };
        if !copied.has_lacked.get() || code_of(fields, live, &frame).is_some_and(is_same) {
            self.current.extend(code.map(|code| (identity, code)));
        }
    }

    /// Adds the `code` of `frame`, which are in `memory` now.
    pub(super) fn add_live(
        &mut self,
        layout: &Layout,
        identity: u64,
        memory: &dyn Memory,
        frame: &Fields,
        code: &Fields,
    ) {
        let code = self.read(layout, (memory, memory), frame, code);
        self.current.extend(code.map(|code| (identity, code)));
    }

    fn read(
        &mut self,
        layout: &Layout,
        (memory, live): (&dyn Memory, &dyn Memory),
        frame: &Fields,
        code: &Fields,
    ) -> Option<Code> {
        let fields = &layout.fields;
        let [name, file] =
            [fields.code_name, fields.code_file].map(|at| text(fields, memory, code.word(at)?));
        let (mut name, file, first_line) = (name?, file?, code.u32(fields.code_first_line)?);
        if layout.minor <= 10 {
            name = self.qualified.of(layout, live, frame, (file.clone(), first_line, name));
        }
        let table = || line_table(fields, memory, code);
        Some(Code {
            function: Function::new(Language::Python, [file, name, String::new()], first_line),
            lines: table()
                .map(|table| LineTable::decode(layout.minor, &table.0, first_line))
                .unwrap_or_default(),
            unit: if layout.minor == 10 { 2 } else { 1 },
        })
    }

    /// Returns whether it has begun a new generation. Code that is not described again in that is forgotten after it.
    pub(super) fn retire_if_full(&mut self) -> bool {
        let is_full = self.current.len() >= CODES_IN_A_GENERATION;
        if is_full {
            (self.retired, self.qualified) = (std::mem::take(&mut self.current), QualifiedNames::default());
        }
        is_full
    }
}
