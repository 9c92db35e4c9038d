//! The source position of an instruction, as DWARF or Go's function table gives it.

/// One level of the source at an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// The function that the line is in, by its linker's name if it has one.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line.
    pub line: Option<u32>,
    /// Where the function is declared.
    pub declaration: Declaration,
}

/// The place at which a function's source begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    /// Its file, if the DWARF has more than lines.
    pub file: Option<String>,
    /// Its line, likewise.
    pub line: Option<u32>,
    /// The offsets of the compilation unit, and of the function's entry in that. Copies that were inlined in one unit
    /// have the same.
    pub entry: Option<(u64, u64)>,
}
