//! The machine code of hot functions, so that it can be shown without their files.

use serde::{Deserialize, Serialize};
use stallscope_types::{Arch, ElfAddress};

use crate::payload::{Payload, Scope};
use crate::table::ModuleId;

/// Where a function starts: its module, and the offset that a frame there would have.
pub type Entry = (ModuleId, u64);

/// One function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineCode {
    /// Its instruction set.
    pub arch: Arch,
    /// The linker's address for it.
    pub address: ElfAddress,
    /// Its bytes.
    pub bytes: Vec<u8>,
    /// The names of the functions and variables that it refers to.
    pub targets: Vec<(ElfAddress, String)>,
}

/// The source of each of its instructions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeLines {
    /// The source files.
    pub files: Vec<String>,
    /// From each offset in the function on: a file's index and a line for each level of inlining, innermost first.
    pub rows: Vec<(u32, Vec<(u32, u32)>)>,
}

/// A batch of functions. Their lines take longer to find, and so come in a later one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    /// Their code.
    pub functions: Vec<(Entry, MachineCode)>,
    /// Their lines.
    pub lines: Vec<(Entry, CodeLines)>,
}

impl Payload for Code {
    const KIND: u16 = 16;
    const SCOPE: Scope = Scope::Segment;

    fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.lines.is_empty()
    }
}
