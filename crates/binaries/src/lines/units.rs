//! Reading only the compilation units that samples land in.
//!
//! addr2line parses the start of every unit before it answers anything, which for thousands of units
//! costs far more than the answers. So it is shown one unit at a time. That is sound only for a
//! unit that refers to no other, since such references count from the start of the section; for
//! the rest it is shown everything.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use addr2line::Context;
use gimli::{DebugInfoOffset, Dwarf, EndianSlice, Section, UnitHeader};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Slice;

type Shared<'a> = Result<Rc<Context<Slice<'a>>>, gimli::Error>;

pub(super) struct Units<'a> {
    dwarf: Dwarf<Slice<'a>>,
    /// The addresses of each unit, in order.
    index: Vec<(Range<u64>, DebugInfoOffset)>,
    single: RefCell<FxHashMap<DebugInfoOffset, Shared<'a>>>,
    whole: OnceCell<Shared<'a>>,
}

impl<'a> Units<'a> {
    /// Also returns the damage, if any, at which indexing stopped.
    pub(super) fn new(dwarf: Dwarf<Slice<'a>>) -> (Self, Option<gimli::Error>) {
        let mut index = Vec::new();
        let damage = build_index(&dwarf, &mut index).err();
        // Functions that the linker dropped are left at address zero.
        index.retain(|(range, _)| range.start != 0 && !range.is_empty());
        index.sort_unstable_by_key(|(range, _)| range.start);
        (Self { dwarf, index, single: RefCell::default(), whole: OnceCell::new() }, damage)
    }

    /// The unit that covers `address`, and a context that knows it.
    pub(super) fn context(&self, address: u64) -> Option<(DebugInfoOffset, Shared<'a>)> {
        let before = &self.index[..self.index.partition_point(|(range, _)| range.start <= address)];
        let (_, offset) = before.iter().rev().take(8).find(|(range, _)| range.contains(&address))?;
        Some((*offset, self.single.borrow_mut().entry(*offset).or_insert_with(|| self.open(*offset)).clone()))
    }

    fn open(&self, offset: DebugInfoOffset) -> Shared<'a> {
        let header = self.dwarf.debug_info.header_from_offset(offset)?;
        let mut view = self.view();
        if self.dwarf.sup.is_some() || self.refers_to_others(&header)? {
            return self.whole.get_or_init(|| Context::from_dwarf(view).map(Rc::new)).clone();
        }
        let unit =
            self.dwarf.debug_info.reader().range_from(offset.0..).range_to(..header.length_including_self());
        view.debug_info = unit.into();
        view.debug_aranges = EndianSlice::new(&[], gimli::Reader::endian(&unit)).into();
        Context::from_dwarf(view).map(Rc::new)
    }

    pub(super) fn view(&self) -> Dwarf<Slice<'a>> {
        Dwarf {
            sup: self.dwarf.sup.clone(),
            abbreviations_cache: gimli::AbbreviationsCache::new(),
            ..self.dwarf
        }
    }

    fn refers_to_others(&self, header: &UnitHeader<Slice<'a>>) -> Result<bool, gimli::Error> {
        let abbreviations = self.dwarf.abbreviations(header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() {
            let attributes = entries.read_abbreviation()?.map_or(&[][..], |entry| entry.attributes());
            let names_a_function =
                |name| matches!(name, gimli::DW_AT_abstract_origin | gimli::DW_AT_specification);
            if attributes
                .iter()
                .any(|spec| spec.form() == gimli::DW_FORM_ref_addr && names_a_function(spec.name()))
            {
                return Ok(true);
            }
            entries.skip_attributes(attributes)?;
        }
        Ok(false)
    }
}

/// The table of address ranges is the quick way, but some compilers write none.
fn build_index(
    dwarf: &Dwarf<Slice<'_>>,
    index: &mut Vec<(Range<u64>, DebugInfoOffset)>,
) -> Result<(), gimli::Error> {
    let (mut listed, mut tables) = (FxHashSet::default(), dwarf.debug_aranges.headers());
    while let Ok(Some(table)) = tables.next() {
        let (mut entries, unit) = (table.entries(), table.debug_info_offset());
        listed.insert(unit);
        while let Ok(Some(entry)) = entries.next() {
            index.push((entry.range().begin..entry.range().end, unit));
        }
    }
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let Some(offset) = header.debug_info_offset().filter(|offset| !listed.contains(offset)) else {
            continue;
        };
        let mut ranges = dwarf.unit_ranges(&dwarf.unit(header)?)?;
        while let Some(range) = ranges.next()? {
            index.push((range.begin..range.end, offset));
        }
    }
    Ok(())
}
