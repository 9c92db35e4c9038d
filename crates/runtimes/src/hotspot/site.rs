//! What is known of one instruction in a blob.
//!
//! A compiled method has a descriptor for each call and each safepoint. That points to a chain of scopes, from the
//! innermost method that is inlined there. An instruction without a descriptor is given the next one, as in the JVM's own
//! profiler.

use super::blob::{Blob, CompiledMethod, Kind};
use super::shape::{LOOKAHEAD, Shape, ends_in_call, shape};
use super::stream::Stream;
use super::vm_structs::VmStructs;
use crate::Memory;

const LARGEST_DESCRIPTOR_TABLE: u64 = 4 << 20;
const DEEPEST_INLINING: usize = 128;
/// Three numbers take no more.
const SCOPE_BYTES: u64 = 15;
const LONGEST_CALL: u64 = 5;

/// A `Method`'s address, and the index of a bytecode in it.
pub(super) type Scope = (u64, Option<u32>);

pub(super) struct Site {
    /// Innermost first. A stub has none.
    pub(super) scopes: Vec<Scope>,
    /// Whether the JVM itself can walk the stack from here, so that the frame is whole.
    pub(super) has_descriptor: bool,
    pub(super) follows_call: bool,
    pub(super) shape: Shape,
}

/// The first descriptor from `offset` on: its own offset, and that of its innermost scope.
fn descriptor(
    memory: &dyn Memory,
    structs: &VmStructs,
    method: &CompiledMethod,
    offset: u64,
) -> Option<(u64, u32)> {
    let (start, stride) = (method.descriptors.start, structs.size("PcDesc").filter(|size| *size > 0)?);
    let table =
        memory.fields(start, method.descriptors.end.checked_sub(start)?.min(LARGEST_DESCRIPTOR_TABLE))?;
    let (place, scope) =
        (structs.field("PcDesc::_pc_offset")?, structs.field("PcDesc::_scope_decode_offset")?);
    (0..table.0.len() as u64 / stride).find_map(|index| {
        // The first is a sentinel, at -1.
        let own = u64::try_from(table.u32(place.checked_add(index * stride)?)?.cast_signed()).ok()?;
        (own >= offset).then_some((own, table.u32(scope.checked_add(index * stride)?)?))
    })
}

/// Each scope is the offset of the next, the number of its method, and one more than its index.
fn scopes(memory: &dyn Memory, version: u32, method: &CompiledMethod, mut next: u32) -> Option<Vec<Scope>> {
    let mut scopes = Vec::new();
    while next != 0 && scopes.len() < DEEPEST_INLINING {
        let bytes = memory.up_to(method.scopes.checked_add(next.into())?, SCOPE_BYTES)?;
        let mut stream = Stream::new(&bytes.0, version);
        next = stream.number()?;
        let address = memory.pointer(method.metadata, 8 * u64::from(stream.number()?.checked_sub(1)?))?;
        scopes.push((address, Some(stream.number()?.saturating_sub(1))));
    }
    scopes.last().is_some_and(|(outermost, _)| *outermost == method.method).then_some(scopes)
}

impl Site {
    /// That at `address`, where a thread was interrupted or else will return to.
    pub(super) fn read(
        memory: &dyn Memory,
        (structs, version): (&VmStructs, u32),
        blob: &Blob,
        address: u64,
        is_interrupted: bool,
    ) -> Option<Self> {
        let code = memory.up_to(address.checked_sub(LONGEST_CALL)?, LONGEST_CALL + LOOKAHEAD)?.0;
        let (before, after) = code.split_at_checked(LONGEST_CALL as usize)?;
        let (follows_call, shape) = (ends_in_call(before), shape(after, blob.frame_bytes));
        let Kind::Method(method) = &blob.kind else {
            return Some(Self { scopes: Vec::new(), has_descriptor: false, follows_call, shape });
        };
        // A descriptor is at the end of what it describes.
        let offset = address.checked_sub(blob.code.start)?;
        let found = descriptor(memory, structs, method, offset + u64::from(is_interrupted));
        let has_descriptor = !is_interrupted && found.is_some_and(|(own, _)| own == offset);
        // Nothing is inlined into a prologue or an epilogue.
        let has_frame = has_descriptor || !matches!(shape, Shape::Bare(_) | Shape::Record(0));
        let scopes =
            found.filter(|_| has_frame).and_then(|(_, first)| scopes(memory, version, method, first));
        let scopes = scopes.unwrap_or_else(|| vec![(method.method, None)]);
        Some(Self { scopes, has_descriptor, follows_call, shape })
    }
}
