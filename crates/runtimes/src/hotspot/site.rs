//! What is known of one instruction in a blob.
//!
//! A compiled method has a descriptor for each call and each safepoint. That points to a chain of scopes, from the
//! innermost method that is inlined there. An instruction without a descriptor is given the next one that it comes to, much
//! as in the JVM's own profiler. A call without one, as for the slow path of an unlock, says who holds a lock. So it is given
//! only the methods that the descriptors on both of its sides agree on.

use super::blob::{Blob, CompiledMethod, Kind};
use super::shape::{LOOKAHEAD, Shape, ends_in_call, first_jump, shape};
use super::stream::Stream;
use super::vm_structs::VmStructs;
use crate::Memory;

const LARGEST_DESCRIPTOR_TABLE: u64 = 4 << 20;
const DEEPEST_INLINING: usize = 128;
/// Three numbers take no more.
const SCOPE_BYTES: u64 = 15;
const LONGEST_CALL: u64 = 5;
/// On the way to a descriptor, so many jumps are followed, each within so many bytes.
const MOST_JUMPS: usize = 4;
const LONGEST_RUN: u64 = 1024;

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

/// The address of each descriptor of `method`, which starts at `code`, and the offset of its innermost scope. In order.
fn descriptors(
    memory: &dyn Memory,
    structs: &VmStructs,
    method: &CompiledMethod,
    code: u64,
) -> Option<Vec<(u64, u32)>> {
    let (start, stride) = (method.descriptors.start, structs.size("PcDesc").filter(|size| *size > 0)?);
    let table =
        memory.fields(start, method.descriptors.end.checked_sub(start)?.min(LARGEST_DESCRIPTOR_TABLE))?;
    let (place, scope) =
        (structs.field("PcDesc::_pc_offset")?, structs.field("PcDesc::_scope_decode_offset")?);
    let descriptor = |index: u64| {
        // The first is a sentinel, at -1.
        let offset = u64::try_from(table.u32(place.checked_add(index * stride)?)?.cast_signed()).ok()?;
        Some((code.checked_add(offset)?, table.u32(scope.checked_add(index * stride)?)?))
    };
    Some((0..table.0.len() as u64 / stride).filter_map(descriptor).collect())
}

/// The index of the first of `descriptors` that the instruction at `address` comes to. One is at the end of what it describes.
fn next_descriptor(memory: &dyn Memory, descriptors: &[(u64, u32)], blob: &Blob, mut address: u64) -> usize {
    let after = |address: u64| descriptors.partition_point(|(own, _)| *own <= address);
    for _ in 0..MOST_JUMPS {
        let distance =
            descriptors.get(after(address)).map_or(LOOKAHEAD, |(own, _)| own.saturating_sub(address));
        let code = memory.up_to(address, distance.min(LONGEST_RUN));
        match code.and_then(|code| first_jump(&code.0, address)) {
            Some(target) if blob.code.contains(&target) => address = target,
            _ => break,
        }
    }
    after(address)
}

/// The outer methods that two chains share. The place in the innermost of those is known only if they share that too.
fn common(one: &[Scope], other: &[Scope]) -> Vec<Scope> {
    let mut shared = Vec::new();
    for (one, other) in one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| one.0 == other.0) {
        shared.insert(0, (one.0, one.1.filter(|_| one == other)));
        if one != other {
            break;
        }
    }
    shared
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
        let descriptors = descriptors(memory, structs, method, blob.code.start).unwrap_or_default();
        let scopes_of = |index: usize| scopes(memory, version, method, descriptors.get(index)?.1);
        let exact =
            descriptors.binary_search_by_key(&address, |(own, _)| *own).ok().filter(|_| !is_interrupted);
        let next = || next_descriptor(memory, &descriptors, blob, address);
        let scopes = match exact {
            Some(index) => scopes_of(index),
            // Nothing is inlined into a prologue or an epilogue.
            None if matches!(shape, Shape::Bare(_) | Shape::Record(0)) => None,
            None if is_interrupted => scopes_of(next()),
            None => {
                let next = next();
                next.checked_sub(1)
                    .and_then(scopes_of)
                    .zip(scopes_of(next))
                    .map(|(before, after)| common(&before, &after))
            }
        };
        let (scopes, has_descriptor) =
            (scopes.unwrap_or_else(|| vec![(method.method, None)]), exact.is_some());
        Some(Self { scopes, has_descriptor, follows_call, shape })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_between_two_inlined_methods_is_in_neither() {
        let (first, second) =
            ([(1, Some(3)), (8, Some(5)), (9, Some(7))], [(2, Some(0)), (8, Some(6)), (9, Some(7))]);
        assert_eq!(common(&first, &second), [(8, None), (9, Some(7))]);
        assert_eq!(common(&first, &first), first);
    }
}
