//! Loading a program's DWARF, from whichever files it is spread over.

pub(crate) mod entry;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use stallscope_types::MissReason;
use typed_arena::Arena;

use crate::Binary;
use crate::elf::Elf;
use crate::find::Rejection;

pub(crate) type Slice<'a> = EndianSlice<'a, RunTimeEndian>;
/// The `.dwp` file, once it has been looked for.
pub(crate) type Package<'a> = OnceCell<Option<DwarfPackage<Slice<'a>>>>;

/// What the parsed DWARF borrows from. It only ever grows.
pub(crate) struct DwarfStorage {
    pub(crate) binary: Arc<Binary>,
    with_variables: bool,
    files: Arena<Elf>,
    inflated: Arena<Vec<u8>>,
    /// The first thing found missing or damaged.
    pub(crate) shortfall: OnceCell<String>,
}

impl DwarfStorage {
    /// `None` if `binary` has no DWARF.
    pub(crate) fn new(binary: Arc<Binary>, with_variables: bool) -> Option<Self> {
        binary.dwarf_file()?;
        Some(Self {
            binary,
            with_variables,
            files: Arena::new(),
            inflated: Arena::new(),
            shortfall: OnceCell::new(),
        })
    }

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

    /// Sections about variables are large, often compressed, and of no use for lines.
    fn dwarf<'a>(
        &'a self,
        elf: &'a Elf,
        name: fn(SectionId) -> Option<&'static str>,
    ) -> Option<Dwarf<Slice<'a>>> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        let unused = |id| {
            matches!(id, DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
                || (!self.with_variables && matches!(id, DebugLoc | DebugLocLists))
        };
        Dwarf::load(|id| self.section(elf, name(id).filter(|_| !unused(id)))).ok()
    }

    pub(crate) fn load(&self) -> Option<Dwarf<Slice<'_>>> {
        let elf = self.binary.dwarf_file()?;
        let mut dwarf = self.dwarf(elf, |id| Some(id.name()))?;
        if let Some((path, search)) = self.binary.finder.supplement(self.binary.as_program(), elf) {
            match search.found.and_then(|found| self.dwarf(self.files.alloc(found), |id| Some(id.name()))) {
                Some(supplement) => dwarf.set_sup(supplement),
                None => self.warn(format!(
                    "its dwz file {} was not found; give its directory with --symbols",
                    path.display()
                )),
            }
        }
        Some(dwarf)
    }

    pub(crate) fn damaged(&self, error: &gimli::Error) {
        let Some(elf) = self.binary.dwarf_file() else { return };
        let start = elf.section(".debug_info").map_or(0, |section| section.segment.offset.0);
        self.warn(format!("the DWARF from byte {start} of {} is damaged ({error})", elf.path.display()));
    }

    /// The part of a compilation unit that `-gsplit-dwarf` left out of the program.
    pub(crate) fn split_unit<'a>(
        &'a self,
        load: &SplitDwarfLoad<Slice<'a>>,
        package: &Package<'a>,
    ) -> Option<Dwarf<Slice<'a>>> {
        let package = package.get_or_init(|| self.package());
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
            _ => Err(Rejection::new(MissReason::BuildIdMismatch, "another build")),
        };
        let Some(elf) = self.binary.finder.split_file(self.binary.as_program(), &path, is_this_unit).found
        else {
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
        let elf = &*self
            .files
            .alloc(self.binary.finder.split_file(self.binary.as_program(), &path, |_| Ok(())).found?);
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
