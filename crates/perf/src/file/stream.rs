//! Walking the records of a file, through compression and past damage.

use std::io;
use std::ops::Range;

use perf_event_open_sys::bindings::{PERF_RECORD_MAX, PERF_RECORD_SAMPLE};
use stallscope_types::{Cpu, Tid};

use super::decompressor::Decompressor;
use super::description::{RECORD_TRACING_DATA, feature};
use super::header::{LARGEST_SECTION, Layout};
use super::reader::FileReader;
use super::tool_records::{FIRST_TOOL_RECORD, ToolRecords, UNREADABLE};
use super::{Description, Outcome, Recorder, simpleperf};
use crate::cursor::{ByteOrder, Cursor};
use crate::record_header::{HEADER_BYTES, RecordHeader};
use crate::spe;

const FINISHED_ROUND: u32 = 68;
const AUX_TRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_PADDED: u32 = 83;

/// The kinds that the kernel and perf use, and those near enough to be newer ones.
const USUAL_KINDS: Range<u32> = 1..128;
/// The kinds that another tool may have chosen. Damage nearly always gives a larger number, or zero.
const POSSIBLE_KINDS: Range<u32> = 1..1 << 16;
/// This many plausible headers in a row show where the records resume after damage, or that an unusual kind is real.
const HEADERS_TO_RESYNCHRONIZE: usize = 4;
/// perf's record of tracing data holds only the size of what follows it. That of old simpleperf holds the data.
const LARGEST_TRACING_DATA_HEADER: usize = 16;

pub(super) enum Item<'a> {
    /// One of the kernel's records, and where it or the compressed record around it starts.
    Record {
        offset: u64,
        bytes: &'a [u8],
    },
    RoundEnd,
}

pub(super) struct Stream {
    reader: FileReader,
    unread: Range<u64>,
    initial_records: Range<u64>,
    order: ByteOrder,
    recorder: Recorder,
    decompressor: Decompressor,
    tool_records: ToolRecords,
    /// The size of the largest sample so far.
    largest: usize,
}

impl Stream {
    pub(super) fn new(reader: FileReader, layout: Layout, order: ByteOrder, recorder: Recorder) -> Self {
        Self {
            reader,
            unread: layout.records,
            initial_records: layout.initial_records,
            order,
            recorder,
            decompressor: Decompressor::default(),
            tool_records: ToolRecords::default(),
            largest: 0,
        }
    }

