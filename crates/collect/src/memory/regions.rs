//! What holds the data at an address: a static variable, or else a mapping.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_binaries::demangle;
use stallscope_perf::{FileIdentity, Sample};
use stallscope_recording::{Data, ModuleId, Region, RegionId, SharedMemory};
use stallscope_stacks::{DataMapping, InFile, Machine, Mapped, Ranges, Stacks};
use stallscope_types::{Address, Arch, ElfAddress, Timestamp};

const RESCAN_INTERVAL: Duration = Duration::from_millis(250);

/// The regions of one segment.
#[derive(Default)]
pub(super) struct Regions {
    pub(super) data: Data,
    /// By the number of each mapping. One becomes a region once something in it is accessed.
    mappings: FxHashMap<u64, RegionId>,
    /// The variables seen so far in each module, at each distance that it was loaded from its own addresses.
    statics: FxHashMap<(ModuleId, u64), Ranges<(RegionId, bool)>>,
    unknown: Option<RegionId>,
    rescanned: Timestamp,
}

/// What an address belongs to.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    pub(super) region: RegionId,
    /// For a static variable, its module and the address there.
    pub(super) variable: Option<(ModuleId, ElfAddress)>,
}

impl Regions {
    /// What holds `address` in the process of `sample`; `None` if that is known to have nothing there.
    pub(super) fn owner<M: Machine>(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut M,
        sample: &Sample<'_>,
        address: Address,
    ) -> Option<Owner> {
        let pid = sample.task.pid;
        if let Some(in_file) = stacks.static_data_at(machine, pid, address) {
            return Some(self.static_owner(&in_file, address));
        }
        // No record tells of memory that `mremap` has moved.
        let is_mapped = matches!(stacks.data_mapping_at(pid, address), DataMapping::Mapped(..));
        if M::IS_LIVE && !is_mapped && sample.time.since(self.rescanned) > RESCAN_INTERVAL {
            self.rescanned = sample.time;
            stacks.rescan_process(machine, pid);
        }
        let regions = &mut self.data.regions;
        let region = match stacks.data_mapping_at(pid, address) {
            DataMapping::Mapped(number, mapped) => *self
                .mappings
                .entry(number)
                .or_insert_with(|| regions.push(describe(&mapped, stack_pointer(sample)))),
            DataMapping::Unmapped if M::IS_LIVE => return None,
            _ => *self.unknown.get_or_insert_with(|| {
                regions.push(Region { mapping: "[unknown]".to_owned(), ..Region::default() })
            }),
        };
        Some(Owner { region, variable: None })
    }

    fn static_owner(&mut self, in_file: &InFile, address: Address) -> Owner {
        let (module, inside) = (in_file.module, in_file.address);
        let bias = address.0.wrapping_sub(inside.0);
        let known = self.statics.entry((module, bias)).or_default();
        let (region, is_variable) = known.get(address).copied().unwrap_or_else(|| {
            let (bounds, symbol) = in_file.binary.variable(inside).unzip();
            let (start, end) = bounds
                .map_or((inside.0, inside.0.saturating_add(1)), |bounds| (bounds.start.0, bounds.end.0));
            let (start, end) = (Address(start.wrapping_add(bias)), Address(end.wrapping_add(bias)));
            let region = Region {
                mapping: in_file.path(),
                symbol: symbol.map(|raw| demangle(&raw).name),
                start,
                shared: None,
            };
            // All that has no symbol shares one region, which is kept at address zero.
            let is_variable = region.symbol.is_some();
            let nameless = known.get(Address(0)).copied().filter(|_| !is_variable);
            let entry = nameless.unwrap_or_else(|| (self.data.regions.push(region), is_variable));
            let (start, end) = if is_variable { (start, end) } else { (Address(0), Address(1)) };
            known.set(start, end, Some(entry));
            entry
        });
        Owner { region, variable: is_variable.then_some((module, inside)) }
    }
}

fn stack_pointer(sample: &Sample<'_>) -> Option<Address> {
    let registers = sample.registers?;
    registers.get(if registers.likely_arch() == Arch::X86_64 { 7 } else { 31 }).map(Address)
}

fn describe(mapped: &Mapped, stack_pointer: Option<Address>) -> Region {
    let mapping = match mapped.path.to_str() {
        Some("" | "//anon") if stack_pointer.is_some_and(|top| (mapped.start..mapped.end).contains(&top)) => {
            "[stack]".to_owned()
        }
        Some("" | "//anon") => "[anonymous]".to_owned(),
        Some("/dev/zero") if mapped.shared => "[anonymous, shared]".to_owned(),
        _ => mapped.path.to_string_lossy().into_owned(),
    };
    let (device, inode) = match mapped.identity {
        FileIdentity::Inode { major, minor, inode } => (u64::from(major) << 32 | u64::from(minor), inode),
        // The first System V segment has inode zero.
        _ => (0, 0),
    };
    let is_shared = mapped.shared && (inode != 0 || mapping.starts_with("/SYSV"));
    Region {
        mapping,
        symbol: None,
        start: mapped.start,
        shared: is_shared.then_some(SharedMemory { device, inode, offset: mapped.offset.0 }),
    }
}
