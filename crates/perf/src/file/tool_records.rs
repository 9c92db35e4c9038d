//! Records that are not passed on: the recorder's own, and those of kinds that this reader does not know.

use super::header::LARGEST_SECTION;
use super::{Description, Outcome, Recorder, simpleperf};
use crate::cursor::{Cursor, Malformed};
use crate::record_header::RecordHeader;

/// Kinds from here on are the recorder's own; those below are the kernel's.
pub(super) const FIRST_TOOL_RECORD: u32 = 64;
/// `PERF_RECORD_BPF_METADATA`.
const LAST_KNOWN_TOOL_RECORD: u32 = 84;

pub(super) const UNREADABLE: &str = "a record that describes the recording is unreadable";

#[derive(Default)]
pub(super) struct ToolRecords {
    /// Where the pieces of a split record started, and their content so far.
    split: Option<(u64, Vec<u8>)>,
}

impl ToolRecords {
    /// Adds what the record at `offset` says to `description`, or counts it as unknown.
    pub(super) fn add(
        &mut self,
        offset: u64,
        header: RecordHeader,
        body: &[u8],
        description: &mut Description,
        outcome: &mut Outcome,
    ) {
        let order = description.decoder().order();
        let (offset, added) = match (description.recorder, header.kind) {
            (Recorder::Simpleperf, simpleperf::SPLIT) => {
                let (_, whole) = self.split.get_or_insert((offset, Vec::new()));
                let room = (LARGEST_SECTION as usize).saturating_sub(whole.len());
                return whole.extend_from_slice(&body[..body.len().min(room)]);
            }
            (Recorder::Simpleperf, simpleperf::SPLIT_END) => {
                let (start, whole) = self.split.take().unwrap_or((offset, Vec::new()));
                let mut whole = Cursor::new(&whole, order);
                (
                    start,
                    RecordHeader::read(&mut whole)
                        .and_then(|header| add_whole(header, whole, description, outcome)),
                )
            }
            _ => (offset, add_whole(header, Cursor::new(body, order), description, outcome)),
        };
        if added.is_err() {
            outcome.damaged(offset, UNREADABLE);
        }
    }

    /// Reports a split record that never ended.
    pub(super) fn finish(&mut self, outcome: &mut Outcome) {
        if let Some((start, _)) = self.split.take() {
            outcome.damaged(start, UNREADABLE);
        }
    }
}

fn add_whole(
    header: RecordHeader,
    body: Cursor<'_>,
    description: &mut Description,
    outcome: &mut Outcome,
) -> Result<(), Malformed> {
    match (description.recorder, header.kind) {
        (_, FIRST_TOOL_RECORD..=LAST_KNOWN_TOOL_RECORD)
        | (Recorder::Simpleperf, simpleperf::EVENT_ID | simpleperf::TRACING_DATA) => {
            description.add_record(header, body)
        }
        _ => {
            outcome.unknown_records += 1;
            Ok(())
        }
    }
}
