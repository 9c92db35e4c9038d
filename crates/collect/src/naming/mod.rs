//! Giving frames their names.
//!
//! A symbol is cheap, and every frame gets one, or the reason why not. Lines and inlined functions
//! can cost seconds, so they are a separate step that its callers pace.

mod code;
mod lines;
mod refine;
mod variables;

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::kernel::{Kernel, ModuleFile};
use stallscope_binaries::{Binary, FunctionSymbol, demangle};
use stallscope_recording::{Definition, Frame, FrameId, FunctionName, ModuleId, Names, NamesBuilder, Note};
use stallscope_types::{Address, ElfAddress, FileOffset, Miss, MissReason};

pub(crate) use code::{CodeKeeper, CodeRequest, add_code};
pub(crate) use lines::{LineReader, LineRequest, all_lines};
pub(crate) use refine::refine;
pub(crate) use variables::{VariableRequests, Wanted};

/// How much to find out about each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The function whose machine code it is in.
    Functions,
    /// Its lines and inlined functions too.
    Lines,
}

/// Where the names for a module's frames come from.
#[derive(Clone)]
pub(crate) enum Source {
    File(Arc<Binary>),
    KernelImage(Arc<Kernel>),
    KernelModule(Arc<Kernel>, String),
    /// A module that the kernel's symbols lack, with the address at which it was loaded, and why they do.
    ModuleFile(Arc<ModuleFile>, Address, Miss),
    Missing(Miss),
    /// The pipeline has named them already.
    Pipeline,
}

/// Why a frame has no name, and where its function starts.
type Unnamed<'a> = (Cow<'a, Miss>, Option<u64>);

impl Source {
    fn symbol(&self, offset: u64) -> Option<Result<FunctionSymbol<'_>, Unnamed<'_>>> {
        Some(match self {
            Self::File(binary) => binary
                .function(binary.address_of(FileOffset(offset)))
                .map_err(|unnamed| (Cow::Borrowed(unnamed.miss), unnamed.start.map(|start| start.0))),
            Self::KernelImage(kernel) => kernel.name_in_image(Address(offset)).map_err(|miss| (miss, None)),
            Self::KernelModule(kernel, module) => {
                kernel.name_in_module(Address(offset), module).map_err(|miss| (miss, None))
            }
            Self::ModuleFile(file, start, miss) => {
                file.function(offset.wrapping_sub(start.0)).ok_or_else(|| {
                    let reason = if file.is_found() { MissReason::NoSymbol } else { miss.reason };
                    (
                        Cow::Owned(Miss { reason, searched: [&miss.searched[..], &file.searched].concat() }),
                        None,
                    )
                })
            }
            Self::Missing(miss) => Err((Cow::Borrowed(miss), None)),
            Self::Pipeline => return None,
        })
    }

    /// The file that may have lines for `offset`, and the address to ask it about.
    fn place(&self, offset: u64) -> Option<(&Arc<Binary>, ElfAddress)> {
        match self {
            Self::File(binary) => Some((binary, binary.address_of(FileOffset(offset))?)),
            Self::KernelImage(kernel) => kernel.in_image(Address(offset)),
            _ => None,
        }
    }

    fn warnings(&self) -> Vec<&str> {
        match self {
            Self::File(binary) => binary.warnings().collect(),
            Self::KernelImage(kernel) | Self::KernelModule(kernel, _) => {
                kernel.warning().into_iter().collect()
            }
            Self::ModuleFile(file, ..) => file.warning.as_deref().into_iter().collect(),
            Self::Missing(_) | Self::Pipeline => Vec::new(),
        }
    }
}

/// A batch of names in which each linker's name is demangled once.
#[derive(Default)]
pub(crate) struct Batch {
    names: NamesBuilder,
    functions: FxHashMap<String, FunctionName>,
}

impl Batch {
    fn function(&mut self, raw: &str) -> FunctionName {
        self.functions.get(raw).copied().unwrap_or_else(|| {
            let demangled = demangle(raw);
            let function = self.names.function(&demangled.name, &demangled.parameters);
            *self.functions.entry(raw.to_owned()).or_insert(function)
        })
    }

    fn name(&mut self, frame: FrameId, symbol: &FunctionSymbol<'_>) {
        let function = self.function(&symbol.name);
        self.names.named(frame, function);
        let Some(start) = symbol.start else { return };
        let folded = symbol.folded_names().iter().map(|name| self.names.text(name)).collect();
        let unit = self.names.text(symbol.unit.as_deref().unwrap_or_default());
        self.names.defined(
            frame,
            Definition { start, linker_name: crc32fast::hash(symbol.name.as_bytes()), unit, folded },
        );
    }

    pub(crate) fn take(&mut self) -> Names {
        self.functions.clear();
        self.names.take()
    }
}

/// Names the frames of the modules that it has been told about.
#[derive(Default)]
pub(crate) struct Namer {
    sources: FxHashMap<ModuleId, Source>,
}

impl Namer {
    pub(crate) fn add_sources(&mut self, sources: impl IntoIterator<Item = (ModuleId, Source)>) {
        self.sources.extend(sources);
    }

    pub(crate) fn symbols<'a>(&self, frames: impl Iterator<Item = (FrameId, &'a Frame)>) -> Names {
        let mut batch = Batch::default();
        for (id, frame) in frames {
            match self.sources.get(&frame.module).and_then(|source| source.symbol(frame.offset)) {
                Some(Ok(symbol)) => batch.name(id, &symbol),
                Some(Err((miss, start))) => batch.names.unnamed(id, &miss, start),
                None => {}
            }
        }
        batch.take()
    }

    /// What to ask for the lines of those of `frames` that can have any.
    pub(crate) fn line_requests<'a>(
        &self,
        frames: impl Iterator<Item = (FrameId, &'a Frame)>,
    ) -> Vec<LineRequest> {
        let request = |(id, frame): (FrameId, &Frame)| {
            let (binary, address) = self.sources.get(&frame.module)?.place(frame.offset)?;
            Some(LineRequest { frame: id, module: frame.module, binary: Arc::clone(binary), address })
        };
        frames.filter_map(request).collect()
    }

    pub(crate) fn release_pages(&self) {
        for source in self.sources.values() {
            if let Source::File(binary) = source {
                binary.release_pages();
            }
        }
    }

    /// What the user should know about the files that names came from.
    pub(crate) fn warnings(&self) -> Vec<Note> {
        let mut warnings: Vec<&str> = self.sources.values().flat_map(Source::warnings).collect();
        warnings.sort_unstable();
        warnings.dedup();
        warnings.into_iter().map(|warning| Note::Warning(warning.to_owned())).collect()
    }
}
