//! Names for the code of a kernel module, from its `.ko` file.
//!
//! The file's symbols count from the start of their sections. The kernel lays the executable ones end to end from the
//! module's address, in the order of the file, and leaves out those that it frees after loading.

use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use stallscope_types::{Attempt, BuildId, ElfAddress, MissReason};

use crate::FunctionSymbol;
use crate::elf::symbols::SymbolTable;
use crate::elf::{Elf, ElfError, read_up_to};
use crate::find::{Finder, Rejection, Root, Search, same_build};

const LARGEST_MODULE: u64 = 1 << 30;
/// The kernel gives these another size as it loads a module, so nothing shows where later sections lie.
const RESIZED_SECTIONS: [&str; 2] = [".plt", ".text.ftrace_trampoline"];

/// The symbols of one module, or the reason why there are none.
pub struct ModuleFile {
    symbols: Option<SymbolTable>,
    /// Where it was looked for.
    pub searched: Vec<Attempt>,
    /// What the user should know if the file was taken on trust.
    pub warning: Option<String>,
}

impl ModuleFile {
    /// Looks for the module `name`, which the recorded machine had at `path`.
    pub fn find(finder: &Finder, name: &str, path: &Path, build_id: Option<&BuildId>) -> Self {
        let check = |elf: &Elf| {
            build_id.map_or(Ok(()), |id| same_build(elf, id))?;
            elf.has_symbol_table()
                .then_some(())
                .ok_or(Rejection::new(MissReason::Stripped, "it has no symbol table"))
        };
        let (mut search, ours) = (Search::default(), Root::default());
        let mut try_path = |root: &Root, path: &Path| {
            search.try_with(&root.show(path).to_string_lossy(), || {
                let elf = open(root.open(path).map_err(ElfError::Io)?, path)?;
                check(&elf).map(|()| elf)
            });
        };
        if path.is_absolute() {
            finder.sysroot().inspect(|sysroot| try_path(sysroot, path));
            build_id.inspect(|_| try_path(&ours, path));
        }
        let stems = [name.to_owned(), name.replace('_', "-")];
        let names = stems
            .iter()
            .flat_map(|stem| ["", ".xz", ".zst", ".gz", ".debug"].map(|end| format!("{stem}.ko{end}")));
        names
            .flat_map(|name| finder.given_files(&OsString::from(name)))
            .for_each(|given| try_path(&ours, given));
        if let Some(id) = build_id {
            finder.in_perf_cache(id).inspect(|cached| try_path(&ours, &cached.join("elf")));
            finder.try_symbol_directories(&mut search, None, Some(id), check);
            finder.try_system_directories(&mut search, &ours, id, check);
            finder.try_debuginfod(&mut search, id, "debuginfo", check);
        }
        let warning = search.found.as_ref().filter(|_| build_id.is_none()).map(|elf| {
            format!(
                "The recording has no build id for the module {name}, so nothing shows that {} is the build that ran.",
                elf.path.display()
            )
        });
        Self { symbols: search.found.map(symbols), searched: search.attempts, warning }
    }

    /// The function that lies `offset` bytes from the module's address.
    pub fn function(&self, offset: u64) -> Option<FunctionSymbol<'_>> {
        self.symbols.as_ref()?.find(ElfAddress(offset)).map(FunctionSymbol::from)
    }

    /// Whether the file was found.
    pub fn is_found(&self) -> bool {
        self.symbols.is_some()
    }
}

fn open(file: File, path: &Path) -> Result<Elf, ElfError> {
    let packed = BufReader::new(&file);
    let bytes = match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => read_up_to(lzma_rust2::XzReader::new(packed, false), LARGEST_MODULE),
        Some("zst") => read_up_to(zstd::Decoder::with_buffer(packed)?, LARGEST_MODULE),
        Some("gz") => read_up_to(flate2::bufread::GzDecoder::new(packed), LARGEST_MODULE),
        _ => return Elf::open(file, path.to_owned()),
    };
    Elf::parse(bytes.ok_or(ElfError::Damaged("compressed content", 0))?.into(), path.to_owned())
}

fn symbols(elf: Elf) -> SymbolTable {
    let mut end = Some(0u64);
    let starts: Vec<Option<u64>> = (elf.sections.iter())
        .map(|section| {
            end = end.filter(|_| !RESIZED_SECTIONS.contains(&section.name.as_str()));
            let stays = section.executable && !section.name.starts_with(".init");
            let start = end.filter(|_| stays)?.checked_next_multiple_of(section.alignment.max(1))?;
            end = start.checked_add(section.segment.size);
            Some(start)
        })
        .collect();
    SymbolTable::of_relocatable(&elf, &starts)
}
