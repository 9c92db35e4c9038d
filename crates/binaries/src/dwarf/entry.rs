//! Entries of DWARF, with references that lead across units and files.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, DwAt, DwTag, Dwarf, UnitHeader, UnitRef,
};
use rustc_hash::FxHashMap;

use crate::dwarf::{DwarfStorage, Package, Slice};

/// One file's DWARF.
pub(crate) struct File<'a> {
    dwarf: Arc<Dwarf<Slice<'a>>>,
    headers: Vec<UnitHeader<Slice<'a>>>,
    parsed: RefCell<FxHashMap<usize, Option<Rc<gimli::Unit<Slice<'a>>>>>>,
    supplement: OnceCell<Option<Rc<Self>>>,
}

/// A compilation unit.
#[derive(Clone)]
pub(crate) struct Unit<'a> {
    file: Rc<File<'a>>,
    raw: Rc<gimli::Unit<Slice<'a>>>,
}

/// A type, a variable, a scope or a part of one.
#[derive(Clone)]
pub(crate) struct Entry<'a> {
    pub(crate) unit: Unit<'a>,
    pub(crate) raw: DebuggingInformationEntry<Slice<'a>>,
}

impl<'a> File<'a> {
    pub(crate) fn new(dwarf: Arc<Dwarf<Slice<'a>>>) -> Rc<Self> {
        let mut units = dwarf.units();
        let headers = std::iter::from_fn(|| units.next().ok()?).collect();
        Rc::new(Self { dwarf, headers, parsed: RefCell::default(), supplement: OnceCell::new() })
    }

    pub(crate) fn unit_count(&self) -> usize {
        self.headers.len()
    }

    pub(crate) fn unit(self: &Rc<Self>, index: usize) -> Option<Unit<'a>> {
        let parse = || self.dwarf.unit(*self.headers.get(index)?).ok().map(Rc::new);
        Some(Unit {
            file: Rc::clone(self),
            raw: self.parsed.borrow_mut().entry(index).or_insert_with(parse).clone()?,
        })
    }

    pub(crate) fn unit_around(self: &Rc<Self>, offset: DebugInfoOffset) -> Option<Unit<'a>> {
        self.unit(
            self.headers
                .partition_point(|header| header.debug_info_offset() <= Some(offset))
                .checked_sub(1)?,
        )
    }

    fn entry(self: &Rc<Self>, offset: DebugInfoOffset) -> Option<Entry<'a>> {
        let unit = self.unit_around(offset)?;
        unit.entry(offset.to_unit_offset(&unit.raw.header)?)
    }
}

impl<'a> Unit<'a> {
    pub(crate) fn reader(&self) -> UnitRef<'_, Slice<'a>> {
        self.raw.unit_ref(&self.file.dwarf)
    }

    pub(crate) fn entry(&self, offset: gimli::UnitOffset) -> Option<Entry<'a>> {
        Some(Entry { unit: self.clone(), raw: self.raw.entry(offset).ok()? })
    }

    /// Its entries from the top down.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        let mut cursor = self.raw.entries();
        std::iter::from_fn(move || Some(Entry { unit: self.clone(), raw: cursor.next_dfs().ok()??.clone() }))
    }

    pub(crate) fn covers(&self, address: u64) -> bool {
        self.reader().unit_ranges().is_ok_and(|ranges| covers(ranges, address))
    }

    /// The unit with its entries, which `-gsplit-dwarf` puts in another file.
    pub(crate) fn whole(self, storage: &'a DwarfStorage, package: &Package<'a>) -> Option<Self> {
        let Some(dwo_id) = self.raw.dwo_id else { return Some(self) };
        let path = self.raw.dwo_name().ok()?.and_then(|name| self.reader().attr_string(name).ok());
        let load = SplitDwarfLoad {
            dwo_id,
            comp_dir: self.raw.comp_dir,
            path,
            parent: Arc::clone(&self.file.dwarf),
        };
        let file = File::new(Arc::new(storage.split_unit(&load, package)?));
        let mut units = file.headers.iter().filter_map(|header| file.dwarf.unit(*header).ok());
        let mut raw = units.find(|unit| unit.dwo_id == Some(dwo_id))?;
        raw.copy_relocated_attributes(&self.raw);
        Some(Self { file, raw: Rc::new(raw) })
    }
}

fn covers(mut ranges: gimli::RangeIter<Slice<'_>>, address: u64) -> bool {
    std::iter::from_fn(|| ranges.next().ok()?)
        .any(|range| range.begin != 0 && (range.begin..range.end).contains(&address))
}

impl<'a> Entry<'a> {
    pub(crate) fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub(crate) fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr(name)?.udata_value()
    }

    pub(crate) fn follow(&self, name: DwAt) -> Option<Self> {
        let file = &self.unit.file;
        match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.unit.entry(offset),
            AttributeValue::DebugInfoRef(offset) => file.entry(offset),
            AttributeValue::DebugInfoRefSup(offset) => {
                file.supplement.get_or_init(|| file.dwarf.sup.clone().map(File::new)).as_ref()?.entry(offset)
            }
            _ => None,
        }
    }

    /// Itself, and then the declarations that it completes.
    pub(crate) fn declarations(&self) -> impl Iterator<Item = Self> + use<'a> {
        let earlier = |entry: &Self| {
            entry.follow(gimli::DW_AT_abstract_origin).or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), earlier).take(4)
    }

    pub(crate) fn name(&self) -> Option<String> {
        let own =
            |entry: Self| entry.unit.reader().attr_string(entry.raw.attr_value(gimli::DW_AT_name)?).ok();
        Some(self.declarations().find_map(own)?.to_string_lossy().into_owned())
    }

    pub(crate) fn type_(&self) -> Option<Self> {
        self.declarations().find_map(|entry| entry.follow(gimli::DW_AT_type))
    }

    pub(crate) fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        if let Ok(mut tree) = self.unit.raw.entries_tree(Some(self.raw.offset()))
            && let Ok(root) = tree.root()
        {
            let mut nodes = root.children();
            while let Ok(Some(node)) = nodes.next() {
                children.push(Self { unit: self.unit.clone(), raw: node.entry().clone() });
            }
        }
        children
    }

    pub(crate) fn covers(&self, address: u64) -> bool {
        self.unit.reader().die_ranges(&self.raw).is_ok_and(|ranges| covers(ranges, address))
    }

    pub(crate) fn first_address(&self) -> Option<u64> {
        Some(self.unit.reader().die_ranges(&self.raw).ok()?.next().ok()??.begin)
    }

    /// The operations of the location `name` while the instruction at `address` is next.
    pub(crate) fn location(&self, name: DwAt, address: u64) -> Option<Vec<gimli::Operation<Slice<'a>>>> {
        let value = self.raw.attr_value(name)?;
        let expression = value.exprloc_value().or_else(|| {
            let mut list = self.unit.reader().attr_locations(value).ok()??;
            std::iter::from_fn(|| list.next().ok()?)
                .find(|entry| (entry.range.begin..entry.range.end).contains(&address))
                .map(|entry| entry.data)
        })?;
        let mut operations = expression.operations(self.unit.raw.encoding());
        std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()
    }

    /// Where a static variable lies.
    pub(crate) fn static_address(&self) -> Option<u64> {
        match self.location(gimli::DW_AT_location, 0)?[..] {
            [gimli::Operation::Address { address }] => Some(address),
            [gimli::Operation::AddressIndex { index }] => self.unit.reader().address(index).ok(),
            _ => None,
        }
    }
}
