//! Choosing the allocations to report, and reporting their ends.
//!
//! Each byte has the same small chance of being chosen, and a block is sampled if any of its bytes is. So a thread only
//! counts down the bytes to the next chosen one. A block counts for one byte more than its size, since that may be zero.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use stallscope_heap_channel::{Channel, Kind, Message, pacing};

use crate::session::{self, Session};
use crate::thread::{self, Countdown, Thread};
use crate::{followed, stack, sys};

/// Where rare sites are sought, so many blocks of each are sampled.
const BLOCKS_OF_A_SITE: u8 = 32;
const SITE_BITS: u32 = 16;
/// Sizes from this on are not told apart there.
const LARGE_BLOCK: usize = 1024;
/// The search pauses once it has driven the interval this high.
const COARSEST_WHILE_SEEKING: u64 = 16 << 20;

/// Some memory that the program has been given.
pub(crate) struct Allocation {
    pub(crate) kind: Kind,
    pub(crate) address: usize,
    pub(crate) size: usize,
    /// An address in the allocator's code.
    pub(crate) allocator: usize,
}

impl Countdown {
    /// Counts an allocation of `size` bytes, unless that needs a closer [look](look_at).
    #[inline(always)]
    pub(crate) fn pass_over(&self, size: usize) -> bool {
        let is_short = size < self.left.get();
        if is_short {
            self.left.set(self.left.get() - size - 1);
        }
        is_short
    }

    /// It changes with every allocation that is counted.
    #[inline(always)]
    pub(crate) fn state(&self) -> (usize, usize) {
        (self.left.get(), self.looks.get())
    }
}

/// The finaliser of SplitMix64.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// The clock is mixed in, since threads all start alike, and so do the children of one process.
fn draw(channel: &Channel, thread: &Thread, countdown: &Countdown, now: u64) -> usize {
    thread.random.set(mix(thread.random.get().wrapping_add(now) ^ thread::pointer() as u64));
    countdown.interval.set(pacing::interval(channel.debt(now), followed::count()));
    pacing::draw(countdown.interval.get(), thread.random.get()) as usize
}

/// Whether this is one of the first blocks of its site. The place on the stack and the size stand in for that.
fn is_of_rare_site(allocation: &Allocation) -> bool {
    static SEEN: [AtomicU8; 1 << SITE_BITS] = [const { AtomicU8::new(0) }; 1 << SITE_BITS];
    let site = (&raw const *allocation).addr() ^ allocation.size.min(LARGE_BLOCK) << 48;
    let count = |seen: u8| (seen < BLOCKS_OF_A_SITE).then_some(seen + 1);
    SEEN[(mix(site as u64) >> (u64::BITS - SITE_BITS)) as usize].fetch_update(Relaxed, Relaxed, count).is_ok()
}

/// Takes in an allocation that its `countdown` has not passed over.
pub(crate) fn look_at(countdown: &Countdown, allocation: &Allocation) {
    let (thread, Allocation { kind, address, size, allocator }) = (thread::current(), allocation);
    let Some(session) = session::current() else { return };
    let looks = countdown.looks.replace(countdown.looks.get().wrapping_add(1).max(1));
    let Some(channel) = session.channel() else { return countdown.left.set(usize::MAX) };
    let seeks = channel.seeks_rare_sites();
    let left = if seeks { &countdown.put_aside } else { &countdown.left };
    if looks == 0 {
        left.set(draw(channel, thread, countdown, sys::now()));
    }
    let is_rare = seeks && countdown.interval.get() < COARSEST_WHILE_SEEKING && is_of_rare_site(allocation);
    if !is_rare && *size < left.get() {
        return left.set(left.get() - size - 1);
    }
    let message = Message {
        size: *size as u64,
        interval: if is_rare { 0 } else { countdown.interval.get() },
        other_address: *allocator as u64,
        ..Message::new(*kind, sys::now(), sys::task(), *address as u64)
    };
    if *kind == Kind::Allocated && !followed::add(*address) {
        channel.count_loss(*kind);
    } else if !stack::send(channel, thread, &message) {
        followed::remove(*address);
    }
    left.set(draw(channel, thread, countdown, message.time));
}

/// Reports the end or the move of some memory at `time`. `complete` adds what there is to say beyond its address.
pub(crate) fn report(kind: Kind, time: u64, address: usize, complete: impl FnOnce(Message) -> Message) {
    if let Some(channel) = session::current().and_then(Session::channel) {
        channel.send(&complete(Message::new(kind, time, sys::task(), address as u64)), core::iter::empty());
    }
}
