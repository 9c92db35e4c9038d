//! The header of a perf.data file, and the tables that it points to.

use std::ops::Range;

use super::description::{Description, Recorder, feature};
use super::reader::FileReader;
use super::{OpenError, Outcome, simpleperf};
use crate::cursor::{ByteOrder, Cursor, Malformed};

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
/// The sizes of the header before it had event types, and before it had features.
const OLD_HEADER_BYTES: [u64; 2] = [56, 72];
const SECTION_BYTES: u64 = 16;
/// No table of events and no feature that we read comes near this.
pub(super) const LARGEST_SECTION: u64 = 64 << 20;

/// Where the records of a file are.
pub(super) struct Layout {
    pub(super) records: Range<u64>,
    /// Records that belong before those, but were written to a feature section.
    pub(super) initial_records: Range<u64>,
}

pub(super) fn has_magic(start: &[u8]) -> bool {
    matches!(start.first_chunk(), Some(b"PERFILE2" | b"2ELIFREP" | b"PERFFILE" | b"ELIFFREP"))
}

/// The byte order of the file, if it is perf.data.
pub(super) fn byte_order(reader: &mut FileReader) -> std::io::Result<Option<ByteOrder>> {
    let size_starts_with_zero = reader.get(8, 1)? == Some(&[0]);
    Ok(match reader.get(0, 8)?.filter(|magic| has_magic(magic)) {
        None => None,
        Some(b"PERFILE2") => Some(ByteOrder::Little),
        Some(b"2ELIFREP") => Some(ByteOrder::Big),
        // The magic of the first version is the same in both orders, so the header's size has to tell.
        Some(_) if size_starts_with_zero => Some(ByteOrder::Big),
        Some(_) => Some(ByteOrder::Little),
    })
}

#[derive(Clone, Copy, Default)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn parse(fields: &mut Cursor<'_>) -> Result<Self, Malformed> {
        Ok(Self { offset: fields.u64()?, size: fields.u64()? })
    }

    fn read(self, reader: &mut FileReader) -> std::io::Result<Option<&[u8]>> {
        if self.size > LARGEST_SECTION { Ok(None) } else { reader.get(self.offset, self.size) }
    }
}

struct FileHeader {
    event_size: u64,
    events: Section,
    records: Section,
    event_types: Section,
    /// The numbers of the feature sections, in the order of their table.
    features: Vec<u64>,
}

impl FileHeader {
    fn parse(bytes: &[u8], order: ByteOrder) -> Result<Self, Malformed> {
        let mut fields = Cursor::new(bytes, order);
        let _magic_and_size = fields.words(2)?;
        let event_size = fields.u64()?;
        let (events, records) = (Section::parse(&mut fields)?, Section::parse(&mut fields)?);
        let event_types = Section::parse(&mut fields).unwrap_or_default();
        let mut bitmap = [(); 4].map(|()| fields.u64().unwrap_or(0));
        // The bitmap is an array of the writer's `long`. On a 32-bit big-endian machine that puts the halves the
        // other way round. That shows in the place of the host name or, in a file from before perf wrote one, in
        // an empty lower half.
        let has_hostname = |word: u64| word & 1 << feature::HOSTNAME != 0;
        if order == ByteOrder::Big
            && !has_hostname(bitmap[0])
            && (has_hostname(bitmap[0] >> 32) || (32..64).contains(&bitmap[0].trailing_zeros()))
        {
            bitmap = bitmap.map(|word| word.rotate_left(32));
        }
        let features = (0..256).filter(|bit| bitmap[*bit as usize / 64] >> (bit % 64) & 1 != 0).collect();
        Ok(Self { event_size, events, records, event_types, features })
    }
}

/// Fills in `description`, and returns where the records are.
pub(super) fn read(
    reader: &mut FileReader,
    description: &mut Description,
    outcome: &mut Outcome,
) -> Result<Layout, OpenError> {
    let (order, length) = (description.decoder().order(), reader.file_length());
    let size = match reader.get(8, 8)?.map(|size| order.number(size)) {
        Some(PIPE_HEADER_BYTES) => {
            return Ok(Layout { records: PIPE_HEADER_BYTES..length, initial_records: 0..0 });
        }
        Some(size) if OLD_HEADER_BYTES.contains(&size) => size,
        _ => FILE_HEADER_BYTES,
    };
    let header = reader.get(0, size)?.and_then(|bytes| FileHeader::parse(bytes, order).ok());
    let header = header.ok_or(OpenError::Damaged { part: "header", offset: 0 })?;
    read_events(reader, &header, description)?;
    if header.event_types.size > 0 {
        description.add_event_types(header.event_types.read(reader)?.unwrap_or_default());
    }
    if header.features.iter().any(|number| simpleperf::FEATURES.contains(number)) {
        description.recorder = Recorder::Simpleperf;
    }

    // perf writes the size of the records last, and the features after them just before that.
    let end = header.records.offset.saturating_add(header.records.size);
    outcome.cut_short = header.records.size == 0 || end > length;
    if outcome.cut_short {
        return Ok(Layout { records: header.records.offset.min(length)..length, initial_records: 0..0 });
    }
    if header.features.contains(&feature::DIR_FORMAT) {
        return Err(OpenError::Directory);
    }
    let mut layout = Layout { records: header.records.offset..end, initial_records: 0..0 };
    let present = header.features.into_iter().enumerate();
    for (index, number) in present.filter(|(_, number)| feature::WANTED.contains(number)) {
        let entry = end + index as u64 * SECTION_BYTES;
        let section =
            reader.get(entry, SECTION_BYTES)?.map(|bytes| Section::parse(&mut Cursor::new(bytes, order)));
        let (offset, content) = match section {
            Some(Ok(Section { offset, size }))
                if number == simpleperf::INIT_MAP && offset.saturating_add(size) <= length =>
            {
                layout.initial_records = offset..offset + size;
                continue;
            }
            Some(Ok(section)) => (section.offset, section.read(reader)?),
            _ => (entry, None),
        };
        if content.is_none_or(|content| description.add_feature(number, content).is_err()) {
            outcome.damaged(offset.min(length), "a section that describes the recording is unreadable");
        }
    }
    Ok(layout)
}

/// Each entry is an attribute, followed by the place of the ids that the event was opened as.
fn read_events(
    reader: &mut FileReader,
    header: &FileHeader,
    description: &mut Description,
) -> Result<(), OpenError> {
    let damaged = || OpenError::Damaged { part: "table of events", offset: header.events.offset };
    let attr_size = header.event_size.checked_sub(SECTION_BYTES).ok_or_else(damaged)?;
    let table = header.events.read(reader)?.ok_or_else(damaged)?.to_vec();
    let mut entries = Cursor::new(&table, description.decoder().order());
    // Entries could all point at the same ids, so it is their sum that must fit.
    let mut id_bytes_left = reader.file_length();
    while !entries.rest().is_empty() {
        let attr = entries.bytes(attr_size).map_err(|_| damaged())?;
        let ids = Section::parse(&mut entries).map_err(|_| damaged())?;
        id_bytes_left = id_bytes_left.checked_sub(ids.size).ok_or_else(damaged)?;
        let ids = if ids.size == 0 { &[] } else { ids.read(reader)?.ok_or_else(damaged)? };
        description.add_event(attr, ids).map_err(|_| damaged())?;
    }
    Ok(())
}
