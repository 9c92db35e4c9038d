//! The addresses of the sampled blocks that have not been freed.
//!
//! Every `free` asks for its block here, so a counting filter answers most with one load. An address is added before the
//! program has it, and removed before the allocator has it back. So no two threads ever work on the same one, and no lock
//! is needed, which a fork could leave held.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

const FILTER_BITS: u32 = 18;
/// The pacing keeps the table about half full at most.
const SLOTS: usize = 1 << 17;
/// An address lies in one of so many slots in a row.
const WINDOW: usize = 32;
const EMPTY: usize = 0;

static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; 1 << FILTER_BITS];
/// Its addresses are inverted, or a leak checker in the program would take their blocks for reachable.
static TABLE: [AtomicUsize; SLOTS + WINDOW] = [const { AtomicUsize::new(EMPTY) }; SLOTS + WINDOW];
static COUNT: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn hash(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - FILTER_BITS)
}

fn window(address: usize) -> &'static [AtomicUsize] {
    &TABLE[hash(address) % SLOTS..][..WINDOW]
}

fn slot_of(address: usize) -> Option<&'static AtomicUsize> {
    window(address).iter().find(|slot| slot.load(Relaxed) == !address)
}

pub(crate) fn count() -> u64 {
    COUNT.load(Relaxed)
}

#[inline(always)]
pub(crate) fn may_have(address: usize) -> bool {
    FILTER[hash(address)].load(Relaxed) != 0
}

/// Returns whether there was room. An address may be there already, if its block was freed in a way that has no hook.
pub(crate) fn add(address: usize) -> bool {
    if may_have(address) && slot_of(address).is_some() {
        return true;
    }
    let is_added = window(address).iter().any(|slot| {
        slot.load(Relaxed) == EMPTY && slot.compare_exchange(EMPTY, !address, Relaxed, Relaxed).is_ok()
    });
    if is_added {
        FILTER[hash(address)].fetch_add(1, Relaxed);
        COUNT.fetch_add(1, Relaxed);
    }
    is_added
}

/// Returns whether it was there.
pub(crate) fn remove(address: usize) -> bool {
    let Some(slot) = (address != EMPTY && may_have(address)).then(|| slot_of(address)).flatten() else {
        return false;
    };
    slot.store(EMPTY, Relaxed);
    FILTER[hash(address)].fetch_sub(1, Relaxed);
    COUNT.fetch_sub(1, Relaxed);
    true
}
