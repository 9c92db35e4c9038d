//! Names for kernel addresses.
//!
//! Symbols come from a list, as in `/proc/kallsyms`, or from an image. Either is used only if it
//! fits the recorded kernel, because a list for another build gives plausible names that never ran.

mod layout;
mod list;
mod module;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stallscope_host::Host;
use stallscope_types::{Address, Attempt, BuildId, ElfAddress, KernelText, Miss, MissReason};

pub use layout::{is_kernel_address, stray_reason};
pub use list::{ListError, SymbolList};
pub use module::ModuleFile;

use crate::elf::{Elf, raw_symbols};
use crate::find::{Finder, Rejection, Root, Search, same_build};
use crate::{Binary, FunctionSymbol};

/// The symbols by which the various versions of perf, and we, measure the end of a kernel.
const ENDS: [&str; 3] = ["_etext", "_edata", "_end"];

/// A kernel as a recording describes it.
#[derive(Clone, Copy, Debug)]
pub struct RecordedKernel<'a> {
    /// Where its code was loaded, unless it hid that.
    pub text: Option<&'a KernelText>,
    /// Its build id.
    pub build_id: Option<&'a BuildId>,
    /// Its version.
    pub release: Option<&'a str>,
    /// The name of its machine.
    pub hostname: Option<&'a str>,
}

/// The symbols of one kernel, or the reason why there are none.
pub struct Kernel {
    /// Both come with the KASLR offset, which is subtracted from a recorded address before it is looked up.
    list: Option<(SymbolList, u64)>,
    image: Option<(Arc<Binary>, u64)>,
    miss: Miss,
    warning: Option<String>,
}

impl Kernel {
    fn without_symbols(reason: MissReason) -> Self {
        Self { list: None, image: None, miss: reason.into(), warning: None }
    }

    /// A kernel that no sample will land in, so that reading its symbols would be wasted.
    pub fn unsampled() -> Self {
        Self::without_symbols(MissReason::KernelSymbolsHidden)
    }

    /// The kernel that is running now.
    pub fn running(host: &Host) -> Self {
        let mut kernel = Self::without_symbols(MissReason::KernelSymbolsMissing);
        kernel.try_list(&host.kallsyms_path(), |_| Ok(0), true);
        kernel
    }

    /// Looks for the symbols of a recorded kernel.
    pub fn recorded(finder: &Arc<Finder>, recorded: RecordedKernel<'_>) -> Self {
        let unplaced = recorded.text.is_none();
        let reason =
            if unplaced { MissReason::KernelSymbolsHidden } else { MissReason::KernelSymbolsMissing };
        let mut kernel = Self::without_symbols(reason);
        if let Some(path) = &finder.places.kallsyms {
            kernel.try_list(
                path,
                |list| recorded.text.map_or(Ok(0), |text| list_slide(list, text, false)),
                true,
            );
            let doubt = match (&kernel.list, recorded.text) {
                (Some(_), None) => Some("the recording does not say where its kernel lay"),
                (Some(_), Some(KernelText { end: None, .. })) => {
                    Some("only the kernel's first address could be compared")
                }
                (Some((_, 1..)), Some(_)) => {
                    Some("the kernel lay elsewhere, so only its size could be compared")
                }
                _ => None,
            };
            kernel.warning = doubt.map(|doubt| {
                format!(
                    "Kernel names are right only if {} is from the recorded kernel: {doubt}.",
                    path.display()
                )
            });
        }
        if let Some(text) = recorded.text {
            kernel.try_own_lists(finder, recorded, text);
            kernel.try_images(finder, recorded, text);
        } else if let Some(path) = &finder.places.vmlinux {
            kernel.refuse(path, "the recording does not say where its kernel lay".to_owned());
        }
        // A file that the user gave must not be ignored silently, even if another one has the symbols.
        let given = [&finder.places.kallsyms, &finder.places.vmlinux].into_iter().flatten();
        let refused = given
            .filter_map(|path| kernel.miss.searched.iter().find(|attempt| Path::new(&attempt.place) == path));
        let refused =
            refused.map(|attempt| format!("{} is not used: {}.", attempt.place, attempt.outcome)).next();
        Self { warning: refused.or(kernel.warning), ..kernel }
    }

