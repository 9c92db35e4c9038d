//! The copies of tracefs's `format` files that a recording of tracepoints carries.

use rustc_hash::FxHashMap;

use crate::cursor::{ByteOrder, Cursor, Malformed};
use crate::tracepoint::{Abi, Field, fields_of, heading};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";
/// Many times the fields of all the tracepoints of a large kernel.
const MAX_FIELDS: usize = 500_000;
/// A tracepoint's system, such as `sched`, is the name of a directory in tracefs.
const LONGEST_SYSTEM: usize = 255;

#[derive(Clone, Debug)]
pub(super) struct Tracepoint {
    /// Such as `sched:sched_switch`.
    pub(super) name: String,
    pub(super) fields: Vec<Field>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tracepoints {
    by_id: FxHashMap<u64, Tracepoint>,
    /// The fields so far, with one more for each tracepoint.
    cost: usize,
}

impl Tracepoints {
    /// The tracepoint that an attribute selects with this `config`.
    pub(super) fn get(&self, id: u64) -> Option<&Tracepoint> {
        self.by_id.get(&id)
    }

    /// Reads tracing data up to the last format. The kernel's symbols and `printk` formats follow it.
    pub(super) fn add(&mut self, data: &[u8]) -> Result<(), Malformed> {
        let mut start = Cursor::new(data.strip_prefix(MAGIC).ok_or(Malformed)?, ByteOrder::NATIVE);
        let _version = start.terminated_string()?;
        let (&[is_big, long_bytes], rest) = start.rest().split_first_chunk().ok_or(Malformed)?;
        let abi = Abi { order: if is_big == 0 { ByteOrder::Little } else { ByteOrder::Big }, long_bytes };
        let mut data = Cursor::new(rest, abi.order);
        let _page_size = data.u32()?;
        for _header_page_and_header_event in 0..2 {
            data.terminated_string()?;
            file(&mut data)?;
        }
        self.add_system(b"ftrace", &mut data, abi)?;
        (0..data.u32()?).try_for_each(|_| self.add_system(data.terminated_string()?, &mut data, abi))
    }

    fn add_system(&mut self, system: &[u8], data: &mut Cursor<'_>, abi: Abi) -> Result<(), Malformed> {
        for _ in 0..data.u32()? {
            let format = String::from_utf8_lossy(file(data)?);
            let id = heading(&format, "ID:").and_then(|id| id.parse().ok());
            let Some((id, name)) = id.zip(heading(&format, "name:")) else { continue };
            let fields = fields_of(&format, abi);
            self.cost += 1 + fields.len();
            if self.cost > MAX_FIELDS || system.len() > LONGEST_SYSTEM {
                return Err(Malformed);
            }
            self.by_id.insert(
                id,
                Tracepoint { name: format!("{}:{name}", String::from_utf8_lossy(system)), fields },
            );
        }
        Ok(())
    }
}

fn file<'a>(data: &mut Cursor<'a>) -> Result<&'a [u8], Malformed> {
    let size = data.u64()?;
    data.bytes(size)
}
