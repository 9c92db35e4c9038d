//! Reading perf.data.
//!
//! A file describes itself in one of two ways. In file mode, a header points to a table of events
//! and to feature sections, and perf fills these in when it ends. In pipe mode, the same facts come
//! as records at the start of the stream. Either way they end up in a [`Description`].
//!
//! No length in the file is trusted: each is checked against the bytes that are really there.

mod description;
mod header;
mod sorter;
mod stream;
mod trace;
mod window;

use std::fs::File;
use std::io;
use std::ops::Range;

use perf_event_open_sys::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_FORK, PERF_RECORD_MMAP, PERF_RECORD_MMAP2,
};
use stallscope_types::Timestamp;

use crate::record::RecordHeader;
use crate::spe;

pub use description::Description;
use sorter::Sorter;
use stream::{Item, Stream};
use window::Window;

use crate::{ByteOrder, Record};

/// Why nothing can be read from a file.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The file cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is not a perf.data file.
    #[error("it is not a perf.data file")]
    NotPerfData,
    /// The part that says how to read the rest is damaged.
    #[error(
        "its {part} at byte {offset} is damaged or cut off, and no record can be read without it; \
         copy the file again, or record again"
    )]
    Damaged {
        /// Which part.
        part: &'static str,
        /// Where it starts.
        offset: u64,
    },
    /// It is the index of a directory that `perf record --threads` wrote.
    #[error(
        "it belongs to a directory from `perf record --threads`; join it with `perf inject -i DIR -o - > joined.data`"
    )]
    Directory,
}

/// A place in the file that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Where it starts.
    pub offset: u64,
    /// What is wrong there.
    pub what: &'static str,
}

/// How the reading went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Whether perf was killed before it finished the file, or the file was cut off later.
    pub cut_short: bool,
    /// The first few places that could not be read.
    pub damage: Vec<Damage>,
    /// How many such places there are in all.
    pub damaged_places: u64,
    /// The bytes of hardware trace, such as Intel PT, that were passed over.
    pub aux_bytes: u64,
}

impl Outcome {
    fn damaged(&mut self, offset: u64, what: &'static str) {
        const LISTED: usize = 3;
        self.damaged_places += 1;
        if self.damage.len() < LISTED {
            self.damage.push(Damage { offset, what });
        }
    }
}

/// Whether a file that starts with `magic` is a perf.data file.
pub fn is_perf_data(magic: &[u8]) -> bool {
    header::byte_order(magic).is_some()
}

/// An open perf.data file.
pub struct PerfFile {
    stream: Stream,
    description: Description,
    outcome: Outcome,
}

impl PerfFile {
    /// Reads what the file says about itself. It must be a regular file.
    pub fn open(file: File) -> Result<Self, OpenError> {
        let mut window = Window::new(file)?;
        let order: ByteOrder =
            window.get(0, 8)?.and_then(header::byte_order).ok_or(OpenError::NotPerfData)?;
        let (mut description, mut outcome) = (Description::new(order), Outcome::default());
        let records: Range<u64> = header::read(&mut window, &mut description, &mut outcome)?;
        let mut stream = Stream::new(window, records.clone(), order);
        stream.read_preamble(&mut description, &mut outcome)?;
        if description.decoder().events().is_empty() {
            return Err(OpenError::Damaged { part: "list of events", offset: records.start });
        }
        Ok(Self { stream, description, outcome })
    }

    /// What is known so far. A stream may add build ids and event names among its records.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Passes every record to `visit`, in order of time.
    pub fn read(
        mut self,
        mut visit: impl FnMut(&Description, Timestamp, Record<'_>),
    ) -> io::Result<(Description, Outcome)> {
        let (mut sorter, mut described) = (Sorter::default(), Timestamp(0));
        let mut malformed = Vec::new();
        let mut deliver =
            |description: &Description, time: Timestamp, offset: u64, record: &[u8]| match description
                .decoder()
                .decode(record)
            {
                Ok(operation @ Record::Operation(_)) => {
                    visit(description, description.decoder().time(record).unwrap_or(time), operation)
                }
                Ok(record) => visit(description, time, record),
                Err(_) if malformed.last() == Some(&offset) => {}
                Err(_) => malformed.push(offset),
            };
        self.stream.read(&mut self.description, &mut self.outcome, |description, item| {
            let round_ends = match item {
                Item::RoundEnd => true,
                Item::Record { offset, bytes } => {
                    let kind = RecordHeader::split(bytes, description.decoder().order())
                        .map_or(0, |(header, _)| header.kind);
                    match description.decoder().time(bytes) {
                        // A trace without times comes after the threads and mappings that have been read so far.
                        Some(Timestamp(0)) if kind == spe::RECORD_KIND && described.0 > 0 => {
                            sorter.push(described, offset, bytes)
                        }
                        None | Some(Timestamp(0)) => deliver(description, Timestamp(0), offset, bytes),
                        Some(time) => {
                            if matches!(
                                kind,
                                PERF_RECORD_COMM | PERF_RECORD_FORK | PERF_RECORD_MMAP | PERF_RECORD_MMAP2
                            ) {
                                described = described.max(time);
                            }
                            sorter.push(time, offset, bytes)
                        }
                    }
                    sorter.is_full()
                }
            };
            if round_ends {
                sorter.end_round(|time, offset, bytes| deliver(description, time, offset, bytes));
            }
        })?;
        sorter.finish(|time, offset, bytes| deliver(&self.description, time, offset, bytes));
        for offset in malformed {
            self.outcome.damaged(offset, "a record does not hold what its header says");
        }
        Ok((self.description, self.outcome))
    }
}
