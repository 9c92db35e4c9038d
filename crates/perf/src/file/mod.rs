//! Reading perf.data.
//!
//! A file describes itself in one of two ways. In file mode, a header points to a table of events
//! and to feature sections, and perf fills these in when it ends. In pipe mode, the same facts come
//! as records at the start of the stream. Either way they end up in a [`Description`].
//!
//! No length in the file is trusted: each is checked against the bytes that are really there.

mod aux_trace;
mod decompressor;
mod deferred;
mod description;
mod emitter;
mod header;
mod reader;
mod simpleperf;
mod sorter;
mod stream;
#[cfg(test)]
mod tests;
mod tool_records;
mod tracing_data;

use std::fs::File;
use std::io;

use perf_event_open_sys::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_FORK, PERF_RECORD_MMAP, PERF_RECORD_MMAP2,
};
use stallscope_types::Timestamp;

use crate::record_header::RecordHeader;
use crate::spe;

pub use description::{Description, Recorder};
use emitter::RecordEmitter;
use reader::FileReader;
use sorter::Sorter;
use stream::{Item, Stream};

use crate::Record;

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
    /// How many intact records were passed over because their kind is newer than this reader, or is another
    /// tool's own.
    pub unknown_records: u64,
    /// How many samples lack the user's part of their call chain, because the kernel deferred it and it came too
    /// late or never.
    pub missing_user_chains: u64,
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
    header::has_magic(magic)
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
        let mut reader = FileReader::new(file)?;
        let order = header::byte_order(&mut reader)?.ok_or(OpenError::NotPerfData)?;
        let (mut description, mut outcome) = (Description::new(order), Outcome::default());
        let layout = header::read(&mut reader, &mut description, &mut outcome)?;
        let start = layout.records.start;
        let mut stream = Stream::new(reader, layout, order, description.recorder);
        stream.read_preamble(&mut description, &mut outcome)?;
        if description.decoder().events().is_empty() {
            return Err(OpenError::Damaged { part: "list of events", offset: start });
        }
        Ok(Self { stream, description, outcome })
    }

    /// What is known so far. A stream may add build ids and event names among its records.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Passes every record to `visit`, in order of time. A sample whose user call chain the kernel deferred
    /// comes with that chain joined to it.
    pub fn read(
        mut self,
        visit: impl FnMut(&Description, Timestamp, Record<'_>),
    ) -> io::Result<(Description, Outcome)> {
        let (mut sorter, mut described) = (Sorter::default(), Timestamp(0));
        let mut emitter = RecordEmitter::new(visit);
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
                        None | Some(Timestamp(0)) => emitter.push(description, Timestamp(0), offset, bytes),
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
                sorter.end_round(|time, offset, bytes| emitter.push(description, time, offset, bytes));
            }
        })?;
        sorter.finish(|time, offset, bytes| emitter.push(&self.description, time, offset, bytes));
        emitter.finish(&self.description, &mut self.outcome);
        Ok((self.description, self.outcome))
    }
}
