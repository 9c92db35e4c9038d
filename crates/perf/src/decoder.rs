//! From the bytes of a record to a [`Record`].
//!
//! A record does not describe itself: its layout follows from its event. With several events, an id
//! at a position that all of them share says which one wrote it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;
use stallscope_types::{Address, BuildId, Cpu, FileOffset, Pid, Tid, Timestamp};

use crate::cursor::{ByteOrder, Cursor, Malformed};
use crate::format::EventFormat;
use crate::record::{FileIdentity, Mmap, Record, Switch};
use crate::record_header::{RecordHeader, Task};
use crate::sample::Sample;
use crate::spe;

const BEFORE_TIME: u32 = sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_TID;
const BEFORE_ID: u32 = BEFORE_TIME | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ADDR;
// Other records end in a `sample_id`, whose fields are therefore found from the end.
const AFTER_ID: u32 = sys::PERF_SAMPLE_STREAM_ID | sys::PERF_SAMPLE_CPU | sys::PERF_SAMPLE_IDENTIFIER;
const AFTER_TIME: u32 = AFTER_ID | sys::PERF_SAMPLE_ID;
const SAMPLE_ID_FIELDS: u32 = AFTER_TIME | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_TID;

/// Reads the records of a set of events.
#[derive(Clone, Debug)]
pub struct Decoder {
    order: ByteOrder,
    events: Vec<EventFormat>,
    event_of_id: FxHashMap<u64, usize>,
}

impl Decoder {
    pub(crate) fn new(order: ByteOrder) -> Self {
        Self { order, events: Vec::new(), event_of_id: FxHashMap::default() }
    }

    /// Adds an event and returns its index.
    pub(crate) fn add_event(&mut self, format: EventFormat) -> usize {
        self.events.push(format);
        self.events.len() - 1
    }

    pub(crate) fn add_id(&mut self, id: u64, event: usize) {
        self.event_of_id.insert(id, event);
    }

    pub(crate) fn order(&self) -> ByteOrder {
        self.order
    }

    /// The events, in the order by which samples refer to them.
    pub fn events(&self) -> &[EventFormat] {
        &self.events
    }

    /// The event that was opened as descriptor `id`.
    pub fn event_of(&self, id: u64) -> Option<usize> {
        self.event_of_id.get(&id).copied()
    }

    fn word_from_start(&self, body: &[u8], index: usize) -> Option<u64> {
        Cursor::new(body.get(index * 8..)?, self.order).u64().ok()
    }

    fn word_from_end(&self, body: &[u8], index: usize) -> Option<u64> {
        Cursor::new(&body[body.len().checked_sub((index + 1) * 8)?..], self.order).u64().ok()
    }

    /// Records that perf synthesized have id zero and the layout of the first event.
    fn format_of(&self, kind: u32, body: &[u8]) -> Option<(usize, &EventFormat)> {
        let first = self.events.first()?;
        let sample = kind == sys::PERF_RECORD_SAMPLE;
        let id = match (first.has(sys::PERF_SAMPLE_IDENTIFIER), first.has(sys::PERF_SAMPLE_ID)) {
            _ if self.events.len() == 1 => None,
            (true, _) if sample => self.word_from_start(body, 0),
            (true, _) => self.word_from_end(body, 0),
            (false, true) if sample => self.word_from_start(body, first.count(BEFORE_ID)),
            (false, true) => self.word_from_end(body, first.count(AFTER_ID)),
            (false, false) => None,
        };
        let index = match id.map(|id| (id, self.event_of(id))) {
            Some((_, Some(index))) => index,
            Some((id, None)) if sample && id != 0 && !self.event_of_id.is_empty() => return None,
            _ => 0,
        };
        Some((index, self.events.get(index)?))
    }

