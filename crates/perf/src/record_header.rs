//! What records of all kinds have in common: the header, the CPU mode in it, and the thread.

use perf_event_open_sys::bindings as sys;
use stallscope_types::{Pid, Tid};

use crate::cursor::{ByteOrder, Cursor, Malformed};

/// The size of the header that every record starts with.
pub(crate) const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordHeader {
    pub(crate) kind: u32,
    pub(crate) misc: u16,
    pub(crate) size: usize,
}

impl RecordHeader {
    /// Reads a header, whatever size it gives.
    pub(crate) fn read(bytes: &mut Cursor<'_>) -> Result<Self, Malformed> {
        Ok(Self { kind: bytes.u32()?, misc: bytes.u16()?, size: bytes.u16()?.into() })
    }

    /// Splits `record` into its header and a cursor over the rest.
    pub(crate) fn split(record: &[u8], order: ByteOrder) -> Result<(Self, Cursor<'_>), Malformed> {
        let mut body = Cursor::new(record, order);
        let header = Self::read(&mut body)?;
        if header.size < HEADER_BYTES { Err(Malformed) } else { Ok((header, body)) }
    }

    pub(crate) fn has(self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }

    pub(crate) fn mode(self) -> Mode {
        match u32::from(self.misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK {
            sys::PERF_RECORD_MISC_KERNEL => Mode::Kernel,
            sys::PERF_RECORD_MISC_USER | sys::PERF_RECORD_MISC_CPUMODE_UNKNOWN => Mode::User,
            _ => Mode::OtherMachine,
        }
    }
}

/// The CPU mode of a record, which says whose code an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A process's.
    User,
    /// The kernel's.
    Kernel,
    /// A guest's or a hypervisor's.
    OtherMachine,
}

/// A thread and its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    /// The process.
    pub pid: Pid,
    /// The thread.
    pub tid: Tid,
}

impl Task {
    /// What the kernel reports for a thread that has already released its id.
    pub const UNKNOWN: Self = Self { pid: Pid(u32::MAX), tid: Tid(u32::MAX) };

    pub(crate) fn read(body: &mut Cursor<'_>) -> Result<Self, Malformed> {
        Ok(Self { pid: Pid(body.u32()?), tid: Tid(body.u32()?) })
    }
}
