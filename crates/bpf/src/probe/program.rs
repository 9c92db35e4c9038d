//! The BPF program that runs at each hit, and the record that it writes.
//!
//! It is assembled here, because it has the descriptors of its maps and at times its site's id built in.
//!
//! ```text
//! payload = { cookie, stack pointer, losses, 0, 0 }
//! if cookie & IS_GO { payload.goroutine = g; payload.stack_top = g->stack.hi }
//! if perf_event_output(rings[this CPU], payload) fails { losses += 1 }
//! ```

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use stallscope_perf::Task;
use stallscope_perf::live::Hit;
use stallscope_types::Timestamp;

use super::Site;
use crate::syscall::{self, MapKind};

const IS_GO: u32 = 1;
/// Where `struct pt_regs` has the stack pointer and Go's `g`: rsp and r14, or sp and x28.
const REGISTERS_AT: (i16, i16) = if cfg!(target_arch = "aarch64") { (248, 224) } else { (152, 8) };
/// Where Go's `g` has the top of its stack.
const STACK_TOP_AT: i32 = 8;
const PAYLOAD_WORDS: usize = 5;

const PERF_EVENT_OUTPUT: i32 = 25;
const PROBE_READ_USER: i32 = 112;
const GET_ATTACH_COOKIE: i32 = 174;
const CURRENT_CPU: i32 = -1;

pub(super) struct Maps {
    pub(super) rings: OwnedFd,
    pub(super) losses: OwnedFd,
}

impl Maps {
    pub(super) fn new(cpus: u32) -> io::Result<Self> {
        Ok(Self {
            rings: syscall::create_map(MapKind::PerfEvents, cpus)?,
            losses: syscall::create_map(MapKind::Array, 1)?,
        })
    }
}

pub(super) struct Payload([u64; PAYLOAD_WORDS]);

impl Payload {
    pub(super) fn parse(raw: &[u8]) -> Option<Self> {
        Some(Self(raw.as_chunks().0.first_chunk()?.map(u64::from_ne_bytes)))
    }

    pub(super) fn into_hit(self, time: Timestamp, task: Task) -> Hit {
        let [cookie, stack_pointer, losses, goroutine, stack_top] = self.0;
        Hit {
            time,
            task,
            births: [None; 2],
            site: (cookie >> 1) as u32,
            goroutine,
            depth: stack_top.wrapping_sub(stack_pointer),
            losses,
        }
    }
}

pub(super) fn cookie(site: &Site) -> u32 {
    site.id << 1 | if site.is_go { IS_GO } else { 0 }
}

/// The opcodes of RFC 9669 that the program uses. All work on 64 bits, except `Set32`.
#[derive(Clone, Copy)]
enum Op {
    /// The second half of `SetWide`.
    Rest = 0x00,
    Add = 0x07,
    SkipIfEqual = 0x15,
    SetWide = 0x18,
    And = 0x57,
    Load = 0x79,
    StoreNumber = 0x7a,
    Store = 0x7b,
    Call = 0x85,
    Exit = 0x95,
    Set32 = 0xb4,
    Set = 0xb7,
    Copy = 0xbf,
    AtomicAdd = 0xdb,
}

fn encode(op: Op, target: u8, source: u8, offset: i16, number: i32) -> u64 {
    op as u64
        | u64::from(target | source << 4) << 8
        | u64::from(offset.cast_unsigned()) << 16
        | u64::from(number.cast_unsigned()) << 32
}

/// The program for `site`, or without one, for any site of a link.
pub(super) fn assemble(maps: &Maps, site: Option<&Site>) -> Vec<u64> {
    const CONTEXT: u8 = 6;
    const LOSSES: u8 = 7;
    const FRAME: u8 = 10;
    // In `SetWide`, these "source registers" say that the number is a map's descriptor.
    const MAP: u8 = 1;
    const MAP_VALUE: u8 = 2;
    let word = |index: i16| 8 * (index - PAYLOAD_WORDS as i16);
    let with = |op, register, number| encode(op, register, 0, 0, number);
    let copy = |target, source| encode(Op::Copy, target, source, 0, 0);
    let load = |target, base, offset| encode(Op::Load, target, base, offset, 0);
    let store = |index, source| encode(Op::Store, FRAME, source, word(index), 0);
    let unless_zero = |body: &[u64]| [&[encode(Op::SkipIfEqual, 0, 0, body.len() as i16, 0)], body].concat();
    let (stack_pointer_at, goroutine_at) = REGISTERS_AT;

    let begin = [
        copy(CONTEXT, 1),
        site.map_or(with(Op::Call, 0, GET_ATTACH_COOKIE), |site| {
            with(Op::Set, 0, cookie(site).cast_signed())
        }),
        store(0, 0),
        load(1, CONTEXT, stack_pointer_at),
        store(1, 1),
        encode(Op::SetWide, LOSSES, MAP_VALUE, 0, maps.losses.as_raw_fd()),
        with(Op::Rest, 0, 0),
        load(1, LOSSES, 0),
        store(2, 1),
        encode(Op::StoreNumber, FRAME, 0, word(3), 0),
        encode(Op::StoreNumber, FRAME, 0, word(4), 0),
        with(Op::And, 0, IS_GO.cast_signed()),
    ];
    let in_go = unless_zero(&[
        load(3, CONTEXT, goroutine_at),
        store(3, 3),
        with(Op::Add, 3, STACK_TOP_AT),
        copy(1, FRAME),
        with(Op::Add, 1, word(4).into()),
        with(Op::Set, 2, 8),
        with(Op::Call, 0, PROBE_READ_USER),
    ]);
    let write = [
        copy(1, CONTEXT),
        encode(Op::SetWide, 2, MAP, 0, maps.rings.as_raw_fd()),
        with(Op::Rest, 0, 0),
        with(Op::Set32, 3, CURRENT_CPU),
        copy(4, FRAME),
        with(Op::Add, 4, word(0).into()),
        with(Op::Set, 5, 8 * PAYLOAD_WORDS as i32),
        with(Op::Call, 0, PERF_EVENT_OUTPUT),
    ];
    let on_failure = unless_zero(&[with(Op::Set, 1, 1), encode(Op::AtomicAdd, LOSSES, 1, 0, 0)]);
    // Any other result would make the kernel write a sample, or remove the probe.
    let end = [with(Op::Set, 0, 0), with(Op::Exit, 0, 0)];
    [&begin[..], &in_go, &write, &on_failure, &end].concat()
}