    /// When a record was written, if it says.
    pub(crate) fn time(&self, record: &[u8]) -> Option<Timestamp> {
        let (header, body) = RecordHeader::split(record, self.order).ok()?;
        let body = body.rest();
        if header.kind == spe::RECORD_KIND {
            return spe::time(body);
        }
        let (_, format) = self.format_of(header.kind, body).filter(|(_, f)| f.has(sys::PERF_SAMPLE_TIME))?;
        let time = match header.kind {
            sys::PERF_RECORD_SAMPLE => self.word_from_start(body, format.count(BEFORE_TIME)),
            kind if has_sample_id(format, kind, body) => self.word_from_end(body, format.count(AFTER_TIME)),
            _ => None,
        };
        time.map(Timestamp)
    }

    /// The thread and CPU in the `sample_id` that ends a record, as far as it has them.
    fn sample_id(&self, kind: u32, body: &[u8]) -> (Option<Task>, Option<Cpu>) {
        let format = self.format_of(kind, body);
        let field = |field: u32, following: u32| {
            let (_, format) = format.filter(|(_, f)| f.has_sample_id_all() && f.has(field))?;
            Some(Cursor::new(
                &body[body.len().checked_sub(8 * format.count(field | following))?..],
                self.order,
            ))
        };
        (
            field(sys::PERF_SAMPLE_TID, SAMPLE_ID_FIELDS).and_then(|mut task| Task::read(&mut task).ok()),
            field(sys::PERF_SAMPLE_CPU, sys::PERF_SAMPLE_IDENTIFIER)
                .and_then(|mut cpu| cpu.u32().ok())
                .map(Cpu),
        )
    }

    /// Whether `record` is a sample with more bytes than its fields can account for.
    pub(crate) fn is_overlong(&self, record: &[u8]) -> bool {
        matches!(self.decode(record), Ok(Record::Sample(sample)) if sample.is_overlong)
    }

