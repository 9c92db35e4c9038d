//! A program file that ran, together with its debug files.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use stallscope_types::{
    Address, Arch, Attempt, BuildId, CutReason, ElfAddress, FileOffset, Miss, MissReason, Owner, Segment,
};

use crate::FunctionSymbol;
use crate::code::{Body, CodeError};
use crate::elf::Elf;
use crate::elf::contents::Stamp;
use crate::elf::symbols::SymbolTable;
use crate::find::{Finder, MEMBER_SEPARATOR, Program, Root, Search, VDSO};
use crate::go::{self, GoTable};
use crate::unwind::{self, CallPath, Rule, Tables};

/// An address without a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unnamed<'a> {
    /// Why.
    pub miss: &'a Miss,
    /// Where its function starts, if the unwind tables say.
    pub start: Option<ElfAddress>,
}

/// Everything known about one build of one file, even if that is only why it was not found.
/// Debug files, symbols and unwind tables are each loaded when first needed.
pub struct Binary {
    pub(crate) path: PathBuf,
    build_id: Option<BuildId>,
    pub(crate) program: Search,
    root: Root,
    pub(crate) finder: Arc<Finder>,
    segments: Vec<Segment>,
    mapped_from: FileOffset,
    debug: OnceLock<Search>,
    symbols: OnceLock<(SymbolTable, Miss)>,
    variables: OnceLock<SymbolTable>,
    go_layout: OnceLock<Option<go::Layout>>,
    unwind: Tables,
}

impl Binary {
    /// `program` must hold the build that ran, or nothing.
    pub(crate) fn new(
        path: &Path,
        build_id: Option<BuildId>,
        program: Search,
        root: Root,
        finder: &Arc<Finder>,
    ) -> Self {
        let code = program.found.iter().flat_map(|elf| &elf.loads).filter(|load| load.executable);
        Self {
            path: path.to_owned(),
            build_id: program.found.as_ref().and_then(|elf| elf.build_id.clone()).or(build_id),
            segments: code.map(|load| load.segment).collect(),
            program,
            root,
            finder: Arc::clone(finder),
            mapped_from: FileOffset(0),
            debug: OnceLock::new(),
            symbols: OnceLock::new(),
            variables: OnceLock::new(),
            go_layout: OnceLock::new(),
            unwind: Tables::default(),
        }
    }

    /// Adds what a recording says about the layout, for when only a debug file can be found, or a copy
    /// of what ran from an archive.
    pub(crate) fn laid_out(mut self, segments: &[Segment], mapped_from: FileOffset) -> Self {
        if !segments.is_empty() {
            self.segments = segments.to_vec();
        }
        Self { mapped_from, ..self }
    }

