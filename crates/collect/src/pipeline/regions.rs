//! What holds the data at an address: a static variable, or else a mapping.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_binaries::demangle;
use stallscope_perf::FileIdentity;
use stallscope_recording::{Data, ModuleId, Region, RegionId, SharedMemory};
use stallscope_types::{Address, ElfAddress, Pid, Timestamp};

use super::Pipeline;
use super::ranges::Ranges;
use super::tasks::Mapping;
use super::world::{Mapped, World};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// A mapping of data. It becomes a region of the recording once something in it is accessed.
pub(super) struct DataMapping {
    mapped: Mapped,
    id: OnceCell<RegionId>,
}

#[derive(Default)]
pub(super) struct Regions {
    pub(super) data: Data,
    /// The variables seen so far in each module, at each distance that it was loaded from its own addresses.
    statics: FxHashMap<(ModuleId, u64), Ranges<(RegionId, bool)>>,
    unknown: Option<RegionId>,
    looked_again: Timestamp,
}

/// What an address belongs to.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    pub(super) region: RegionId,
    /// For a static variable, its module and the address there.
    pub(super) variable: Option<(ModuleId, ElfAddress)>,
}

impl DataMapping {
    fn describe(&self, stack_pointer: Option<Address>) -> Region {
        let mapped = &self.mapped;
        let mapping = match mapped.path.to_str() {
            Some("" | "//anon")
                if stack_pointer.is_some_and(|top| (mapped.start..mapped.end).contains(&top)) =>
            {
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
}

impl Pipeline {
    pub(super) fn map_data(&mut self, mapped: Mapped) {
        let (data, start, end) = (&mut self.tasks.process(mapped.pid).data, mapped.start, mapped.end);
        Rc::make_mut(data).set(start, end, Some(Rc::new(DataMapping { mapped, id: OnceCell::new() })));
    }

    /// `None` if the process is known to have nothing at `address`.
    pub(super) fn owner<W: World>(
        &mut self,
        world: &mut W,
        pid: Pid,
        address: Address,
        stack_pointer: Option<Address>,
    ) -> Option<Owner> {
        self.static_owner(world, pid, address).or_else(|| {
            // No record tells of memory that `mremap` has moved.
            let process = self.tasks.process(pid);
            if process.data.get(address).is_none()
                && self.latest.since(self.regions.looked_again) > LOOK_AGAIN_AFTER
                && W::IS_LIVE
            {
                (process.is_known, self.regions.looked_again) = (false, self.latest);
                self.look_at_process(world, pid);
            }
            let (process, Regions { data, unknown, .. }) = (self.tasks.process(pid), &mut self.regions);
            let region = match process.data.get(address) {
                Some(mapping) => {
                    *mapping.id.get_or_init(|| data.regions.push(mapping.describe(stack_pointer)))
                }
                None if W::IS_LIVE && process.is_known => return None,
                None => *unknown.get_or_insert_with(|| {
                    data.regions.push(Region { mapping: "[unknown]".to_owned(), ..Region::default() })
                }),
            };
            Some(Owner { region, variable: None })
        })
    }

    /// A file's data lies beside its code, and the part that starts as zero is mapped without the file's name.
    fn static_owner(&mut self, world: &mut impl World, pid: Pid, address: Address) -> Option<Owner> {
        let (mappings, time) = (Rc::clone(&self.tasks.process(pid).mappings), self.latest);
        mappings.beside(address).find_map(|(end, mapping)| {
            let Mapping::File(file, base) = mapping else { return None };
            let binary = self.files.binary(world, file, time);
            let code = binary.segments().iter().rfind(|code| base.0.wrapping_add(code.offset.0) < end.0)?;
            let bias = base.0.wrapping_add(code.offset.0).wrapping_sub(code.address.0);
            let inside = ElfAddress(address.0.wrapping_sub(bias));
            binary.segment_around(inside)?;
            let module = self.files.module(world, &mut self.frames, file, time).0;
            let known = self.regions.statics.entry((module, bias)).or_default();
            let (region, is_variable) = known.get(address).copied().unwrap_or_else(|| {
                let (bounds, symbol) = binary.variable(inside).unzip();
                let (start, end) = bounds
                    .map_or((inside.0, inside.0.saturating_add(1)), |bounds| (bounds.start.0, bounds.end.0));
                let (start, end) = (Address(start.wrapping_add(bias)), Address(end.wrapping_add(bias)));
                let region = Region {
                    mapping: file.path(),
                    symbol: symbol.map(|raw| demangle(&raw).name),
                    start,
                    shared: None,
                };
                // All that has no symbol shares one region, which is kept at address zero.
                let is_variable = region.symbol.is_some();
                let nameless = known.get(Address(0)).copied().filter(|_| !is_variable);
                let entry = nameless.unwrap_or_else(|| (self.regions.data.regions.push(region), is_variable));
                if is_variable {
                    known.set(start, end, Some(entry))
                } else {
                    known.set(Address(0), Address(1), Some(entry))
                }
                entry
            });
            Some(Owner { region, variable: is_variable.then_some((module, inside)) })
        })
    }
}