    /// Decodes one whole record, header included.
    pub(crate) fn decode<'a>(&self, record: &'a [u8]) -> Result<Record<'a>, Malformed> {
        let (header, mut body) = RecordHeader::split(record, self.order)?;
        Ok(match header.kind {
            sys::PERF_RECORD_SAMPLE => {
                let (event, format) = self.format_of(header.kind, body.rest()).ok_or(Malformed)?;
                Record::Sample(Sample::parse(header, body, event, format)?)
            }
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => Record::Mmap(self.mmap(header, body)?),
            sys::PERF_RECORD_COMM => Record::Comm {
                task: Task::read(&mut body)?,
                name: body.c_string(),
                exec: header.has(sys::PERF_RECORD_MISC_COMM_EXEC),
            },
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let (pid, parent_pid) = (Pid(body.u32()?), Pid(body.u32()?));
                // The first kernels with perf events wrote no time here, and before that no threads.
                let child = Task { pid, tid: Tid(body.u32().unwrap_or(pid.0)) };
                let parent = Task { pid: parent_pid, tid: Tid(body.u32().unwrap_or(parent_pid.0)) };
                // Before perf had a flag for it, a synthesized fork was known by having a time of zero.
                let synthetic = header.has(sys::PERF_RECORD_MISC_FORK_EXEC) || body.u64() == Ok(0);
                match header.kind {
                    sys::PERF_RECORD_FORK => Record::Fork { child, parent, synthetic },
                    _ => Record::Exit(child),
                }
            }
            sys::PERF_RECORD_LOST => {
                let event = self.event_of(body.u64()?).and_then(|index| self.events.get(index));
                Record::Lost { count: body.u64()?, samples: !event.is_some_and(EventFormat::is_dummy) }
            }
            // perf ends a file with a total without a time for each event, which repeats the LOST records.
            sys::PERF_RECORD_LOST_SAMPLES if self.time(record) != Some(Timestamp(0)) => {
                Record::Dropped(body.u64()?)
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                let (task, cpu) = self.sample_id(header.kind, body.rest());
                let direction = if !header.has(sys::PERF_RECORD_MISC_SWITCH_OUT) {
                    Switch::In
                } else if header.has(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) {
                    Switch::Preempted
                } else {
                    Switch::Blocked
                };
                Record::Switch { task: task.unwrap_or(Task::UNKNOWN), cpu, direction }
            }
            sys::PERF_RECORD_ITRACE_START => {
                let (_, cpu) = self.sample_id(header.kind, body.rest());
                let task = Task::read(&mut body)?;
                cpu.map_or(Record::Other, |cpu| Record::Runs(task, cpu))
            }
            sys::PERF_RECORD_AUX => {
                let flags = body.words(3)?.get(2).unwrap_or(0);
                let has = |flag: u32| flags & u64::from(flag) != 0;
                Record::TraceWritten {
                    truncated: has(sys::PERF_AUX_FLAG_TRUNCATED),
                    collided: has(sys::PERF_AUX_FLAG_COLLISION),
                }
            }
            spe::RECORD_KIND => spe::operation(body.rest()).map_or(Record::Other, Record::Operation),
            sys::PERF_RECORD_THROTTLE => Record::Throttle,
            sys::PERF_RECORD_KSYMBOL => Record::KernelSymbol {
                start: Address(body.u64()?),
                size: body.u32()?,
                bpf: u32::from(body.u16()?) == sys::PERF_RECORD_KSYMBOL_TYPE_BPF,
                removed: u32::from(body.u16()?) & sys::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0,
                name: body.c_string(),
            },
            _ => Record::Other,
        })
    }

    fn mmap<'a>(&self, header: RecordHeader, mut body: Cursor<'a>) -> Result<Mmap<'a>, Malformed> {
        let pid = Task::read(&mut body)?.pid;
        let (start, length, offset) = (body.u64()?, body.u64()?, FileOffset(body.u64()?));
        let (mut identity, mut shared) = (FileIdentity::Unknown, false);
        if header.kind == sys::PERF_RECORD_MMAP2 {
            identity = self.file_identity(header, body.bytes(24)?)?;
            // Before Linux 3.16 the path comes next. No protection has a printable first byte, in either order.
            if !body.rest().first().is_some_and(u8::is_ascii_graphic) {
                let (_protection, flags) = (body.u32()?, body.u32()?);
                shared = flags.cast_signed() & libc::MAP_SHARED != 0;
            }
        }
        Ok(Mmap {
            pid,
            mode: header.mode(),
            start: Address(start),
            end: Address(start.saturating_add(length)),
            offset,
            executable: !header.has(sys::PERF_RECORD_MISC_MMAP_DATA),
            shared,
            identity,
            path: Path::new(OsStr::from_bytes(body.c_string())),
        })
    }

    fn file_identity(&self, header: RecordHeader, field: &[u8]) -> Result<FileIdentity, Malformed> {
        // The kernel leaves the flag set for every listener once one of them has asked for build
        // ids, so it counts only if this recording asked too, or the field starts as an id does.
        let asked = self.events.iter().any(EventFormat::wants_build_ids);
        if header.has(sys::PERF_RECORD_MISC_MMAP_BUILD_ID) && (asked || field.starts_with(&[20, 0, 0, 0])) {
            let id = field.get(4..4 + usize::from(field[0])).ok_or(Malformed)?;
            return Ok(BuildId::new(id).map_or(FileIdentity::Unknown, FileIdentity::Build));
        }
        let mut field = Cursor::new(field, self.order);
        Ok(match (field.u32()?, field.u32()?, field.u64()?) {
            (_, _, 0) => FileIdentity::Unknown,
            (major, minor, inode) => FileIdentity::Inode { major, minor, inode },
        })
    }
}