    /// Reads the recorder's own records up to the first of the kernel's.
    pub(super) fn read_preamble(
        &mut self,
        description: &mut Description,
        outcome: &mut Outcome,
    ) -> io::Result<()> {
        while let Some(header) = self.next_header()? {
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
        for records in [self.initial_records.clone(), self.unread.clone()] {
            (self.unread, self.decompressor) = (records, Decompressor::default());
            self.read_unread(description, outcome, &mut visit)?;
        }
        self.tool_records.finish(outcome);
        Ok(())
    }

    fn read_unread(
        &mut self,
        description: &mut Description,
        outcome: &mut Outcome,
        visit: &mut impl FnMut(&Description, Item<'_>),
    ) -> io::Result<()> {
        while !self.unread.is_empty() {
            let offset = self.unread.start;
            let header = self.next_header()?;
            if let Some(header) = header
                && self.step(header, description, outcome, visit)?
            {
                continue;
            }
            let torn = header.is_some() || self.unread.end - offset < HEADER_BYTES as u64;
            self.unread.start = self.resynchronize(offset + 1)?;
            if torn && self.unread.is_empty() {
                outcome.cut_short = true;
                outcome.damaged(offset, "the file ends inside a record");
            } else {
                outcome.damaged(offset, "the bytes there are not a record");
            }
        }
        Ok(())
    }

    /// The header at `offset`, if any tool could have written it.
    #[inline]
    fn header_at(&mut self, offset: u64) -> io::Result<Option<RecordHeader>> {
        let bytes = self.reader.get(offset, HEADER_BYTES as u64)?.filter(|_| offset < self.unread.end);
        let header = bytes.and_then(|bytes| RecordHeader::read(&mut Cursor::new(bytes, self.order)).ok());
        let header = header.map(|header| match self.is_from_simpleperf(header) {
            true => RecordHeader { misc: 0, size: usize::from(header.misc) << 16 | header.size, ..header },
            false => header,
        });
        Ok(header.filter(|header| POSSIBLE_KINDS.contains(&header.kind) && header.size >= HEADER_BYTES))
    }

    fn is_from_simpleperf(&self, header: RecordHeader) -> bool {
        self.recorder == Recorder::Simpleperf && simpleperf::RECORDS.contains(&header.kind)
    }

    fn is_usual(&self, header: RecordHeader) -> bool {
        USUAL_KINDS.contains(&header.kind) || self.is_from_simpleperf(header)
    }

    /// The header of the next record. One of an unusual kind counts only if its size leads to more records.
    #[inline]
    fn next_header(&mut self) -> io::Result<Option<RecordHeader>> {
        Ok(match self.header_at(self.unread.start)? {
            Some(header)
                if !self.is_usual(header) && !self.starts_records(self.unread.start, |_, _| true)? =>
            {
                None
            }
            header => header,
        })
    }

    /// Whether headers that `accept` agrees to follow one another from `start` on.
    fn starts_records(
        &mut self,
        start: u64,
        accept: impl Fn(&Self, RecordHeader) -> bool,
    ) -> io::Result<bool> {
        let mut at = start;
        for _ in 0..HEADERS_TO_RESYNCHRONIZE {
            match self.header_at(at)?.filter(|header| accept(self, *header)) {
                Some(header) if at > start && precedes_data(header) => break,
                // A longer step would refill the read buffer for each place that is tried.
                Some(header) if header.size > u16::MAX.into() => return Ok(at > start),
                Some(header) => at += header.size as u64,
                None => return Ok(at == self.unread.end),
            }
        }
        Ok(true)
    }

    fn resynchronize(&mut self, from: u64) -> io::Result<u64> {
        for start in from..self.unread.end {
            if self.starts_records(start, Self::is_usual)? {
                return Ok(start);
            }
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
        if header.size as u64 > LARGEST_SECTION.min(self.unread.end - offset) {
            return Ok(false);
        }
        let Some(bytes) = self.reader.get(offset, header.size as u64)? else { return Ok(false) };
        let mut body = Cursor::new(&bytes[HEADER_BYTES..], self.order);
        // Two kinds of record are followed by data that their size leaves out.
        let payload = match header.kind {
            RECORD_TRACING_DATA if header.size <= LARGEST_TRACING_DATA_HEADER => {
                body.u32().map_or(0, u64::from)
            }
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
            ..PERF_RECORD_MAX => visit(description, Item::Record { offset, bytes }),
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
                let buffer = spe::AuxBuffer { cpu, tid, midr: midr.unwrap_or(0) };
                let records = self.reader.get(end - payload, payload)?.unwrap_or_default();
                buffer.split(
                    records,
                    self.order,
                    |ticks| trace.time(ticks),
                    |_, bytes| visit(description, Item::Record { offset, bytes }),
                );
            }
            AUX_TRACE => outcome.aux_bytes += payload,
            RECORD_TRACING_DATA if payload > 0 => {
                // The formats come first, so nothing is lost with the end of a very large section.
                let data = self.reader.get(end - payload, payload.min(LARGEST_SECTION))?.unwrap_or_default();
                if description.add_feature(feature::TRACING_DATA, data).is_err() {
                    outcome.damaged(offset, UNREADABLE);
                }
            }
            COMPRESSED | COMPRESSED_PADDED => {
                let packed = match header.kind {
                    COMPRESSED => Ok(body.rest()),
                    _ => body.u64().and_then(|size| body.bytes(size)),
                };
                let each = |header: RecordHeader, bytes: &[u8]| match header.kind {
                    ..PERF_RECORD_MAX => visit(description, Item::Record { offset, bytes }),
                    _ => self.tool_records.add(offset, header, &bytes[HEADER_BYTES..], description, outcome),
                };
                if packed.and_then(|packed| self.decompressor.feed(packed, self.order, each)).is_err()
                    && !std::mem::replace(&mut self.decompressor.broken, true)
                {
                    outcome.damaged(offset, "compressed data is unreadable, and so is all that follows it");
                }
                if self.decompressor.is_bomb() {
                    return Err(io::Error::other(
                        "its compressed records inflate to far more than perf's ever do; copy it again from where it was made",
                    ));
                }
            }
            _ => self.tool_records.add(offset, header, body.rest(), description, outcome),
        }
        Ok(true)
    }
}

/// Whether `header` is exactly that of a record which data follows, and no further header.
fn precedes_data(header: RecordHeader) -> bool {
    matches!((header.kind, header.misc, header.size), (AUX_TRACE, 0, 48) | (RECORD_TRACING_DATA, 0, 12 | 16))
}
