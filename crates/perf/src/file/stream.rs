//! Walking the records of a file, through compression and past damage.

use std::io;
use std::ops::Range;

use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use stallscope_types::{Cpu, Tid};
use zstd::stream::raw::{Decoder as Zstd, InBuffer, Operation, OutBuffer};

use super::window::Window;
use super::{Description, Outcome};
use crate::cursor::{ByteOrder, Cursor, Malformed};
use crate::record::{HEADER_BYTES, RecordHeader};
use crate::spe;

/// Kinds from here on are perf's own; those below are the kernel's.
const FIRST_TOOL_RECORD: u32 = 64;
const TRACING_DATA: u32 = 66;
const FINISHED_ROUND: u32 = 68;
const AUX_TRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_PADDED: u32 = 83;

/// After damage, so many believable headers in a row show where the records go on.
const HEADERS_TO_BELIEVE: usize = 4;
const INFLATE_STEP: usize = 256 << 10;
/// What a compressed byte may inflate to, with each record counted as `RECORD_COST` bytes more.
/// It is this high because copies of stacks are mostly zeros.
const MOST_INFLATION: u64 = 10_000;
const FREE_INFLATION: u64 = 256 << 20;
/// Records differ in their times, so each takes more than a tenth of a byte.
const RECORD_COST: u64 = MOST_INFLATION / 10;

pub(super) enum Item<'a> {
    /// One of the kernel's records, and where it or the compressed record around it starts.
    Record {
        offset: u64,
        bytes: &'a [u8],
    },
    RoundEnd,
}

pub(super) struct Stream {
    window: Window,
    unread: Range<u64>,
    order: ByteOrder,
    inflater: Inflater,
    /// The size of the largest sample so far.
    largest: usize,
}

impl Stream {
    pub(super) fn new(window: Window, records: Range<u64>, order: ByteOrder) -> Self {
        Self { window, unread: records, order, inflater: Inflater::default(), largest: 0 }
    }

