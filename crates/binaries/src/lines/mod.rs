//! Source lines and inlined functions, from DWARF in any of its layouts.

mod units;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use stallscope_types::ElfAddress;

use crate::Binary;
use crate::dwarf::{Package, Slice, Storage};
use units::Units;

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

struct Parsed<'a> {
    units: Option<Units<'a>>,
    package: Package<'a>,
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
        Some(Self(Cell::new(Storage::new(binary, false)?, |storage| {
            let (units, damage) = storage.load().map(Units::new).unzip();
            damage.flatten().inspect(|error| storage.damaged(error));
            Parsed { units, package: Package::new() }
        })))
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
                            lookup =
                                continuation.resume(storage.split_unit(&load, &parsed.package).map(Arc::new));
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
