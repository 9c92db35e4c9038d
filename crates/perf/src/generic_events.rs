//! The events that the kernel defines for every machine.

use perf_event_open_sys::bindings as sys;

/// In the order of their numbers. A name after a bar is another spelling.
pub(crate) const HARDWARE: [&str; 10] = [
    "cycles|cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches|branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend|idle-cycles-frontend",
    "stalled-cycles-backend|idle-cycles-backend",
    "ref-cycles",
];

pub(crate) const SOFTWARE: [&str; 12] = [
    "cpu-clock",
    "task-clock",
    "page-faults|faults",
    "context-switches|cs",
    "cpu-migrations|migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];

const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const ACCESSES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// The spellings, type and number of each.
pub(crate) fn all() -> impl Iterator<Item = (String, u32, u64)> {
    let numbered = |names: &'static [&str], kind: u32| {
        names.iter().zip(0..).map(move |(name, number)| ((*name).to_owned(), kind, number))
    };
    let caches = CACHES.into_iter().zip(0..).flat_map(|(cache, number)| {
        ACCESSES.as_flattened().iter().zip(0u64..).map(move |(access, index)| {
            (
                format!("{cache}-{access}"),
                sys::PERF_TYPE_HW_CACHE,
                number | (index / 2) << 8 | (index % 2) << 16,
            )
        })
    });
    numbered(&HARDWARE, sys::PERF_TYPE_HARDWARE)
        .chain(numbered(&SOFTWARE, sys::PERF_TYPE_SOFTWARE))
        .chain(caches)
}
