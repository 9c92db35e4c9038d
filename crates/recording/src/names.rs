//! What frames are called.
//!
//! Names arrive apart from the frames, and in stages: symbols at once, lines when there is time,
//! and more when a report is given debug files. A later statement about a frame replaces an
//! earlier one. Each batch carries its own text, so that it can be read without the others.

use serde::{Deserialize, Serialize};
use stallscope_types::Miss;

use crate::payload::{Payload, Scope, decode_extended};
use crate::table::{FrameId, Interner, MissId, Table, TextId};

/// A demangled name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunctionName {
    /// The qualified name.
    pub name: TextId,
    /// A C++ function's parameter list, which tells overloads apart; otherwise empty.
    pub parameters: TextId,
}

/// The function whose machine code holds a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Symbol {
    /// It has a name.
    Named(FunctionName),
    /// It has none.
    Unnamed {
        /// Why not.
        miss: MissId,
        /// The ELF address at which it starts, if the unwind tables say.
        start: Option<u64>,
    },
}

/// A place in the source. A frame has one for each function inlined at it, innermost first, and
/// last one for the function of its [`Symbol`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The inlined function that the line belongs to; `None` for the last.
    pub inlined: Option<FunctionName>,
    /// The source file; empty if unknown.
    pub file: TextId,
    /// The line; zero if unknown.
    pub line: u32,
}

/// Which function of its name a named frame lies in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Where it starts: the linker's address, or in the kernel that of the symbol list.
    pub start: u64,
    /// The CRC-32 of the linker's name. That differs between instances of a generic function, and seldom between builds.
    pub linker_name: u32,
    /// The name of a static function's source file; empty if unknown.
    pub unit: TextId,
    /// Other functions that have the same code, as when the linker has folded them.
    pub folded: Vec<TextId>,
}

/// The name of the frame that stands for unknown callers in the middle of a stack.
pub const MISSING_FRAMES: &str = "[missing frames]";

/// Where the function of a [`Location`] is declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Declaration {
    /// The source file; empty if unknown.
    pub file: TextId,
    /// The line; zero if unknown.
    pub line: u32,
    /// Where there is no line, the offsets of its compilation unit and of its entry in that.
    pub entry: Option<(u64, u64)>,
}

/// A batch of statements about frames.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names {
    pub(crate) texts: Table<TextId, String>,
    pub(crate) misses: Table<MissId, Miss>,
    pub(crate) symbols: Vec<(FrameId, Symbol)>,
    pub(crate) lines: Vec<(FrameId, Vec<Location>)>,
    pub(crate) definitions: Vec<(FrameId, Definition)>,
    /// One for each location.
    pub(crate) declarations: Vec<(FrameId, Vec<Declaration>)>,
}

impl Payload for Names {
    const KIND: u16 = 3;
    const VERSION: u16 = 3;
    const SCOPE: Scope = Scope::Segment;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        decode_extended(bytes, 2)
    }

    fn is_empty(&self) -> bool {
        self.symbols.is_empty() && self.lines.is_empty()
    }
}

/// Collects a batch of [`Names`].
#[derive(Debug, Default)]
pub struct NamesBuilder {
    texts: Interner<TextId, String>,
    misses: Interner<MissId, Miss>,
    symbols: Vec<(FrameId, Symbol)>,
    lines: Vec<(FrameId, Vec<Location>)>,
    definitions: Vec<(FrameId, Definition)>,
    declarations: Vec<(FrameId, Vec<Declaration>)>,
}

impl NamesBuilder {
    /// Makes `text` available to this batch.
    pub fn text(&mut self, text: &str) -> TextId {
        self.texts.intern(text)
    }

    /// Makes a function's name available to this batch.
    pub fn function(&mut self, name: &str, parameters: &str) -> FunctionName {
        FunctionName { name: self.text(name), parameters: self.text(parameters) }
    }

    /// States that `frame` lies in `function`.
    pub fn named(&mut self, frame: FrameId, function: FunctionName) {
        self.symbols.push((frame, Symbol::Named(function)));
    }

    /// States why `frame` has no name, and where its function starts.
    pub fn unnamed(&mut self, frame: FrameId, miss: &Miss, start: Option<u64>) {
        self.symbols.push((frame, Symbol::Unnamed { miss: self.misses.intern(miss), start }));
    }

    /// States where in the source `frame` is.
    pub fn lines(&mut self, frame: FrameId, locations: Vec<Location>) {
        self.lines.push((frame, locations));
    }

    /// States which function of its name `frame` lies in.
    pub fn defined(&mut self, frame: FrameId, definition: Definition) {
        self.definitions.push((frame, definition));
    }

    /// States where the function of each of the locations of `frame` is declared.
    pub fn declared(&mut self, frame: FrameId, declarations: Vec<Declaration>) {
        self.declarations.push((frame, declarations));
    }

    /// Removes the batch, and starts an empty one.
    pub fn take(&mut self) -> Names {
        let Self { texts, misses, symbols, lines, definitions, declarations } = std::mem::take(self);
        Names { texts: texts.table, misses: misses.table, symbols, lines, definitions, declarations }
    }
}
