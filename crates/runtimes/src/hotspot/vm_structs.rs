//! The tables in which a JVM states the layout of its own structures.

use rustc_hash::FxHashMap;

use crate::Memory;
use crate::memory::Fields;

/// For each table, the variables that hold its address, the size of its entries, and the offsets within those.
pub(super) const EXPORTS: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];
const MOST_ENTRIES: u64 = 8192;
const LARGEST_ENTRY: u64 = 256;
/// No structure that is read whole is larger.
const LARGEST_TYPE: u64 = 1024;

/// The offset of each field and the address of each static one, as `Type::_field`, and the size of each type.
pub(super) struct VmStructs {
    fields: FxHashMap<String, u64>,
    sizes: FxHashMap<String, u64>,
}

/// The entries of a table, each with the name that is at `name` in it. One without a name ends it.
fn entries(memory: &dyn Memory, [table, stride, name]: [u64; 3]) -> impl Iterator<Item = (String, Fields)> {
    let mut last = (0, String::new());
    (0..MOST_ENTRIES).map_while(move |index| {
        let stride = Some(stride).filter(|stride| (8..=LARGEST_ENTRY).contains(stride))?;
        let entry = memory.fields(table.checked_add(index * stride)?, stride)?;
        let address = entry.word(name).filter(|address| *address != 0)?;
        if address != last.0 {
            last = (address, memory.c_string(address)?);
        }
        Some((last.1.clone(), entry))
    })
}

impl VmStructs {
    /// `exports` has the address of each of the [`EXPORTS`]. Until the library has been initialised, this fails.
    pub(super) fn read(memory: &dyn Memory, exports: &[u64]) -> Option<Self> {
        let values: Vec<u64> =
            exports.iter().map(|address| memory.word(*address, 0u16)).collect::<Option<_>>()?;
        let [fields, stride, owner, name, is_static, offset, address, types, type_stride, type_name, size] =
            values.try_into().ok()?;
        let field = |(owner, entry): (String, Fields)| {
            let value = entry.word(if entry.u32(is_static)? == 0 { offset } else { address })?;
            Some((format!("{owner}::{}", memory.c_string(entry.word(name)?)?), value))
        };
        let size = |(name, entry): (String, Fields)| Some((name, entry.word(size)?));
        let structs = Self {
            fields: entries(memory, [fields, stride, owner]).filter_map(field).collect(),
            sizes: entries(memory, [types, type_stride, type_name]).filter_map(size).collect(),
        };
        // The last of each table that are needed.
        structs.field("Abstract_VM_Version::_s_vm_release").filter(|address| *address != 0)?;
        structs.size("nmethod").map(|_| structs)
    }

    pub(super) fn field(&self, name: &str) -> Option<u64> {
        self.fields.get(name).copied()
    }

    /// One that has moved, or been renamed.
    pub(super) fn either(&self, name: &str, other: &str) -> Option<u64> {
        self.field(name).or_else(|| self.field(other))
    }

    pub(super) fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied().filter(|size| *size <= LARGEST_TYPE)
    }

    /// The value of a static pointer, unless that is null.
    pub(super) fn pointer(&self, memory: &dyn Memory, name: &str) -> Option<u64> {
        memory.pointer(self.field(name)?, 0u16)
    }

    /// The JDK's version, once the JVM is ready to run Java.
    pub(super) fn running_version(&self, memory: &dyn Memory) -> Option<u32> {
        self.pointer(memory, "AbstractInterpreter::_code")?;
        let major = memory.u32(self.field("Abstract_VM_Version::_vm_major_version")?, 0u16)?;
        // Until JDK 9 HotSpot had numbers of its own, and JDK 8 came with its 25.
        let has_own_numbers = self.field("Abstract_VM_Version::_vm_security_version").is_none();
        Some(if has_own_numbers { 7 + u32::from(major == 25) } else { major })
    }
}
