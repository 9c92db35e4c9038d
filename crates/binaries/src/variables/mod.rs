//! The variable and member at an address, or behind a pointer, from DWARF.

mod path;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use gimli::Operation;
use gimli::constants as dw;
use rustc_hash::FxHashMap;
use stallscope_types::ElfAddress;

use crate::Binary;
use crate::code::{Flow, Origin, PointerLocation};
use crate::dwarf::entry::{Entry, File, Unit};
use crate::dwarf::{DwarfStorage, Package};
pub use path::DataName;

struct Parsed<'a> {
    file: Option<Rc<File<'a>>>,
    package: Package<'a>,
    /// The static variables of the units that have been searched, by address.
    statics: RefCell<FxHashMap<u64, Entry<'a>>>,
    searched: RefCell<Vec<bool>>,
}

self_cell::self_cell! {
    struct Cell {
        owner: DwarfStorage,
        #[not_covariant]
        dependent: Parsed,
    }
}

/// The variables of one program. It keeps what it has parsed, so drop it to get the memory back.
pub struct Variables(Cell);

impl Variables {
    /// Opens the DWARF of `binary`, if it has any.
    pub fn open(binary: Arc<Binary>) -> Option<Self> {
        Some(Self(Cell::new(DwarfStorage::new(binary, true)?, |storage| {
            let file = storage.load().map(|dwarf| File::new(Arc::new(dwarf)));
            let searched = RefCell::new(vec![false; file.as_ref().map_or(0, |file| file.unit_count())]);
            Parsed { file, package: Package::new(), statics: RefCell::default(), searched }
        })))
    }

    /// The name and member of the static variable at `address`, such as `slots[3].count`. The search
    /// starts at the unit with the code at `near`, and ends once `should_continue` returns false.
    pub fn at(
        &self,
        address: ElfAddress,
        near: Option<ElfAddress>,
        should_continue: &dyn Fn() -> bool,
    ) -> Option<DataName> {
        self.0.with_dependent(|storage, parsed| {
            let (variable, offset) = parsed.static_at(storage, address, near, should_continue)?;
            Some(path::path(&variable.type_()?, offset, false).name(&variable.name()?))
        })
    }

    /// The start of a function that holds an inlined copy of one called `name`, without its scope.
    pub fn inlined_into(&self, name: &str, should_continue: &dyn Fn() -> bool) -> Option<ElfAddress> {
        self.0.with_dependent(|storage, parsed| {
            let file = parsed.file.as_ref()?;
            let is_it = |entry: &Entry<'_>| {
                entry.tag() == dw::DW_TAG_inlined_subroutine
                    && entry.name().is_some_and(|own| {
                        own.split('<').next().and_then(|own| own.rsplit('.').next()) == Some(name)
                    })
            };
            (0..file.unit_count()).take_while(|_| should_continue()).find_map(|index| {
                let unit = file.unit(index)?.whole(storage, &parsed.package)?;
                let mut copies = unit.entries().filter(is_it);
                copies.find_map(|copy| {
                    Some(storage.binary.function_around(ElfAddress(copy.first_address()?)).ok()?.start)
                })
            })
        })
    }

    /// The type and member that the instruction around `address` reaches through a pointer, such as
    /// `Stats.hits`. For a call, that is a lock or an atomic that it is given first.
    pub fn behind(&self, address: ElfAddress, should_continue: &dyn Fn() -> bool) -> Option<DataName> {
        self.0.with_dependent(|storage, parsed| {
            let body = storage.binary.decode(storage.binary.function_around(address).ok()?).ok()?;
            let index = body.index_around(address)?;
            let unit =
                parsed.file.as_ref()?.unit(parsed.unit_around(address)?)?.whole(storage, &parsed.package)?;
            let function = unit
                .entries()
                .find(|entry| entry.tag() == dw::DW_TAG_subprogram && entry.covers(address.0))?;
            let pointees = |origin: Origin| {
                let variables = match origin.location {
                    PointerLocation::Static(place) => {
                        parsed.static_at(storage, place, Some(address), should_continue).into_iter().collect()
                    }
                    _ => locals(&storage.binary, &function, &origin),
                };
                variables.into_iter().filter_map(move |(variable, inside)| {
                    let ((mut loads, last), first) =
                        (origin.way.steps(), path::pointee(&variable.type_()?, inside)?);
                    path::through_pointer(
                        &loads.try_fold(first, |type_, from| path::loaded_pointee(&type_, from))?,
                        last,
                    )
                })
            };
            let is_call = body.instructions[index].flow == Flow::Call;
            // A pointer to the atomic itself says less than one to what holds it.
            let mut origins = body.origins(index);
            // A variable in memory stays where it is, so asking about it once is enough.
            origins.dedup_by(|a, b| {
                matches!(a.location, PointerLocation::Static(_)) && (a.location, a.way) == (b.location, b.way)
            });
            let candidates =
                origins.into_iter().flat_map(pointees).filter(|(_, path)| path.is_opaque || !is_call);
            let (type_, path) = candidates
                .min_by_key(|(_, path)| std::cmp::Reverse(path.text.matches(['.', '[']).count()))?;
            Some(path.name(&type_))
        })
    }
}

