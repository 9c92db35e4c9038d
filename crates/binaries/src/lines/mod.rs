//! Source lines and inlined functions, from DWARF in any of its layouts.

mod units;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use stallscope_types::{ElfAddress, MissReason};
use typed_arena::Arena;

use crate::Binary;
use crate::elf::Elf;
use crate::find::Refusal;
use units::Units;

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// One level of the source at an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// The function that the line is in, by its linker's name if it has one.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line.
    pub line: Option<u32>,
}

/// What the parsed DWARF borrows from. It only ever grows.
struct Storage {
    binary: Arc<Binary>,
    files: Arena<Elf>,
    inflated: Arena<Vec<u8>>,
    /// The first thing found missing or damaged.
    shortfall: OnceCell<String>,
}

struct Parsed<'a> {
    units: Option<Units<'a>>,
    package: OnceCell<Option<DwarfPackage<Slice<'a>>>>,
}

self_cell::self_cell! {
    struct Cell {
        owner: Storage,
        #[not_covariant]
        dependent: Parsed,
    }
}

/// The DWARF of one program. It parses each compilation unit when that is first asked about, and
/// keeps it, so drop it to get the memory back.
pub struct Lines(Cell);

impl Lines {
    /// Opens the DWARF of `binary`, if it has any.
    pub fn open(binary: Arc<Binary>) -> Option<Self> {
        binary.dwarf_file()?;
        let storage =
            Storage { binary, files: Arena::new(), inflated: Arena::new(), shortfall: OnceCell::new() };
        Some(Self(Cell::new(storage, |storage| Parsed { units: storage.units(), package: OnceCell::new() })))
    }

    /// The source of the instruction at `address`: each inlined function, innermost first, and then
    /// the function that they were inlined into. Empty if the DWARF does not cover it.
    pub fn at(&self, address: ElfAddress) -> Vec<SourceLine> {
        self.0
            .with_dependent(|storage, parsed| {
                let context = parsed
                    .units
                    .as_ref()?
                    .context(address.0)?
                    .inspect_err(|error| storage.damaged(error))
                    .ok()?;
                let mut lookup = context.find_frames(address.0);
                let mut frames = loop {
                    match lookup {
                        LookupResult::Output(frames) => {
                            break frames.inspect_err(|error| storage.damaged(error)).ok()?;
                        }
                        LookupResult::Load { load, continuation } => {
                            lookup = continuation.resume(storage.split_unit(&load, parsed).map(Arc::new));
                        }
                    }
                };
                let lines = std::iter::from_fn(|| frames.next().ok()?).map(|frame| SourceLine {
                    function: frame
                        .function
                        .and_then(|function| function.raw_name().ok().map(Cow::into_owned)),
                    file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
                    line: frame.location.and_then(|location| location.line),
                });
                Some(lines.collect())
            })
            .unwrap_or_default()
    }

    /// The program's path, and the first part of its DWARF that was found missing or damaged.
    pub fn shortfall(&self) -> Option<(&Path, &str)> {
        let storage = self.0.borrow_owner();
        Some((&storage.binary.path, storage.shortfall.get()?))
    }
}

impl Storage {
    fn warn(&self, what: String) {
        self.shortfall.get_or_init(|| what);
    }

    fn section<'a>(&'a self, elf: &'a Elf, name: Option<&str>) -> Result<Slice<'a>, gimli::Error> {
        let bytes = match name.and_then(|name| elf.section_data(name)) {
            Some(Ok(Cow::Borrowed(bytes))) => bytes,
            Some(Ok(Cow::Owned(bytes))) => self.inflated.alloc(bytes),
            Some(Err(damage)) => {
                self.warn(format!("in {}, {damage}", elf.path.display()));
                &[]
            }
            None => &[],
        };
        Ok(EndianSlice::new(bytes, elf.gimli_endian()))
    }

    /// Sections about variables are large, often compressed, and of no use here.
    fn dwarf<'a>(
        &'a self,
        elf: &'a Elf,
        name: fn(SectionId) -> Option<&'static str>,
    ) -> Option<Dwarf<Slice<'a>>> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        let unused =
            |id| matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
        Dwarf::load(|id| self.section(elf, name(id).filter(|_| !unused(id)))).ok()
    }

    fn units(&self) -> Option<Units<'_>> {
        let elf = self.binary.dwarf_file()?;
        let mut dwarf = self.dwarf(elf, |id| Some(id.name()))?;
        if let Some((path, search)) = self.binary.finder.supplement(&self.binary, elf) {
            match search.found.and_then(|found| self.dwarf(self.files.alloc(found), |id| Some(id.name()))) {
                Some(supplement) => dwarf.set_sup(supplement),
                None => self.warn(format!(
                    "its dwz file {} was not found; give its directory with --symbols",
                    path.display()
                )),
            }
        }
        let (units, damage) = Units::new(dwarf);
        damage.inspect(|error| self.damaged(error));
        Some(units)
    }

    fn damaged(&self, error: &gimli::Error) {
        let Some(elf) = self.binary.dwarf_file() else { return };
        let start = elf.section(".debug_info").map_or(0, |section| section.segment.offset.0);
        self.warn(format!("the DWARF from byte {start} of {} is damaged ({error})", elf.path.display()));
    }

    /// The part of a compilation unit that `-gsplit-dwarf` left out of the program.
    fn split_unit<'a>(
        &'a self,
        load: &SplitDwarfLoad<Slice<'a>>,
        parsed: &Parsed<'a>,
    ) -> Option<Dwarf<Slice<'a>>> {
        let package = parsed.package.get_or_init(|| self.package());
        if let Some(unit) =
            package.as_ref().and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?)
        {
            return Some(unit);
        }
        let part =
            |part: Option<Slice<'a>>| Path::new(OsStr::from_bytes(part.map_or(&[], |part| part.slice())));
        let path = part(load.comp_dir).join(part(load.path));
        let is_this_unit = |elf: &Elf| match split_unit_id(elf) {
            Some(id) if id == load.dwo_id => Ok(()),
            _ => Err(Refusal::new(MissReason::BuildIdMismatch, "another build")),
        };
        let Some(elf) = self.binary.finder.split_file(&self.binary, &path, is_this_unit).found else {
            self.warn(format!("no matching {} was found; give its directory with --symbols", path.display()));
            return None;
        };
        let mut dwarf = self.dwarf(self.files.alloc(elf), SectionId::dwo_name)?;
        dwarf.make_dwo(&load.parent);
        Some(dwarf)
    }

    fn package(&self) -> Option<DwarfPackage<Slice<'_>>> {
        let mut path: PathBuf = self.binary.path.clone();
        path.as_mut_os_string().push(".dwp");
        let elf = &*self.files.alloc(self.binary.finder.split_file(&self.binary, &path, |_| Ok(())).found?);
        DwarfPackage::load(|id| self.section(elf, id.dwo_name()), EndianSlice::new(&[], elf.gimli_endian()))
            .ok()
    }
}

fn split_unit_id(elf: &Elf) -> Option<gimli::DwoId> {
    let load = |id: SectionId| {
        Ok::<_, ()>(id.dwo_name().and_then(|name| elf.section_data(name)?.ok()).unwrap_or_default())
    };
    let sections = gimli::DwarfSections::load(load).ok()?;
    let mut dwarf = sections.borrow(|section| EndianSlice::new(section, elf.gimli_endian()));
    dwarf.file_type = gimli::DwarfFileType::Dwo;
    let mut headers = dwarf.units();
    std::iter::from_fn(|| headers.next().ok()?).find_map(|header| dwarf.unit(header).ok()?.dwo_id)
}
