//! The header of a perf.data file, and the tables that it points to.

use std::ops::Range;

use super::description::{Description, feature};
use super::window::Window;
use super::{OpenError, Outcome};
use crate::cursor::{ByteOrder, Cursor, Malformed};

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
const SECTION_BYTES: u64 = 16;
/// No table of events and no feature that we read comes near this.
const LARGEST_SECTION: u64 = 64 << 20;

pub(super) fn byte_order(magic: &[u8]) -> Option<ByteOrder> {
    match magic.first_chunk::<8>()? {
        b"PERFILE2" => Some(ByteOrder::Little),
        b"2ELIFREP" => Some(ByteOrder::Big),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn parse(fields: &mut Cursor<'_>) -> Result<Self, Malformed> {
        Ok(Self { offset: fields.u64()?, size: fields.u64()? })
    }

    fn read(self, window: &mut Window) -> std::io::Result<Option<&[u8]>> {
        if self.size > LARGEST_SECTION { Ok(None) } else { window.get(self.offset, self.size) }
    }
}

struct FileHeader {
    event_size: u64,
    events: Section,
    records: Section,
    features: u64,
}

impl FileHeader {
    fn parse(bytes: &[u8], order: ByteOrder) -> Result<Self, Malformed> {
        let mut fields = Cursor::new(bytes, order);
        let _magic_and_size = fields.words(2)?;
        let event_size = fields.u64()?;
        let (events, records) = (Section::parse(&mut fields)?, Section::parse(&mut fields)?);
        let _event_types = Section::parse(&mut fields)?;
        // The bitmap is an array of the writer's `long`. On a 32-bit big-endian machine that puts
        // the halves the other way round, which shows in the place of a feature that is always set.
        let mut features = fields.u64()?;
        if order == ByteOrder::Big && features & 1 << feature::HOSTNAME == 0 {
            features = features.rotate_left(32);
        }
        Ok(Self { event_size, events, records, features })
    }
}

/// Fills in `description`, and returns where the records are.
pub(super) fn read(
    window: &mut Window,
    description: &mut Description,
    outcome: &mut Outcome,
) -> Result<Range<u64>, OpenError> {
    let (order, length) = (description.decoder().order(), window.file_length());
    if window.get(8, 8)?.is_some_and(|size| Cursor::new(size, order).u64() == Ok(PIPE_HEADER_BYTES)) {
        return Ok(PIPE_HEADER_BYTES..length);
    }
    let header = window.get(0, FILE_HEADER_BYTES)?.and_then(|bytes| FileHeader::parse(bytes, order).ok());
    let header = header.ok_or(OpenError::Damaged { part: "header", offset: 0 })?;
    read_events(window, &header, description)?;

    // perf writes the size of the records last, and the features after them just before that.
    let end = header.records.offset.saturating_add(header.records.size);
    outcome.cut_short = header.records.size == 0 || end > length;
    if outcome.cut_short {
        return Ok(header.records.offset.min(length)..length);
    }
    if header.features & 1 << feature::DIR_FORMAT != 0 {
        return Err(OpenError::Directory);
    }
    let present = (0..64).filter(|bit| header.features >> bit & 1 != 0);
    for (index, number) in present.enumerate().filter(|(_, number)| feature::WANTED.contains(number)) {
        let entry = end + index as u64 * SECTION_BYTES;
        let section =
            window.get(entry, SECTION_BYTES)?.map(|bytes| Section::parse(&mut Cursor::new(bytes, order)));
        let (offset, content) = match section {
            Some(Ok(section)) => (section.offset, section.read(window)?),
            _ => (entry, None),
        };
        if content.is_none_or(|content| description.add_feature(number, content).is_err()) {
            outcome.damaged(offset.min(length), "a section that describes the recording is unreadable");
        }
    }
    Ok(header.records.offset..end)
}

/// Each entry is an attribute, followed by the place of the ids that the event was opened as.
fn read_events(
    window: &mut Window,
    header: &FileHeader,
    description: &mut Description,
) -> Result<(), OpenError> {
    let damaged = || OpenError::Damaged { part: "table of events", offset: header.events.offset };
    let attr_size = header.event_size.checked_sub(SECTION_BYTES).ok_or_else(damaged)?;
    let table = header.events.read(window)?.ok_or_else(damaged)?.to_vec();
    let mut entries = Cursor::new(&table, description.decoder().order());
    // Entries could all point at the same ids, so it is their sum that must fit.
    let mut id_bytes_left = window.file_length();
    while !entries.rest().is_empty() {
        let attr = entries.bytes(attr_size).map_err(|_| damaged())?;
        let ids = Section::parse(&mut entries).map_err(|_| damaged())?;
        id_bytes_left = id_bytes_left.checked_sub(ids.size).ok_or_else(damaged)?;
        let ids = if ids.size == 0 { &[] } else { ids.read(window)?.ok_or_else(damaged)? };
        description.add_event(attr, ids).map_err(|_| damaged())?;
    }
    Ok(())
}