    fn refuse(&mut self, path: &Path, outcome: String) {
        self.miss.searched.push(Attempt { place: path.display().to_string(), outcome });
    }

    /// If `decisive`, what is wrong with this list becomes the reason for all misses.
    fn try_list(
        &mut self,
        path: &Path,
        fit: impl FnOnce(&SymbolList) -> Result<u64, String>,
        decisive: bool,
    ) {
        if self.list.is_some() {
            return;
        }
        let (reason, outcome) = match SymbolList::read(path).map(|list| (fit(&list), list)) {
            Ok((Ok(slide), list)) => return self.list = Some((list, slide)),
            Ok((Err(outcome), _)) => (decisive.then_some(MissReason::KernelSymbolsMismatch), outcome),
            Err(error @ ListError::Hidden) => (Some(MissReason::KernelSymbolsHidden), error.to_string()),
            Err(error) => (None, error.to_string()),
        };
        if self.miss.reason != MissReason::KernelSymbolsMismatch {
            self.miss.reason = reason.unwrap_or(self.miss.reason);
        }
        self.refuse(path, outcome);
    }

    fn try_own_lists(&mut self, finder: &Finder, recorded: RecordedKernel<'_>, text: &KernelText) {
        let host = &finder.host;
        let same_build =
            recorded.build_id.zip(host.kernel_build_id()).map(|(recorded, ours)| recorded.matches(&ours));
        let same_machine = recorded.release.is_some()
            && (recorded.release, recorded.hostname)
                == (host.kernel_release().as_deref(), host.hostname().as_deref());
        match same_build {
            Some(true) => self.try_list(&host.kallsyms_path(), |list| list_slide(list, text, true), false),
            None if same_machine => {
                self.try_list(&host.kallsyms_path(), |list| list_slide(list, text, false), false)
            }
            Some(false) => self.refuse(&host.kallsyms_path(), "this machine runs another kernel".to_owned()),
            None => self.refuse(
                &host.kallsyms_path(),
                "nothing shows that this machine runs the same kernel".to_owned(),
            ),
        }
        if let Some(cached) = recorded.build_id.and_then(|id| finder.in_perf_cache(id)) {
            self.try_list(&cached.join("kallsyms"), |list| list_slide(list, text, true), false);
        }
    }

    fn try_images(&mut self, finder: &Arc<Finder>, recorded: RecordedKernel<'_>, text: &KernelText) {
        let check = |elf: &Elf| {
            recorded.build_id.map_or(Ok(()), |id| same_build(elf, id))?;
            image_slide(elf, text, recorded.build_id.is_some()).map(drop)
        };
        let (mut search, ours) = (Search::default(), Root::default());
        if let Some(path) = &finder.places.vmlinux {
            search.try_path(&ours, path, check);
            if search.rejection == Some(MissReason::BuildIdMismatch) {
                self.miss.reason = MissReason::KernelSymbolsMismatch;
            }
        }
        if let Some(id) = recorded.build_id {
            finder.try_symbol_directories(&mut search, None, Some(id), check);
            // An image takes a gigabyte, so it is not searched for elsewhere or downloaded when a list will do.
            if self.list.is_none() {
                finder.try_system_directories(&mut search, &ours, id, check);
                if let Some(release) = recorded.release {
                    search.try_path(
                        &ours,
                        &PathBuf::from(format!("/usr/lib/debug/boot/vmlinux-{release}")),
                        check,
                    );
                }
                finder.try_debuginfod(&mut search, id, "debuginfo", check);
            }
        }
        self.miss.searched.append(&mut search.attempts);
        if let Some(elf) = &search.found
            && let Ok(slide) = image_slide(elf, text, true)
        {
            let path = elf.path.clone();
            self.image = Some((Arc::new(Binary::new(&path, None, search, ours, finder)), slide));
        }
    }

    /// Its list of symbols, if the addresses in that are the recorded ones.
    pub fn list(&self) -> Option<&SymbolList> {
        self.list.as_ref().filter(|(_, slide)| *slide == 0).map(|(list, _)| list)
    }

