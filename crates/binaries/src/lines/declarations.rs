//! Where the functions at an instruction are declared, which tells apart those that share a name.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, UnitOffset};
use rustc_hash::FxHashMap;

use crate::Declaration;
use crate::dwarf::entry::{Entry, File, Unit};
use crate::dwarf::{DwarfStorage, Package};

#[derive(Default)]
pub(super) struct Declarations<'a> {
    pub(super) file: OnceCell<Rc<File<'a>>>,
    units: RefCell<FxHashMap<DebugInfoOffset, Option<Unit<'a>>>>,
}

impl<'a> Declarations<'a> {
    /// That of the function, inlined or not, which has `entry` in the unit at `unit`.
    pub(super) fn of(
        &self,
        storage: &'a DwarfStorage,
        package: &Package<'a>,
        (unit, entry): (DebugInfoOffset, UnitOffset),
    ) -> Option<Declaration> {
        let open = || self.file.get()?.unit_around(unit)?.whole(storage, package);
        let entry = self.units.borrow_mut().entry(unit).or_insert_with(open).as_ref()?.entry(entry)?;
        // Where the linker folded functions of several units, the entry may be another unit's.
        matches!(entry.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine).then_some(())?;
        let line = entry.declarations().find_map(|entry| entry.number(gimli::DW_AT_decl_line));
        Some(Declaration {
            file: entry.declarations().find_map(|entry| declared_file(&entry)),
            line: line.and_then(|line| line.try_into().ok()).filter(|line| *line > 0),
            entry: Some((unit.0 as u64, entry.declarations().last()?.raw.offset().0 as u64)),
        })
    }
}

fn declared_file(entry: &Entry<'_>) -> Option<String> {
    let AttributeValue::FileIndex(index) = entry.raw.attr_value(gimli::DW_AT_decl_file)? else { return None };
    let unit = entry.unit.reader();
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [directory, Some(file.path_name())].into_iter().flatten();
    let parts = unit.comp_dir.into_iter().chain(parts.filter_map(|part| unit.attr_string(part).ok()));
    let path: PathBuf = parts.map(|part| part.to_string_lossy().into_owned()).collect();
    path.into_os_string().into_string().ok()
}
