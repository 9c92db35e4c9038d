//! The shared memory between the heap layer and the recorder.
//!
//! This crate is internal to stallscope and has no stable API. A thread claims a ring for one message at a time, so any
//! number of threads and processes share a few, and messages are put in order by their times. Each is published before
//! anything that follows from it can happen. So a reader that looks at the clock first, and holds back what is later, never
//! has a block's end before its start.
#![cfg_attr(not(test), no_std)]

mod message;
pub mod pacing;

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use message::{Kind, Message, REGISTERS};
use stallscope_channel::{Mapping, Rings, Unread};

/// The environment variable with the path of the memory.
pub const PATH_VARIABLE: &str = "STALLSCOPE_HEAP";
/// The most of a stack that a message has.
pub const MAX_STACK_BYTES: usize = 512 << 10;

const SEEKS_RARE_SITES: usize = 0;
const HAS_ENDED: usize = 1;
const LOST_ALLOCATIONS: usize = 2;
const LOST_FREES: usize = 3;
const PAID_UNTIL: usize = 8;
const FIRST_RING: usize = 16;
const RING_WORDS: usize = 1 << 17;
/// Messages with stacks leave this much of a ring to the others. A lost free would look like a leak.
const RESERVED_WORDS: usize = RING_WORDS / 4;

/// All of them count towards the program's limits on address space and on locked memory.
type HeapRings<'a> = Rings<'a, 16, RING_WORDS>;

/// The size of the file. Only the pages that are used take memory.
pub const BYTES: usize = 8 * (FIRST_RING + HeapRings::SIZE);

/// One process's view of the memory.
pub struct Channel(Mapping);

impl Channel {
    /// Maps the file behind `descriptor`, which has [`BYTES`] bytes and must not shrink.
    pub fn map(descriptor: c_int) -> Option<Self> {
        Mapping::new(descriptor, BYTES).map(Self)
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.0.words()[index]
    }

    fn rings(&self) -> HeapRings<'_> {
        Rings::new(&self.0.words()[FIRST_RING..])
    }

    /// Asks for the first few blocks of every site, however small they are. Call it before any program starts.
    pub fn seek_rare_sites(&self) {
        self.word(SEEKS_RARE_SITES).store(1, Relaxed);
    }

    /// Whether that was asked for.
    pub fn seeks_rare_sites(&self) -> bool {
        self.word(SEEKS_RARE_SITES).load(Relaxed) != 0
    }

    /// Tells the layer that nothing more will be read.
    pub fn end(&self) {
        self.word(HAS_ENDED).store(1, Relaxed);
    }

    /// Whether it has been told so.
    pub fn has_ended(&self) -> bool {
        self.word(HAS_ENDED).load(Relaxed) != 0
    }

    /// For how many nanoseconds after `now` the samples so far have used up their budget.
    pub fn debt(&self, now: u64) -> u64 {
        self.word(PAID_UNTIL).load(Relaxed).saturating_sub(now)
    }

    /// Sends `message`, followed by as many of `words` as it says. Returns whether there was room.
    pub fn send(&self, message: &Message, words: impl Iterator<Item = u64>) -> bool {
        let (rings, length) = (self.rings(), message::WORDS + message.following);
        let reserved = if message.kind.is_sample() { RESERVED_WORDS } else { 0 };
        let sent = rings.claim(message.pid, length + reserved).and_then(|ring| {
            let (index, fits) =
                (ring.index(), rings.send(&ring, length, message.encode().into_iter().chain(words)));
            rings.release(ring, message.pid);
            fits.then_some(index)
        });
        if message.kind.is_sample() {
            let cost = pacing::cost(message.interval, 8 * message.following, sent);
            let pay = |until: u64| Some(until.max(message.time).saturating_add(cost));
            let _ = self.word(PAID_UNTIL).fetch_update(Relaxed, Relaxed, pay);
        }
        if sent.is_none() {
            self.count_loss(message.kind);
        }
        sent.is_some()
    }

    /// Notes a message of some `kind` for which there was no room.
    pub fn count_loss(&self, kind: Kind) {
        self.word(if kind.is_sample() { LOST_ALLOCATIONS } else { LOST_FREES }).fetch_add(1, Relaxed);
    }

    /// The samples, and the other messages, that were lost since the last call.
    pub fn take_losses(&self) -> [u64; 2] {
        [LOST_ALLOCATIONS, LOST_FREES].map(|count| self.word(count).swap(0, Relaxed))
    }

    /// Passes on each new message, with the words that follow it. Returns whether all were intact.
    pub fn receive(&self, mut take: impl FnMut(Message, &mut core::iter::Take<&mut Unread<'_>>)) -> bool {
        self.rings().receive(|_, words| {
            let message = Message::decode(words).filter(|message| message.following <= words.len())?;
            let mut following = words.take(message.following);
            take(message, &mut following);
            following.for_each(drop);
            Some(())
        })
    }

    /// Frees the rings of the processes that were killed in the middle of a message.
    pub fn release_abandoned(&self, is_gone: impl Fn(u32) -> bool) {
        self.rings().release_abandoned(is_gone);
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn without_a_reader_samples_are_lost_long_before_frees_and_become_rare() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(BYTES as u64).unwrap();
        let [layer, recorder] = [(); 2].map(|()| Channel::map(file.as_raw_fd()).unwrap());
        let sample = Message { following: 1000, size: 7, ..Message::new(Kind::Allocated, 5, (1, 2), 64) };
        let sent = (0..).take_while(|_| layer.send(&sample, 0..)).count();
        let free = Message::new(Kind::Freed, 6, (1, 2), 64);
        assert!((0..50_000).all(|_| layer.send(&free, 0..)));
        assert!(pacing::interval(layer.debt(5), 0) > 1 << 30);

        let mut counts = [0; 2];
        assert!(recorder.receive(|message, words| {
            assert!(message == free || message == sample && words.eq(0..1000));
            counts[usize::from(message == free)] += 1;
        }));
        assert_eq!((counts, recorder.take_losses()), ([sent, 50_000], [1, 0]));
    }
}