/// Whether a record other than a sample ends in a `sample_id`. A record that a tool synthesized may lack the one that its
/// event promises, and the end of its name must not be taken for a time.
fn has_sample_id(format: &EventFormat, kind: u32, body: &[u8]) -> bool {
    let own = &body[..body.len().saturating_sub(8 * format.count(SAMPLE_ID_FIELDS))];
    let has_name_from = |start: usize| own.get(start..).is_some_and(|name| name.contains(&0));
    format.has_sample_id_all()
        && match kind {
            sys::PERF_RECORD_COMM => has_name_from(8),
            sys::PERF_RECORD_MMAP => has_name_from(32),
            sys::PERF_RECORD_MMAP2 => has_name_from(56),
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => own.len() >= 16,
            _ => true,
        }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Counter;

    fn record(kind: u32, misc: u16, words: &[u64]) -> Vec<u8> {
        let size = 8 + 8 * words.len() as u16;
        let header = [&kind.to_be_bytes()[..], &misc.to_be_bytes(), &size.to_be_bytes()].concat();
        header.into_iter().chain(words.iter().flat_map(|word| word.to_be_bytes())).collect()
    }

    fn decoder(sample_type: u32, read_format: u32) -> Decoder {
        let mut decoder = Decoder::new(ByteOrder::Big);
        decoder.add_event(EventFormat {
            sample_type: sample_type.into(),
            read_format: read_format.into(),
            user_registers: 0b1010,
            user_stack_bytes: 16,
            ..EventFormat::default()
        });
        decoder
    }

    fn sample<'a>(decoder: &Decoder, bytes: &'a [u8]) -> Sample<'a> {
        match decoder.decode(bytes) {
            Ok(Record::Sample(sample)) => sample,
            other => panic!("not a sample: {other:?}"),
        }
    }

    #[test]
    fn counters_are_read_alone_and_in_a_group() {
        let fields = sys::PERF_FORMAT_ID | sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_LOST;
        let counters = |format, words: &[u64]| {
            let bytes = record(9, 2, words);
            sample(&decoder(sys::PERF_SAMPLE_READ, format), &bytes).counters().collect::<Vec<_>>()
        };
        assert_eq!(counters(fields, &[100, 999, 7, 0]), [Counter { id: 7, value: 100 }]);
        assert_eq!(
            counters(fields | sys::PERF_FORMAT_GROUP, &[2, 999, 100, 7, 0, 200, 8, 0]),
            [Counter { id: 7, value: 100 }, Counter { id: 8, value: 200 }]
        );
    }

    #[test]
    fn a_chain_registers_and_a_partly_filled_stack() {
        let fields = sys::PERF_SAMPLE_CALLCHAIN | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
        let chain = [5, sys::PERF_CONTEXT_KERNEL, 10, 11, sys::PERF_CONTEXT_USER, 20];
        let bytes = record(9, 1, &[&chain[..], &[2, 31, 33], &[16, 77, 0, 8]].concat());
        let sample = sample(&decoder(fields, 0), &bytes);
        assert_eq!(sample.chain.unwrap().kernel().iter().collect::<Vec<_>>(), [10, 11]);
        assert_eq!(sample.chain.unwrap().user().iter().collect::<Vec<_>>(), [20]);
        let registers = sample.registers.unwrap();
        assert_eq!([0, 1, 3].map(|number| registers.get(number)), [None, Some(31), Some(33)]);
        let stack = sample.stack.unwrap();
        assert_eq!((stack.bytes, stack.filled), (&77u64.to_be_bytes()[..], false));
    }

    proptest! {
        #[test]
        fn any_bytes_decode_or_are_refused(
            kind in 0u32..24, misc: u16, sample_type: u32, read_format in 0u32..32,
            words in prop::collection::vec(prop_oneof![0u64..6, any::<u64>()], 0..24),
        ) {
            let decoder = decoder(sample_type, read_format);
            let bytes = record(kind, misc, &words);
            decoder.time(&bytes);
            if let Ok(Record::Sample(sample)) = decoder.decode(&bytes) {
                prop_assert!(sample.counters().count() <= words.len());
            }
        }
    }
}
