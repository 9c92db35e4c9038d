//! Short bursts of hardware watchpoints.
//!
//! A hit costs the thread tens of microseconds. Each watchpoint is therefore one thread's alone,
//! and the kernel itself disables it after a few hits, even if the recorder is stopped.

use std::io;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use stallscope_types::{Address, Tid};

use super::attr::{Capabilities, Sampling};
use super::ring_set::RingSet;
use super::syscall::{self, Subject};
use crate::event::{Encoding, Event, Modifiers};
use crate::{Record, Sample};

/// Enough to get from an atomic or a lock in a library to the code that called it.
const STACK_BYTES: u32 = 1024;
/// Holds every hit of one thread.
const RING_BYTES: usize = 128 << 10;

/// What a watchpoint waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    /// A load from a word, or a store to it.
    Access,
    /// An instruction that is about to run.
    Execution,
}

/// Watchpoints that are armed. Dropping this removes them.
pub struct Burst(RingSet);

fn attr(capabilities: Capabilities, trap: Trap, address: Address) -> perf_event_attr {
    let (access, length) = match trap {
        Trap::Access => (sys::HW_BREAKPOINT_RW, Burst::WORD_BYTES),
        Trap::Execution => (sys::HW_BREAKPOINT_X, super::breakpoint::LENGTH),
    };
    let encoding =
        Encoding { kind: sys::PERF_TYPE_BREAKPOINT, config: [0, address.0, length, 0], access, cpus: None };
    let event = Event {
        modifiers: Modifiers { modes: [true, false, false], ..Modifiers::default() },
        ..Event::default()
    };
    let mut attr = capabilities.member_attr(
        &[event],
        0,
        &encoding,
        Sampling { frequency: 0, stack_bytes: STACK_BYTES, memory: false },
    );
    attr.sample_type =
        attr.sample_type & !u64::from(sys::PERF_SAMPLE_CALLCHAIN) | u64::from(sys::PERF_SAMPLE_ADDR);
    attr
}

impl Burst {
    /// How many words a CPU can watch at once.
    pub const WORDS: usize = 4;
    /// The size and alignment of a word.
    pub const WORD_BYTES: u64 = 8;
    /// The most hits that each watchpoint may have.
    pub const HITS: u16 = 16;
    /// The same if there are no more than two.
    pub const HITS_ON_TWO_WORDS: u16 = 40;

    /// Watches `addresses` for so many `hits` each, in as many of `threads` as possible. It is an error only if that is none of them.
    pub fn arm(
        capabilities: Capabilities,
        threads: &[Tid],
        trap: Trap,
        addresses: &[Address],
        hits: u16,
    ) -> io::Result<Self> {
        let mut rings = RingSet::new([attr(capabilities, trap, Address(0))])?;
        let mut watch = |tid: &Tid| {
            let mut opened = addresses.iter().map(|address| {
                syscall::open(attr(capabilities, trap, *address), Subject::Thread(*tid), None, None)
            });
            let first = opened.next().transpose()?;
            // A debugger may hold some of the registers, so only the first watchpoint is required.
            rings.map_for_thread(first.into_iter().chain(opened.map_while(Result::ok)).collect(), RING_BYTES)
        };
        let mut failures: Vec<_> = threads.iter().filter_map(|tid| watch(tid).err()).collect();
        if failures.len() == threads.len() {
            failures.pop().map_or(Ok(()), Err)?;
        }
        rings.events().try_for_each(|event| syscall::enable_for(event, hits))?;
        Ok(Self(rings))
    }

    /// Passes each hit to `visit`, and removes the watchpoints. A hit's address is the one that was watched.
    pub fn finish(mut self, mut visit: impl FnMut(&Sample<'_>)) {
        let (rings, decoder) = self.0.for_reading();
        for ring in rings {
            ring.read(|record| {
                if let Ok(Record::Sample(sample)) = decoder.decode(record) {
                    visit(&sample);
                }
                true
            });
        }
    }
}
