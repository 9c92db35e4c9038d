//! Whole files, built byte by byte and read in both byte orders.

mod old;
mod other_writers;
mod samples;
mod tracepoints;

use std::io::Write;

use perf_event_open_sys::bindings as sys;

use super::{Description, Outcome, PerfFile, is_perf_data};
use crate::{ByteOrder, Record};

const BOTH: [Writer; 2] = [Writer(ByteOrder::Little), Writer(ByteOrder::Big)];
/// The fields of every sample here, and of the `sample_id` that ends the other records.
const TID_AND_TIME: u32 = sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME;
const SAMPLE_ID_ALL: u64 = 1 << 18;

#[derive(Clone, Copy)]
struct Writer(ByteOrder);

#[derive(Clone, Copy, Default)]
struct Attr {
    kind: u32,
    config: u64,
    /// The fields of its samples besides the thread and the time.
    fields: u32,
    flags: u64,
    branches: u32,
}

impl Writer {
    fn number(self, value: u64, size: usize) -> Vec<u8> {
        match self.0 {
            ByteOrder::Little => value.to_le_bytes()[..size].to_vec(),
            ByteOrder::Big => value.to_be_bytes()[8 - size..].to_vec(),
        }
    }

    fn words(self, words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| self.number(*word, 8)).collect()
    }

    fn halves(self, halves: &[u32]) -> Vec<u8> {
        halves.iter().flat_map(|half| self.number((*half).into(), 4)).collect()
    }

    fn record(self, kind: u32, misc: u32, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        [self.halves(&[kind]), self.number(misc.into(), 2), self.number(8 + body.len() as u64, 2), body]
            .concat()
    }

    fn stamp(self, thread: u32, time: u64) -> Vec<u8> {
        [self.halves(&[thread, thread]), self.words(&[time])].concat()
    }

    fn sample(self, thread: u32, time: u64, fields: &[u64]) -> Vec<u8> {
        self.record(sys::PERF_RECORD_SAMPLE, 2, &[&self.stamp(thread, time), &self.words(fields)])
    }

    /// An attribute of 80 bytes.
    fn attr(self, attr: Attr) -> Vec<u8> {
        let flags = SAMPLE_ID_ALL | attr.flags;
        let flags = if self.0 == ByteOrder::Big { flags.reverse_bits() } else { flags };
        let fields = (TID_AND_TIME | attr.fields).into();
        [
            self.halves(&[attr.kind, 80]),
            self.words(&[attr.config, 1, fields, 0, flags, 0, 0, 0, attr.branches.into()]),
        ]
        .concat()
    }

    fn magic(self) -> Vec<u8> {
        self.words(&[u64::from_le_bytes(*b"PERFILE2")])
    }

    fn pipe(self, attr: Attr, records: &[Vec<u8>]) -> Vec<u8> {
        [self.magic(), self.words(&[16]), self.record(64, 0, &[&self.attr(attr)]), records.concat()].concat()
    }

    /// `features` are in the order of their numbers.
    fn file(self, attrs: &[Attr], records: &[Vec<u8>], features: &[(usize, Vec<u8>)]) -> Vec<u8> {
        let events: Vec<u8> =
            attrs.iter().flat_map(|attr| [self.attr(*attr), vec![0; 16]].concat()).collect();
        let records = records.concat();
        let (start, size) = (104 + events.len() as u64, records.len() as u64);
        let (mut bitmap, mut table, mut sections) = ([0; 4], Vec::new(), Vec::new());
        for (number, content) in features {
            bitmap[number / 64] |= 1 << (number % 64);
            table
                .extend([start + size + (16 * features.len() + sections.len()) as u64, content.len() as u64]);
            sections.extend(content);
        }
        let header = self.words(&[104, 96, 104, events.len() as u64, start, size, 0, 0]);
        [self.magic(), header, self.words(&bitmap), events, records, self.words(&table), sections].concat()
    }

    /// Tracing data with `sched:nap`, whose id is 7, padded to at least `size` bytes.
    fn tracing_data(self, size: usize) -> Vec<u8> {
        let format = "name: nap\nID: 7\nformat:\n\tfield:int common_pid;\toffset:0;\tsize:4;\tsigned:1;\n\
                      \tfield:int state;\toffset:4;\tsize:4;\tsigned:1;\n\
                      \tfield:char comm[4];\toffset:8;\tsize:4;\tsigned:0;\n";
        let mut data = [
            &b"\x17\x08\x44tracing0.6\0"[..],
            &[u8::from(self.0 == ByteOrder::Big), 8],
            &self.halves(&[4096]),
            b"header_page\0\0\0\0\0\0\0\0\0header_event\0\0\0\0\0\0\0\0\0",
            &self.halves(&[0, 1]),
            b"sched\0",
            &self.halves(&[1]),
            &self.words(&[format.len() as u64]),
            format.as_bytes(),
        ]
        .concat();
        data.resize(data.len().max(size).next_multiple_of(8), 0);
        data
    }
}

/// What `pick` makes of the records of the file `bytes`.
fn read<T>(
    bytes: &[u8],
    mut pick: impl FnMut(&Description, u64, Record<'_>) -> Option<T>,
) -> (Vec<T>, Description, Outcome) {
    assert!(is_perf_data(&bytes[..8]));
    let (mut file, mut picked) = (tempfile::tempfile().unwrap(), Vec::new());
    file.write_all(bytes).unwrap();
    let file = PerfFile::open(file).unwrap();
    let (description, outcome) =
        file.read(|description, time, record| picked.extend(pick(description, time.0, record))).unwrap();
    (picked, description, outcome)
}

/// The same, for a file in which nothing is damaged or unknown.
fn read_intact<T>(
    bytes: &[u8],
    pick: impl FnMut(&Description, u64, Record<'_>) -> Option<T>,
) -> (Vec<T>, Description) {
    let (picked, description, outcome) = read(bytes, pick);
    assert_eq!(outcome, Outcome::default());
    (picked, description)
}

fn sample_time(_: &Description, time: u64, record: Record<'_>) -> Option<u64> {
    matches!(record, Record::Sample(_)).then_some(time)
}

fn user_chain(_: &Description, _: u64, record: Record<'_>) -> Option<Vec<u64>> {
    let Record::Sample(sample) = record else { return None };
    Some(sample.chain?.user().iter().collect())
}

fn names(description: &Description) -> Vec<String> {
    description.events().map(|(name, _)| name).collect()
}