    /// Its build id, if it has one.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.as_ref()
    }

    /// What to add to the path of an archive to name it, if it is part of one.
    pub fn in_archive(&self) -> Option<String> {
        Some(format!("{MEMBER_SEPARATOR}{}", self.program.found.as_ref()?.member.as_ref()?))
    }

    /// The stamp that its file had when it was opened, if the file was found.
    pub fn stamp(&self) -> Option<Stamp> {
        self.program.found.as_ref()?.stamp()
    }

    /// The user of the process that ran it, if that was there to be asked.
    pub fn owner(&self) -> Option<Owner> {
        self.root.owner
    }

    /// Its code segments; none if the file was not found.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Whether the program file itself was found.
    pub fn is_found(&self) -> bool {
        self.program.found.is_some()
    }

    /// Whether a file was overwritten in place since it was opened. What has been learned from it
    /// since the last check is then not to be trusted.
    pub fn changed(&self) -> bool {
        self.open_files().any(Elf::changed)
    }

    /// Takes the pages of its files out of this process's memory, until they are next needed.
    pub fn release_pages(&self) {
        self.open_files().for_each(Elf::release_pages);
    }

    fn open_files(&self) -> impl Iterator<Item = &Elf> {
        self.program.found.iter().chain(self.debug.get().and_then(|search| search.found.as_ref()))
    }

    /// Whether [`changed`](Self::changed) would notice a change. A small file is copied, and then forgotten.
    pub fn is_watched(&self) -> bool {
        self.program.found.as_ref().is_some_and(Elf::is_watched)
    }

    /// What its user should know: damage that was worked around, and files that could not be verified.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        [Some(&self.program), self.debug.get()]
            .into_iter()
            .flatten()
            .filter_map(|search| search.warning.as_deref())
    }

    /// What a search for its debug files starts from.
    pub(crate) fn as_program(&self) -> Program<'_> {
        Program {
            path: &self.path,
            build_id: self.build_id(),
            elf: self.program.found.as_ref(),
            root: &self.root,
        }
    }

    pub(crate) fn go_table(&self) -> Option<GoTable<'_>> {
        let elf = self.program.found.as_ref()?;
        GoTable::at(elf, (*self.go_layout.get_or_init(|| go::Layout::of(elf)))?)
    }

    fn debug_search(&self) -> &Search {
        self.debug.get_or_init(|| match &self.program.found {
            Some(elf) if elf.has_symbol_table() && elf.has_dwarf() => Search::default(),
            _ => self.finder.debug_file(self.as_program()),
        })
    }

    pub(crate) fn debug_file(&self) -> Option<&Elf> {
        self.debug_search().found.as_ref()
    }

    /// The file that holds its DWARF.
    pub(crate) fn dwarf_file(&self) -> Option<&Elf> {
        self.program
            .found
            .as_ref()
            .filter(|elf| elf.has_dwarf())
            .or_else(|| self.debug_file().filter(|elf| elf.has_dwarf()))
    }

    /// The linker's address for `offset`.
    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        if !self.segments.is_empty() {
            return self.segments.iter().find_map(|segment| segment.address_of(offset));
        }
        // A debug file keeps the addresses of segments but not their offsets. The two differ by a
        // multiple of the alignment, and the mapping began less than that before the code.
        let code = self.debug_file()?.loads.iter().find(|load| load.executable)?;
        let shift = code.segment.address.0.checked_sub(self.mapped_from.0)?;
        offset.0.checked_add(shift - shift.checked_rem(code.alignment)?).map(ElfAddress)
    }

    /// The file offset of the code that belongs at `address`, given that the loader mapped
    /// `known_offset` at `known_address`. `None` if no code of this file belongs there.
    pub fn code_at(
        &self,
        address: Address,
        known_address: Address,
        known_offset: FileOffset,
    ) -> Option<FileOffset> {
        let page = rustix::param::page_size() as u64;
        let loads = self.program.found.as_ref()?.loads.iter().map(|load| load.segment);
        let pages = |segment: Segment| Segment {
            offset: FileOffset(segment.offset.0 - segment.offset.0 % page),
            address: ElfAddress(segment.address.0 - segment.address.0 % page),
            size: segment.size.saturating_add(segment.offset.0 % page),
        };
        let known = loads.map(pages).find_map(|segment| segment.address_of(known_offset))?;
        let address = ElfAddress(address.0.wrapping_sub(known_address.0).wrapping_add(known.0));
        self.segments.iter().find_map(|segment| pages(*segment).offset_of(address))
    }

    /// How to unwind from the instruction at `offset`.
    pub fn rule(&self, offset: FileOffset) -> Rule {
        let Some(elf) = &self.program.found else { return Rule::stop(CutReason::FileMissing) };
        let Some(address) = self.address_of(offset) else { return Rule::stop(CutReason::NoUnwindInfo) };
        let rule = self.unwind.rule(elf, self.go_table(), || self.debug_file(), address);
        let rule = if rule == Rule::TRY_FRAME_POINTER && self.is_frameless(elf, address) {
            Rule::FRAMELESS
        } else {
            rule
        };
        if elf.changed() { Rule::stop(CutReason::FileMissing) } else { rule }
    }

    /// Whether the function around `address` is known, and has made no frame record before that. On aarch64 this is
    /// not needed, since the link register has the caller.
    fn is_frameless(&self, elf: &Elf, address: ElfAddress) -> bool {
        // mov %rsp,%rbp, in the two ways of writing that.
        let sets_frame_pointer =
            |code: &[u8]| code.windows(3).any(|bytes| matches!(bytes, b"\x48\x89\xe5" | b"\x48\x8b\xec"));
        let function =
            || self.symbols().find(address).and_then(|found| self.code(found.start..found.end.min(address)));
        elf.arch() == Arch::X86_64 && function().is_some_and(|code| !sets_frame_pointer(code))
    }

    /// How the call whose last byte is at `call` leads to the function around `callee`, if the code shows that.
    pub fn call_path(&self, call: FileOffset, callee: FileOffset) -> Option<CallPath> {
        let (elf, callee) = (self.program.found.as_ref()?, self.address_of(callee)?);
        let in_go = self.go_table().and_then(|table| Some(table.find(callee)?.bounds.start));
        let start = in_go.or_else(|| Some(self.symbols().find(callee)?.start.0))?;
        unwind::call_path(elf, self.go_table(), self.address_of(call)?, start)
    }

    /// The linker's name for the function at `address`.
    pub fn name(&self, address: Option<ElfAddress>) -> Result<Cow<'_, str>, Unnamed<'_>> {
        self.function(address).map(|function| function.name)
    }

    /// The function at `address`.
    pub fn function(&self, address: Option<ElfAddress>) -> Result<FunctionSymbol<'_>, Unnamed<'_>> {
        let (symbols, miss) = self.symbols.get_or_init(|| self.load_symbols());
        let address = address.ok_or(Unnamed { miss, start: None })?;
        let program = self.program.found.as_ref();
        let start = || Some(ElfAddress(self.unwind.function_at(program?, address)?.start));
        // A label has no size, but does not reach into a later function that the unwind tables know.
        let symbol = symbols
            .find(address)
            .filter(|found| found.has_size || start().is_none_or(|at| at <= found.start));
        // Go's table lies in the mapped file, so the name is copied before the file is checked.
        let from_go = || {
            let function = self.go_table()?.find(address)?;
            let name = String::from_utf8_lossy(function.name).into_owned();
            (!self.changed()).then(|| FunctionSymbol::new(name, Some(function.bounds.start)))
        };
        symbol
            .map(FunctionSymbol::from)
            .or_else(from_go)
            .or_else(|| program?.is_in_plt(address).then(|| FunctionSymbol::new("[lazy binding]@plt", None)))
            .ok_or_else(|| Unnamed { miss, start: start() })
    }

    /// The bounds of the function around `address`.
    pub fn function_around(&self, address: ElfAddress) -> Result<Range<ElfAddress>, CodeError> {
        let elf = self.program.found.as_ref().ok_or(CodeError::NoCode)?;
        let symbol = self.symbols().find(address).filter(|found| found.has_size);
        let from_tables =
            || self.unwind.function_at(elf, address).or_else(|| Some(self.go_table()?.find(address)?.bounds));
        let bounds =
            symbol.map(|found| found.start.0..found.end.0).or_else(from_tables).ok_or(CodeError::NoBounds)?;
        Ok(ElfAddress(bounds.start)..ElfAddress(bounds.end))
    }

    /// The instructions of the function at `bounds`.
    pub fn decode(&self, bounds: Range<ElfAddress>) -> Result<Body, CodeError> {
        let elf = self.program.found.as_ref().ok_or(CodeError::NoCode)?;
        let body =
            Body::decode(elf.arch(), bounds.clone(), elf.bytes_at(bounds.start).ok_or(CodeError::NoCode)?);
        if elf.changed() { Err(CodeError::NoCode) } else { body }
    }

    /// The instruction set and the bytes of the function at `bounds`.
    pub fn bytes(&self, bounds: Range<ElfAddress>) -> Option<(Arch, Vec<u8>)> {
        let elf = self.program.found.as_ref()?;
        let bytes =
            elf.bytes_at(bounds.start)?.get(..bounds.end.0.checked_sub(bounds.start.0)? as usize)?.to_vec();
        (elf.arch() != Arch::Other && !elf.changed()).then(|| (elf.arch(), bytes))
    }

    /// Whether the file asks for the bytes at `address` to be loaded writable.
    pub fn is_writable(&self, address: ElfAddress) -> bool {
        let mut loads = self.program.found.iter().flat_map(|elf| &elf.loads);
        loads.any(|load| load.writable && load.segment.offset_of(address).is_some())
    }

    /// The segment that holds `address` once the file is loaded, be it code or data.
    pub fn segment_around(&self, address: ElfAddress) -> Option<Range<ElfAddress>> {
        let loads = self.program.found.iter().flat_map(|elf| &elf.loads);
        loads
            .map(|load| {
                load.segment.address..ElfAddress(load.segment.address.0.saturating_add(load.memory_size))
            })
            .find(|segment| segment.contains(&address))
    }

    /// The bounds and the linker's name of the static variable at `address`.
    pub fn variable(&self, address: ElfAddress) -> Option<(Range<ElfAddress>, Cow<'_, str>)> {
        let program = self.program.found.as_ref()?;
        let debug = || (!program.has_symbol_table()).then(|| self.debug_file()).flatten();
        let found = self
            .variables
            .get_or_init(|| SymbolTable::of_variables([program].into_iter().chain(debug())))
            .find(address)?;
        Some((found.start..found.end, String::from_utf8_lossy(found.name))).filter(|_| !self.changed())
    }

    pub(crate) fn symbols(&self) -> &SymbolTable {
        &self.symbols.get_or_init(|| self.load_symbols()).0
    }

    fn load_symbols(&self) -> (SymbolTable, Miss) {
        let program = self.program.found.as_ref();
        let has_own = program.is_some_and(Elf::has_symbol_table);
        let debug = if has_own { None } else { self.debug_file().filter(|elf| elf.has_symbol_table()) };
        let packed = program.filter(|_| !has_own && debug.is_none()).and_then(Elf::mini_debug_info);
        let mut symbols = SymbolTable::new(program, debug.or(packed.as_ref()).as_slice());
        if let Some(elf) = program.filter(|_| self.path == Path::new(VDSO)) {
            self.name_jump_targets(elf, &mut symbols);
        }
        if self.changed() {
            return (SymbolTable::default(), MissReason::FileChanged.into());
        }

        let searches = [Some(&self.program), self.debug.get().filter(|_| !has_own)];
        let mut searched: Vec<Attempt> = Vec::new();
        for attempt in searches.into_iter().flatten().flat_map(|search| &search.attempts) {
            if !searched.iter().any(|earlier| earlier.place == attempt.place) {
                searched.push(attempt.clone());
            }
        }
        let reason = match program {
            _ if has_own || debug.is_some() || packed.is_some() => MissReason::NoSymbol,
            Some(elf) if elf.damage.is_some() => MissReason::FileDamaged,
            Some(_) if self.program.from_memory => MissReason::FileMissing,
            Some(_) => MissReason::Stripped,
            None => {
                self.program.rejection.or(self.debug_search().rejection).unwrap_or(MissReason::FileMissing)
            }
        };
        (symbols, Miss { reason, searched })
    }

    /// The vDSO is stripped, and most of what it exports is a jump to the static function that does
    /// the work. That function gets the exported name.
    fn name_jump_targets(&self, elf: &Elf, symbols: &mut SymbolTable) {
        let target = |start: u64| {
            let code = elf.bytes_at(ElfAddress(start))?;
            match (elf.arch(), code) {
                (Arch::X86_64, [0xe9, a, b, c, d, ..]) => {
                    start.checked_add_signed(5 + i64::from(i32::from_le_bytes([*a, *b, *c, *d])))
                }
                (Arch::X86_64, [0xf3, 0x0f, 0x1e, 0xfa, 0xe9, a, b, c, d, ..]) => {
                    start.checked_add_signed(9 + i64::from(i32::from_le_bytes([*a, *b, *c, *d])))
                }
                _ => None,
            }
        };
        let targets: Vec<_> = symbols
            .functions()
            .filter_map(|(range, name)| {
                Some((self.unwind.function_at(elf, ElfAddress(target(range.start)?))?, name.to_vec()))
            })
            .collect();
        for (range, name) in targets {
            symbols.add_function(range, &name);
        }
        symbols.sort();
    }
}