impl<'a> Parsed<'a> {
    fn unit_around(&self, address: ElfAddress) -> Option<usize> {
        let file = self.file.as_ref()?;
        (0..file.unit_count()).find(|index| file.unit(*index).is_some_and(|unit| unit.covers(address.0)))
    }

    fn static_at(
        &self,
        storage: &'a DwarfStorage,
        address: ElfAddress,
        near: Option<ElfAddress>,
        should_continue: &dyn Fn() -> bool,
    ) -> Option<(Entry<'a>, u64)> {
        let (start, file) = (storage.binary.variable(address)?.0.start.0, self.file.as_ref()?);
        let known = || Some((self.statics.borrow().get(&start)?.clone(), address.0 - start));
        known().or_else(|| {
            let order = near.and_then(|near| self.unit_around(near)).into_iter().chain(0..file.unit_count());
            let unsearched =
                order.filter(|index| !std::mem::replace(&mut self.searched.borrow_mut()[*index], true));
            unsearched.take_while(|_| should_continue()).find_map(|index| {
                self.search(&file.unit(index)?.whole(storage, &self.package)?);
                known()
            })
        })
    }

    fn search(&self, unit: &Unit<'a>) {
        let variables = unit.entries().filter(|entry| entry.tag() == dw::DW_TAG_variable);
        self.statics
            .borrow_mut()
            .extend(variables.filter_map(|variable| Some((variable.static_address()?, variable))));
    }
}

/// The variables of `function` that the pointer of `origin` is part of, each with the pointer's offset in it.
fn locals<'a>(binary: &Binary, function: &Entry<'a>, origin: &Origin) -> Vec<(Entry<'a>, u64)> {
    let at = origin.at.0;
    let frame_base = match function.location(dw::DW_AT_frame_base, at).as_deref() {
        Some([Operation::Register { register }]) => u8::try_from(register.0).ok().zip(Some(0)),
        Some([Operation::CallFrameCFA]) => {
            binary.offset_of(origin.at).and_then(|offset| binary.rule(offset).frame_address())
        }
        _ => None,
    };
    let place =
        |variable: &Entry<'a>| match (&variable.location(dw::DW_AT_location, at)?[..], origin.location) {
            (
                [Operation::Register { register }]
                | [Operation::Register { register }, Operation::Piece { .. }, ..],
                PointerLocation::Register(wanted),
            ) => (register.0 == u16::from(wanted)).then_some(0),
            ([Operation::FrameOffset { offset }], PointerLocation::StackSlot(register, slot)) => {
                let (_, base) = frame_base.filter(|(base, _)| *base == register)?;
                u64::try_from(slot.checked_sub(base.checked_add(*offset)?)?).ok()
            }
            _ => None,
        };
    let (mut scopes, mut found) = (vec![function.clone()], Vec::new());
    while let Some(scope) = scopes.pop() {
        for child in scope.children() {
            match child.tag() {
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                    found.extend(place(&child).map(|inside| (child, inside)))
                }
                dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine if child.covers(at) => {
                    scopes.push(child)
                }
                _ => {}
            }
        }
    }
    found
}
