//! Source lines and inlined functions, from DWARF in any of its layouts, or else from Go's table.

mod declarations;
mod units;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use stallscope_types::ElfAddress;

use crate::dwarf::entry::File;
use crate::dwarf::{DwarfStorage, Package, Slice};
use crate::{Binary, SourceLine};
use declarations::Declarations;
use units::Units;

struct Parsed<'a> {
    units: Option<Units<'a>>,
    package: Package<'a>,
    declarations: Declarations<'a>,
}

self_cell::self_cell! {
    struct Cell {
        owner: DwarfStorage,
        #[not_covariant]
        dependent: Parsed,
    }
}

/// The lines of one program. It parses each compilation unit when that is first asked about, and
/// keeps it, so drop it to get the memory back.
pub struct Lines {
    dwarf: Option<Cell>,
    binary: Arc<Binary>,
}

impl Lines {
    /// Opens the lines of `binary`, if it has any.
    pub fn open(binary: Arc<Binary>) -> Option<Self> {
        let dwarf = DwarfStorage::new(Arc::clone(&binary), false).map(|storage| {
            Cell::new(storage, |storage| {
                let (units, damage) = storage.load().map(Units::new).unzip();
                damage.flatten().inspect(|error| storage.damaged(error));
                Parsed { units, package: Package::new(), declarations: Declarations::default() }
            })
        });
        (dwarf.is_some() || binary.go_table().is_some()).then_some(Self { dwarf, binary })
    }

    /// The source of the instruction at `address`: each inlined function, innermost first, and then
    /// the function that they were inlined into. Empty if nothing covers it.
    pub fn at(&self, address: ElfAddress) -> Vec<SourceLine> {
        let from_dwarf = self
            .dwarf
            .as_ref()
            .and_then(|cell| cell.with_dependent(|storage, parsed| parsed.at(storage, address)));
        let from_go = || self.binary.go_table()?.find(address)?.source(address);
        from_dwarf.filter(|lines| !lines.is_empty()).or_else(from_go).unwrap_or_default()
    }

    /// The program's path, and the first part of its DWARF that was found missing or damaged.
    pub fn shortfall(&self) -> Option<(&Path, &str)> {
        Some((&self.binary.path, self.dwarf.as_ref()?.borrow_owner().shortfall.get()?))
    }
}

impl<'a> Parsed<'a> {
    fn at(&self, storage: &'a DwarfStorage, address: ElfAddress) -> Option<Vec<SourceLine>> {
        let units = self.units.as_ref()?;
        let (unit, context) = units.context(address.0)?;
        let context = context.inspect_err(|error| storage.damaged(error)).ok()?;
        let mut lookup = context.find_frames(address.0);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => {
                    break frames.inspect_err(|error| storage.damaged(error)).ok()?;
                }
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(storage.split_unit(&load, &self.package).map(Arc::new));
                }
            }
        };
        self.declarations.file.get_or_init(|| File::new(Arc::new(units.view())));
        let lines = std::iter::from_fn(|| frames.next().ok()?).map(|frame| {
            let function = frame.function.and_then(|function| function.raw_name().ok().map(Cow::into_owned));
            let declaration = frame
                .dw_die_offset
                .and_then(|entry| self.declarations.of(storage, &self.package, (unit, entry)));
            SourceLine {
                function,
                file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
                line: frame.location.and_then(|location| location.line),
                declaration: declaration.unwrap_or_default(),
            }
        });
        Some(lines.collect())
    }
}
