//! Compressed records.

use zstd::stream::raw::{Decoder as Zstd, InBuffer, Operation, OutBuffer};

use crate::cursor::{ByteOrder, Malformed};
use crate::record_header::{HEADER_BYTES, RecordHeader};

const INFLATE_STEP: usize = 256 << 10;
/// What a compressed byte may inflate to, with each record counted as `RECORD_COST` bytes more.
/// It is this high because copies of stacks are mostly zeros.
const MAX_INFLATION: u64 = 10_000;
const FREE_INFLATION: u64 = 256 << 20;
/// Records differ in their times, so each takes more than a tenth of a byte.
const RECORD_COST: u64 = MAX_INFLATION / 10;

/// All compressed records of a file are pieces of one zstd stream, cut without regard to the
/// records inside it.
#[derive(Default)]
pub(super) struct Decompressor {
    zstd: Option<Zstd<'static>>,
    /// Inflated bytes that are not yet a whole record.
    pending: Vec<u8>,
    pub(super) broken: bool,
    packed_bytes: u64,
    cost: u64,
}

impl Decompressor {
    fn allowance(&self) -> u64 {
        FREE_INFLATION + MAX_INFLATION * self.packed_bytes
    }

    pub(super) fn is_bomb(&self) -> bool {
        self.cost > self.allowance()
    }

    pub(super) fn feed(
        &mut self,
        packed: &[u8],
        order: ByteOrder,
        mut each: impl FnMut(RecordHeader, &[u8]),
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
                each(header, record);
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
    use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

    use super::*;

    /// How many of `records` come out, and whether they are taken for a bomb.
    fn inflate(records: impl Iterator<Item = Vec<u8>>) -> (usize, bool) {
        // The fastest level spends a byte on each record even where all are equal, and so makes no bomb.
        let packed = zstd::bulk::compress(&records.flatten().collect::<Vec<u8>>(), 9).unwrap();
        let (mut decompressor, mut count) = (Decompressor::default(), 0);
        decompressor.feed(&packed, ByteOrder::Little, |_, _| count += 1).unwrap();
        (count, decompressor.is_bomb())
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
