//! The files of a history: their names, and the time that each covers, which their first and last chunks give.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stallscope_types::Timestamp;

use crate::chunk::{self, Header, MARKER};
use crate::kinds::Kind;
use crate::payload::{ClockOffset, Payload, TimeRange, decode};
use crate::reader::{FILE_HEADER_BYTES, ReadError, format_version};
use crate::setup::{End, Setup};
use crate::store::ReadAt;

const PREFIX: &str = "history_";
const FIRST_READ_BYTES: u64 = 4 << 10;
/// A file that was not closed ends at the latest time in so many of its last measurements, which are of several kinds.
const LAST_MEASUREMENTS: usize = 6;

/// The name of the file with this `number`, which starts at a time of day.
pub(super) fn name(number: u64, start: Timestamp) -> String {
    let start = jiff::Timestamp::from_nanosecond(start.0.into()).unwrap_or_default();
    format!("{PREFIX}{number:08}_{}.rawdata", start.strftime("%Y%m%dT%H%M%SZ"))
}

/// The files in `folder` that are named like those of a history, in the order of their numbers.
pub(super) fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let middle = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix("Z.rawdata"));
        let number = middle.and_then(|middle| middle.split_once('_')?.0.parse::<u32>().ok());
        if let Some(number) = number.filter(|_| entry.file_type().is_ok_and(|kind| kind.is_file())) {
            files.push((number.into(), entry.path()));
        }
    }
    files.sort_unstable();
    Ok(files)
}

/// What is known of a file without reading all of it.
#[derive(Clone, Debug)]
pub(super) struct Outline {
    pub(super) number: u64,
    pub(super) path: PathBuf,
    pub(super) bytes: u64,
    pub(super) user: u32,
    /// The id of its first pass, which is the same in all files of one run of a server.
    pub(super) run: u64,
    /// On the monotonic clock.
    pub(super) time: TimeRange,
    /// From that to the time of day.
    pub(super) offset: ClockOffset,
    pub(super) is_closed: bool,
}

impl Outline {
    pub(super) fn read(number: u64, path: PathBuf) -> Result<Self, ReadError> {
        let file = File::open(&path)?;
        let (status, _) = (file.metadata()?, format_version(&file)?);
        let head = bytes_of(&file, FILE_HEADER_BYTES as u64..status.len().min(FIRST_READ_BYTES))?;
        let (header, chunk) =
            chunk_at(&head).filter(|(it, _)| it.kind == Setup::KIND).ok_or(ReadError::Empty)?;
        let setup = decode::<Setup>(chunk).ok_or(ReadError::Empty)?;
        let (from, unix) = setup.start.zip(setup.start_unix_ns).ok_or(ReadError::NotARecording)?;
        let (to, is_closed) = end_of(&file, status.len())?;
        Ok(Self {
            number,
            path,
            bytes: status.len(),
            user: status.uid(),
            run: header.owner,
            time: TimeRange { from, to: to.max(from) },
            offset: ClockOffset(unix.wrapping_sub_unsigned(from.0)),
            is_closed,
        })
    }

    /// The times of day that it covers.
    pub(super) fn unix_time(&self) -> TimeRange {
        TimeRange { from: self.offset.of(self.time.from), to: self.offset.of(self.time.to) }
    }

    /// Whether it still has the name that a server would have given it.
    pub(super) fn has_own_name(&self) -> bool {
        self.path.ends_with(name(self.number, self.unix_time().from))
    }
}

fn bytes_of(file: &File, range: std::ops::Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
    file.fill(&mut bytes, range.start).map(|()| bytes)
}

/// The whole chunk that `bytes` start with.
fn chunk_at(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let chunk = bytes.get(..Header::parse(bytes)?.chunk_bytes() as usize)?;
    Some((chunk::unframe(chunk)?.0, chunk))
}

/// The last moment of a file of `size` bytes, and whether an End chunk says so.
fn end_of(file: &File, size: u64) -> io::Result<(Timestamp, bool)> {
    let mut ends = Vec::new();
    for length in [1, 64, 4096].map(|factor| factor * FIRST_READ_BYTES) {
        let tail = bytes_of(file, size.saturating_sub(length)..size)?;
        ends.clear();
        for (header, chunk) in
            memchr::memmem::rfind_iter(&tail, MARKER).filter_map(|at| chunk_at(&tail[at..]))
        {
            if header.kind == End::KIND
                && let Some(End(time)) = decode(chunk)
            {
                return Ok((time, true));
            }
            ends.extend(
                Kind::numbered(header.kind).and_then(|kind| (kind.time_range)(chunk)).map(|it| it.to),
            );
            if ends.len() == LAST_MEASUREMENTS {
                break;
            }
        }
        if ends.len() == LAST_MEASUREMENTS || length >= size {
            break;
        }
    }
    Ok((ends.into_iter().max().unwrap_or_default(), false))
}