    /// Reads perf's own records up to the first of the kernel's.
    pub(super) fn read_preamble(
        &mut self,
        description: &mut Description,
        outcome: &mut Outcome,
    ) -> io::Result<()> {
        while let Some(header) = self.header_at(self.unread.start)? {
            let from_kernel = header.kind < FIRST_TOOL_RECORD
                || matches!(header.kind, AUX_TRACE | COMPRESSED | COMPRESSED_PADDED);
            if from_kernel || !self.step(header, description, outcome, &mut |_, _| {})? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn read(
        &mut self,
        description: &mut Description,
        outcome: &mut Outcome,
        mut visit: impl FnMut(&Description, Item<'_>),
    ) -> io::Result<()> {
        while !self.unread.is_empty() {
            let offset = self.unread.start;
            let header = self.header_at(offset)?;
            if let Some(header) = header
                && self.step(header, description, outcome, &mut visit)?
            {
                continue;
            }
            let torn = header.is_some() || self.unread.end - offset < HEADER_BYTES as u64;
            self.unread.start = self.next_believable(offset + 1)?;
            if torn && self.unread.is_empty() {
                outcome.cut_short = true;
                outcome.damaged(offset, "the file ends inside a record");
            } else {
                outcome.damaged(offset, "the bytes there are not a record");
            }
        }
        Ok(())
    }

    /// The header at `offset`, if its kind is in use or near enough to be a newer one.
    fn header_at(&mut self, offset: u64) -> io::Result<Option<RecordHeader>> {
        let bytes = self.window.get(offset, HEADER_BYTES as u64)?.filter(|_| offset < self.unread.end);
        let header = bytes.and_then(|bytes| RecordHeader::split(bytes, self.order).ok());
        Ok(header.map(|(header, _)| header).filter(|header| (1..128).contains(&header.kind)))
    }

    fn next_believable(&mut self, from: u64) -> io::Result<u64> {
        'candidates: for start in from..self.unread.end {
            let mut at = start;
            for _ in 0..HEADERS_TO_BELIEVE {
                match self.header_at(at)? {
                    Some(header) => at += header.size as u64,
                    None if at == self.unread.end => break,
                    None => continue 'candidates,
                }
            }
            return Ok(start);
        }
        Ok(self.unread.end)
    }

    /// Handles the next record. Returns false, having moved nowhere, if its size cannot be right.
    fn step(
        &mut self,
        header: RecordHeader,
        description: &mut Description,
        outcome: &mut Outcome,
        visit: &mut impl FnMut(&Description, Item<'_>),
    ) -> io::Result<bool> {
        let offset = self.unread.start;
        let Some(bytes) = self.window.get(offset, header.size as u64)? else { return Ok(false) };
        let mut body = Cursor::new(&bytes[HEADER_BYTES..], self.order);
        // Two kinds of record are followed by data that their size leaves out.
        let payload = match header.kind {
            TRACING_DATA => body.u32().map_or(0, u64::from),
            AUX_TRACE => body.u64().unwrap_or(0),
            _ => 0,
        };
        let end = (offset + header.size as u64).saturating_add(payload);
        // A damaged size swallows the records after it, and mostly makes the largest record so far.
        if end > self.unread.end || (header.size > self.largest && description.decoder().is_overlong(bytes)) {
            return Ok(false);
        }
        if header.kind == PERF_RECORD_SAMPLE {
            self.largest = self.largest.max(header.size);
        }
        self.unread.start = end;
        match header.kind {
            ..FIRST_TOOL_RECORD => visit(description, Item::Record { offset, bytes }),
            FINISHED_ROUND => visit(description, Item::RoundEnd),
            AUX_TRACE if description.trace.is_spe => {
                let mut number = || body.u32().ok().filter(|number| *number != u32::MAX);
                let [.., tid, cpu] = [(); 7].map(|()| number());
                let (trace, cpu) = (&description.trace, cpu.map(Cpu));
                let midr = cpu
                    .and_then(|cpu| trace.midrs.get(&cpu).copied())
                    .or_else(|| spe::parse_midr(description.cpu_id.as_deref()?));
                // A CPU's buffer names the first thread of the target, but holds the records of all.
                let tid = tid.filter(|_| cpu.is_none()).map(Tid);
                let buffer = spe::Buffer { cpu, tid, midr: midr.unwrap_or(0) };
                let records = self.window.get(end - payload, payload)?.unwrap_or_default();
                buffer.split(
                    records,
                    self.order,
                    |ticks| trace.time(ticks),
                    |_, bytes| visit(description, Item::Record { offset, bytes }),
                );
            }
            AUX_TRACE => outcome.aux_bytes += payload,
            COMPRESSED | COMPRESSED_PADDED => {
                let packed = match header.kind {
                    COMPRESSED => Ok(body.rest()),
                    _ => body.u64().and_then(|size| body.bytes(size)),
                };
                let each = |bytes: &[u8]| visit(description, Item::Record { offset, bytes });
                if packed.and_then(|packed| self.inflater.feed(packed, self.order, each)).is_err()
                    && !std::mem::replace(&mut self.inflater.broken, true)
                {
                    outcome.damaged(offset, "compressed data is unreadable, and so is all that follows it");
                }
                if self.inflater.is_bomb() {
                    return Err(io::Error::other(
                        "its compressed records inflate to far more than perf's ever do; copy it again from where it was made",
                    ));
                }
            }
            _ if description.add_record(bytes).is_err() => {
                outcome.damaged(offset, "a record that describes the recording is unreadable");
            }
            _ => {}
        }
        Ok(true)
    }
}

/// All compressed records of a file are pieces of one zstd stream, cut without regard to the
/// records inside it.
#[derive(Default)]
struct Inflater {
    zstd: Option<Zstd<'static>>,
    /// Inflated bytes that are not yet a whole record.
    pending: Vec<u8>,
    broken: bool,
    packed_bytes: u64,
    cost: u64,
}

impl Inflater {
    fn allowance(&self) -> u64 {
        FREE_INFLATION + MOST_INFLATION * self.packed_bytes
    }

    fn is_bomb(&self) -> bool {
        self.cost > self.allowance()
    }

    fn feed(
        &mut self,
        packed: &[u8],
        order: ByteOrder,
        mut each: impl FnMut(&[u8]),
    ) -> Result<(), Malformed> {
        self.packed_bytes += packed.len() as u64;
        let allowance = self.allowance();
        let zstd = match &mut self.zstd {
            _ if self.broken => return Err(Malformed),
            Some(zstd) => zstd,
            none => none.insert(Zstd::new().map_err(|_| Malformed)?),
        };
        let mut input = InBuffer::around(packed);
        loop {
            self.pending.reserve(INFLATE_STEP);
            let filled = self.pending.len();
            zstd.run(&mut input, &mut OutBuffer::around_pos(&mut self.pending, filled))
                .map_err(|_| Malformed)?;
            let exhausted = input.pos() == packed.len() && self.pending.len() < self.pending.capacity();
            let mut rest = self.pending.as_slice();
            while rest.len() >= HEADER_BYTES {
                let (header, _) = RecordHeader::split(rest, order)?;
                let Some(record) = rest.split_off(..header.size) else { break };
                self.cost += RECORD_COST + record.len() as u64;
                if header.kind < FIRST_TOOL_RECORD {
                    each(record);
                }
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if exhausted || self.cost > allowance {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `records` come out, and whether they are taken for a bomb.
    fn inflate(records: impl Iterator<Item = Vec<u8>>) -> (usize, bool) {
        // The fastest level spends a byte on each record even where all are equal, and so makes no bomb.
        let packed = zstd::bulk::compress(&records.flatten().collect::<Vec<u8>>(), 9).unwrap();
        let (mut inflater, mut count) = (Inflater::default(), 0);
        inflater.feed(&packed, ByteOrder::Little, |_| count += 1).unwrap();
        (count, inflater.is_bomb())
    }

    fn sample(time: u64) -> Vec<u8> {
        [u64::from(PERF_RECORD_SAMPLE) | 16 << 48, time].map(u64::to_le_bytes).concat()
    }

    #[test]
    fn a_bomb_is_stopped_early_and_regular_samples_are_not() {
        let (count, is_bomb) = inflate((0..1_000_000).map(|_| sample(0)));
        assert!(is_bomb && count < 400_000, "{count}");
        assert_eq!(inflate((0..1_000_000).map(|index| sample(index * 250_000))), (1_000_000, false));
    }
}
