//! Where the names for a module's frames come from.

use std::borrow::Cow;
use std::sync::Arc;

use stallscope_binaries::kernel::{Kernel, ModuleFile};
use stallscope_binaries::{Binary, FunctionSymbol};
use stallscope_types::{Address, ElfAddress, FileOffset, Miss, MissReason};

#[derive(Clone)]
pub(crate) enum NameSource {
    File(Arc<Binary>),
    KernelImage(Arc<Kernel>),
    KernelModule(Arc<Kernel>, String),
    /// A module that the kernel's symbols lack, with the address at which it was loaded, and why they do.
    ModuleFile(Arc<ModuleFile>, Address, Miss),
    Missing(Miss),
    /// They are named as they are interned, since their names depend on the moment.
    Interner,
}

/// Why a frame has no name, and where its function starts.
type Unnamed<'a> = (Cow<'a, Miss>, Option<u64>);

impl NameSource {
    pub(crate) fn symbol(&self, offset: u64) -> Option<Result<FunctionSymbol<'_>, Unnamed<'_>>> {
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
            Self::Interner => return None,
        })
    }

    /// The file that may have lines for `offset`, and the address to ask it about.
    pub(crate) fn place(&self, offset: u64) -> Option<(&Arc<Binary>, ElfAddress)> {
        match self {
            Self::File(binary) => Some((binary, binary.address_of(FileOffset(offset))?)),
            Self::KernelImage(kernel) => kernel.in_image(Address(offset)),
            _ => None,
        }
    }

    pub(crate) fn warnings(&self) -> Vec<&str> {
        match self {
            Self::File(binary) => binary.warnings().collect(),
            Self::KernelImage(kernel) | Self::KernelModule(kernel, _) => {
                kernel.warning().into_iter().collect()
            }
            Self::ModuleFile(file, ..) => file.warning.as_deref().into_iter().collect(),
            Self::Missing(_) | Self::Interner => Vec::new(),
        }
    }
}
