//! Finding the allocator in a file, and the instructions at which its calls begin and end.

use rustc_hash::FxHashMap;
use stallscope_binaries::CallEnd;
use stallscope_binaries::code::Probe;
use stallscope_bpf::probe::is_emulated;
use stallscope_bpf::sampler::AllocatorProbe;
use stallscope_bpf::sampler::AllocatorSite::{
    self, CountAndSize, Frees, Maps, PassesOn, Remaps, Resizes, ResizesArray, Returns, SizeFirst, SizeSecond,
    SizeThird, Unmaps,
};
use stallscope_host::Host;
use stallscope_types::ElfAddress;

use crate::image::Image;

/// What jemalloc's names start with where it is compiled into a program, as in redis and in Rust.
const PREFIXES: [&str; 2] = ["je_", "_rjem_"];

/// What the arguments of the function with this linker's `name` are, if it is an allocator's.
fn site_of(name: &str) -> Option<AllocatorSite> {
    Some(match name {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => SizeFirst,
        "memalign" | "aligned_alloc" => SizeSecond,
        "calloc" => CountAndSize,
        "posix_memalign" => SizeThird,
        "realloc" | "rallocx" => Resizes,
        "reallocarray" => ResizesArray,
        "free" | "dallocx" | "sdallocx" => Frees,
        "mmap" | "mmap64" => Maps,
        "munmap" => Unmaps,
        "mremap" => Remaps,
        // Parts that a compiler has split off have a dot, and `Pv` after the size is the placement form.
        _ if name.contains('.') || name.ends_with("mPv") || name.ends_with("PvS_") => return None,
        _ if name.starts_with("_Znwm") || name.starts_with("_Znam") => SizeFirst,
        _ if name.starts_with("_ZdlPv") || name.starts_with("_ZdaPv") => Frees,
        _ => return None,
    })
}

/// The probes for the allocator in `image`, with those of `malloc` and `free` first; none if it has no allocator. The error
/// is why it cannot be probed, as a clause.
pub(super) fn sites(host: &Host, image: &Image) -> Result<Vec<AllocatorProbe>, String> {
    let mut functions: FxHashMap<ElfAddress, (usize, AllocatorSite)> = FxHashMap::default();
    let mut has_basics = [false; 2];
    image.binary.for_each_function(|function| {
        let name = function.name.split('@').next().unwrap_or_default();
        let name = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let Some(site) = site_of(name).filter(|_| !function.is_resolver) else { return };
        let rank = ["malloc", "free"].iter().position(|basic| *basic == name);
        rank.inspect(|rank| has_basics[*rank] = true);
        let known = functions.entry(function.start).or_insert((usize::MAX, site));
        known.0 = known.0.min(rank.unwrap_or(usize::MAX));
    });
    // The loader has a little allocator for its own start.
    if has_basics != [true; 2] || image.name().starts_with("ld-linux") {
        return Ok(Vec::new());
    }
    let mut probes: Vec<(usize, Probe, AllocatorSite)> = Vec::new();
    for (start, (rank, site)) in functions {
        let name = || image.binary.name(Some(start)).unwrap_or_default();
        let found = image.binary.call_ends(start).map_err(|error| format!("in its {}, {error}", name()))?;
        let has_result = ![Frees, Unmaps].contains(&site);
        probes.extend(found.into_iter().filter_map(|(probe, end)| match end {
            CallEnd::Entry => Some((rank, probe, site)),
            CallEnd::Return => has_result.then_some((rank, probe, Returns)),
            CallEnd::FirstArgument => has_result.then_some((rank, probe, PassesOn)),
        }));
    }
    probes.sort_by_key(|(rank, probe, _)| (probe.address, *rank));
    probes.dedup_by_key(|(_, probe, _)| probe.address);
    let all: Vec<Probe> = probes.iter().map(|(_, probe, _)| *probe).collect();
    if let Some(probe) = all.iter().find(|probe| !probe.is_probeable || image.is_writable(probe.address)) {
        return Err(format!("the kernel cannot probe its instruction at {:#x}", probe.address.0));
    } else if !image.runs_unchanged(host, &all) {
        return Err("its code has been patched, as by a debugger or another tracer".to_owned());
    }
    probes.sort_by_key(|(rank, ..)| *rank);
    let in_file = |(_, Probe { address, .. }, site)| {
        let code = image.binary.code(address..ElfAddress(address.0 + 4)).unwrap_or_default();
        Some(AllocatorProbe {
            offset: image.binary.offset_of(address)?,
            site,
            is_emulated: is_emulated(code),
        })
    };
    Ok(probes.into_iter().filter_map(in_file).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_new_and_delete_counts_but_the_placing_ones() {
        let sites = ["_ZnamSt11align_val_t", "_ZdlPvm", "_ZnwmPv", "_ZdlPvS_", "_Znwm.cold"].map(site_of);
        assert_eq!(sites, [Some(SizeFirst), Some(Frees), None, None, None]);
    }
}