    /// Its image, and the linker's address there for a recorded one.
    pub fn in_image(&self, address: Address) -> Option<(&Arc<Binary>, ElfAddress)> {
        self.image.as_ref().map(|(image, slide)| (image, ElfAddress(address.0.wrapping_sub(*slide))))
    }

    /// What its user should know about the symbols that they gave.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// The function at an address that the recording puts in the kernel's image.
    pub fn name_in_image(&self, address: Address) -> Result<FunctionSymbol<'_>, Cow<'_, Miss>> {
        if let Some(name) =
            self.in_image(address).and_then(|(image, address)| image.function(Some(address)).ok())
        {
            return Ok(name);
        }
        let Some((list, slide)) = &self.list else {
            return Err(if self.image.is_some() {
                Cow::Owned(MissReason::NoSymbol.into())
            } else {
                Cow::Borrowed(&self.miss)
            });
        };
        let address = Address(address.0.wrapping_sub(*slide));
        let found = list.find(address).filter(|(_, module)| module.is_empty() || *slide == 0);
        found.map(|(name, _)| FunctionSymbol::new(name, list.start_of(address))).ok_or_else(|| {
            let reason = match list.kernel_text() {
                // The list was cut off.
                _ if list.address_of("_etext").is_none() && list.last_address() < Some(address) => {
                    MissReason::KernelSymbolsMissing
                }
                Some(text) if address < text.start || text.end.is_some_and(|end| address >= end) => {
                    stray_reason(address, text.start, [])
                }
                _ if !list.has_locals() => MissReason::KernelSymbolsPartial,
                _ => MissReason::NoSymbol,
            };
            Cow::Owned(reason.into())
        })
    }

    /// The function at an address that the recording puts in `module`. Modules land somewhere else
    /// at each boot, so only a list from the same boot can say.
    pub fn name_in_module(
        &self,
        address: Address,
        module: &str,
    ) -> Result<FunctionSymbol<'_>, Cow<'_, Miss>> {
        // A System.map has no modules at all.
        let Some(list) = self.list().filter(|list| list.has_modules()) else {
            let has_other_symbols = self.list.is_some() || self.image.is_some();
            let reason = if has_other_symbols { MissReason::KernelSymbolsMissing } else { self.miss.reason };
            return Err(Cow::Owned(Miss { reason, searched: self.miss.searched.clone() }));
        };
        let found = list.find(address).filter(|(_, found)| *found == module);
        let reason = if list.has_locals() {
            MissReason::KernelModuleUnloaded
        } else {
            MissReason::KernelSymbolsPartial
        };
        found
            .map(|(name, _)| FunctionSymbol::new(name, list.start_of(address)))
            .ok_or(Cow::Owned(reason.into()))
    }
}

fn list_slide(list: &SymbolList, text: &KernelText, same_build: bool) -> Result<u64, String> {
    let anchor = list
        .address_of(&text.anchor)
        .ok_or_else(|| format!("another kernel, or cut off: it lacks {}", text.anchor))?;
    let mut ends: Vec<Address> = ENDS.iter().filter_map(|name| list.address_of(name)).collect();
    // Some versions of perf end the kernel a page or two after its last symbol.
    let last = list.last_address().unwrap_or_default().0;
    ends.extend(
        [last, (last | 0xfff).wrapping_add(1), (last.wrapping_sub(1) | 0xfff).wrapping_add(0x1001)]
            .map(Address),
    );
    layout::slide(text, anchor, &ends, same_build)
}

fn image_slide(elf: &Elf, text: &KernelText, same_build: bool) -> Result<u64, Rejection> {
    let address_of = |name: &str| raw_symbols::address_of(elf, name).map(|address| Address(address.0));
    let anchor = address_of(&text.anchor).ok_or(Rejection::lacking("it has no kernel symbols"))?;
    let ends: Vec<Address> = ENDS.into_iter().filter_map(address_of).collect();
    layout::slide(text, anchor, &ends, same_build)
        .map_err(|outcome| Rejection::new(MissReason::BuildIdMismatch, outcome))
}
