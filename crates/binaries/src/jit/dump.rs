//! `jit-PID.dump`: binary records of code being loaded and moved, each with its time.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use object::{Endian, Endianness};
use stallscope_types::Timestamp;

use super::Function;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const UNWINDING_INFO: u32 = 4;
const RECORD_HEADER_BYTES: u64 = 16;
/// The header's flag for times that are the processor's own counter.
const COUNTER_TIMES: u64 = 1;
const LONGEST_NAME: u64 = 4096;
const LARGEST_UNWIND_TABLE: u64 = 64 << 10;

/// Reads the whole records from the byte `consumed` up to `length`. An unwind table belongs to the next function that
/// is loaded, and is left for the next time until that has been written.
pub(super) fn read(
    mut reader: BufReader<&File>,
    length: u64,
    consumed: &mut u64,
    has_monotonic_clock: bool,
    found: &mut Vec<Function>,
) -> io::Result<()> {
    let mut header = [0; 40];
    reader.rewind()?;
    reader.read_exact(&mut header)?;
    let endian = match &header[..4] {
        b"DTiJ" => Endianness::Little,
        b"JiTD" => Endianness::Big,
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    let word = |bytes: &[u8], at: usize| Some(endian.read_u32(*bytes.get(at..)?.first_chunk()?));
    let long = |bytes: &[u8], at: usize| Some(endian.read_u64(*bytes.get(at..)?.first_chunk()?));
    let has_times = has_monotonic_clock && long(&header, 32).is_some_and(|flags| flags & COUNTER_TIMES == 0);
    *consumed = (*consumed).max(word(&header, 8).unwrap_or(0).into());
    reader.seek(SeekFrom::Start(*consumed))?;

    let (mut record, mut position, mut eh_frame) = (Vec::new(), *consumed, None);
    while position + RECORD_HEADER_BYTES <= length {
        record.clear();
        reader.by_ref().take(RECORD_HEADER_BYTES).read_to_end(&mut record)?;
        let size = u64::from(word(&record, 4).unwrap_or(0));
        if size < RECORD_HEADER_BYTES || position + size > length {
            break;
        }
        // The machine code follows the name, and is of no use here.
        let is_table = word(&record, 0) == Some(UNWINDING_INFO);
        let wanted = if is_table { LARGEST_UNWIND_TABLE } else { 40 + LONGEST_NAME };
        reader.by_ref().take((size - RECORD_HEADER_BYTES).min(wanted)).read_to_end(&mut record)?;
        reader.seek_relative((size - record.len() as u64).cast_signed())?;
        position += size;
        // The `.eh_frame` is followed by its index, which may be all there is.
        let table =
            || record.get(40..)?.get(..long(&record, 16)?.checked_sub(long(&record, 24)?)?.try_into().ok()?);
        if is_table {
            eh_frame = table().filter(|table| !table.is_empty()).map(Arc::from);
        }
        let time = long(&record, 8).filter(|_| has_times).map(Timestamp);
        let mut function = || match word(&record, 0)? {
            CODE_LOAD => {
                let name =
                    String::from_utf8_lossy(record.get(56..)?.split(|byte| *byte == 0).next()?).into_owned();
                Some(Function {
                    start: long(&record, 32)?,
                    size: long(&record, 40)?,
                    name,
                    time,
                    moved_from: None,
                    eh_frame: eh_frame.take(),
                })
            }
            CODE_MOVE => {
                let (name, moved_from) = (String::new(), Some(long(&record, 32)?));
                Some(Function {
                    start: long(&record, 40)?,
                    size: long(&record, 48)?,
                    name,
                    time,
                    moved_from,
                    eh_frame: None,
                })
            }
            _ => None,
        };
        found.extend(function());
        if eh_frame.is_none() {
            *consumed = position;
        }
    }
    Ok(())
}
