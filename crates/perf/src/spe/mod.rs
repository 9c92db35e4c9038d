//! Arm's Statistical Profiling Extension.
//!
//! The core writes its records to the AUX buffer, apart from the kernel's. Each is wrapped here as
//! a record of a kind of our own, with its time on the kernel's clock, so that it is sorted among
//! mappings and exits like any sample, live and in files alike.

mod data_source;
mod packets;

use stallscope_types::{Address, Cpu, Direction, Supplier, Tid, Timestamp};

use crate::{ByteOrder, MemoryAccess, Mode};
use packets::Packet;

/// Above every kind that the kernel or perf writes.
pub(crate) const RECORD_KIND: u32 = 0x1000;
/// Several times any real record.
const LONGEST_RECORD: usize = 1024;
const ADDRESS_BITS: u64 = (1 << 56) - 1;
const LOAD_OR_STORE: u8 = 1;

/// One sampled operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// Where it ran, if the buffer was one CPU's.
    pub cpu: Option<Cpu>,
    /// Its thread, if the core or the buffer says.
    pub tid: Option<Tid>,
    /// Whose code it was.
    pub mode: Mode,
    /// Its instruction.
    pub ip: Address,
    /// What it did to memory.
    pub memory: Option<MemoryAccess>,
}

/// The buffer that some records come from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AuxBuffer {
    pub(crate) cpu: Option<Cpu>,
    pub(crate) tid: Option<Tid>,
    pub(crate) midr: u64,
}

impl AuxBuffer {
    /// Passes each whole record in `trace` to `visit`, wrapped, with the time that `clock` makes of its ticks.
    pub(crate) fn split(
        &self,
        trace: &[u8],
        order: ByteOrder,
        clock: impl Fn(u64) -> Timestamp,
        mut visit: impl FnMut(Timestamp, &[u8]),
    ) {
        let (mut start, mut end, mut is_intact, mut wrapped) = (0, 0, true, Vec::new());
        for (packet, length) in packets::all(trace) {
            let is_between_records = start == end;
            end += length;
            let time = match packet {
                Packet::Timestamp(ticks) => clock(ticks),
                Packet::End => Timestamp(0),
                Packet::Padding if is_between_records => {
                    start = end;
                    continue;
                }
                _ => {
                    is_intact &= packet != Packet::Bad;
                    continue;
                }
            };
            if std::mem::replace(&mut is_intact, true) && end - start <= LONGEST_RECORD {
                self.wrap(time, &trace[start..end], order, &mut wrapped);
                visit(time, &wrapped);
            }
            start = end;
        }
    }

    fn wrap(&self, time: Timestamp, record: &[u8], order: ByteOrder, out: &mut Vec<u8>) {
        let size = (8 + 4 * 8 + record.len()) as u16;
        out.clear();
        out.extend(match order {
            ByteOrder::Little => (u64::from(RECORD_KIND) | u64::from(size) << 48).to_le_bytes(),
            ByteOrder::Big => (u64::from(RECORD_KIND) << 32 | u64::from(size)).to_be_bytes(),
        });
        let or_none = |number: Option<u32>| number.map_or(u64::MAX, u64::from);
        let words =
            [time.0, self.midr, or_none(self.cpu.map(|cpu| cpu.0)), or_none(self.tid.map(|tid| tid.0))];
        out.extend(words.into_iter().flat_map(u64::to_ne_bytes));
        out.extend_from_slice(record);
    }
}

/// The time of a wrapped record.
pub(crate) fn time(body: &[u8]) -> Option<Timestamp> {
    Some(Timestamp(u64::from_ne_bytes(*body.first_chunk()?)))
}

/// The operation in a wrapped record.
pub(crate) fn operation(body: &[u8]) -> Option<Operation> {
    let (words, record) = body.split_at_checked(4 * 8)?;
    let [_, midr, cpu, tid] = <[[u8; 8]; 4]>::try_from(words.as_chunks().0).ok()?.map(u64::from_ne_bytes);
    let (mut tid, mut pc, mut data, mut direction, mut source, mut latency) =
        (u32::try_from(tid).ok(), None, None, None, None, 0);
    for (packet, _) in packets::all(record) {
        match packet {
            Packet::Address(0, value) => pc = Some(value),
            Packet::Address(2, value) => data = Some(widen(value, value >> 52 & 0xf == 0xf)),
            Packet::Context(context) => tid = Some(context),
            Packet::Counter(0, cycles) => latency = cycles.into(),
            Packet::DataSource(value) => source = Some(value),
            // With bit 1 set and the top three clear, bit 2 marks an atomic operation.
            Packet::Operation(LOAD_OR_STORE, kind) if kind & 0xe6 == 0x06 => {
                direction = Some(Direction::ReadWrite)
            }
            Packet::Operation(LOAD_OR_STORE, kind) => {
                direction = Some(if kind & 1 == 0 { Direction::Read } else { Direction::Write })
            }
            _ => {}
        }
    }
    let is_user = pc? >> 61 & 3 == 0;
    let memory = data.zip(direction).map(|(address, direction)| {
        let supplier = source
            .filter(|_| direction != Direction::Write)
            .map_or(Supplier::Unknown, |source| data_source::supplier(midr, source));
        MemoryAccess { address, direction, latency, supplier }
    });
    let mode = if is_user { Mode::User } else { Mode::Kernel };
    Some(Operation {
        cpu: u32::try_from(cpu).ok().map(Cpu),
        tid: tid.map(Tid),
        mode,
        ip: widen(pc?, !is_user),
        memory,
    })
}

/// An address's top byte holds flags or a tag.
fn widen(value: u64, is_kernel: bool) -> Address {
    Address(value & ADDRESS_BITS | if is_kernel { !ADDRESS_BITS } else { 0 })
}

/// The operations in the bytes of a trace buffer, with their ticks, for the core that `midr` identifies.
pub fn operations(trace: &[u8], midr: u64) -> Vec<(u64, Operation)> {
    let mut all = Vec::new();
    AuxBuffer { cpu: None, tid: None, midr }.split(trace, ByteOrder::NATIVE, Timestamp, |ticks, record| {
        all.extend(operation(&record[8..]).map(|operation| (ticks.0, operation)))
    });
    all
}

/// Reads the id of an Arm core, as sysfs and perf write it.
pub(crate) fn parse_midr(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}
