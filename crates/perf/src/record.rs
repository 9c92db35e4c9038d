//! Decoded records.

use std::path::Path;

use perf_event_open_sys::bindings as sys;
use stallscope_types::{Address, BuildId, Cpu, FileOffset, Pid, Tid};

use crate::cursor::{ByteOrder, Cursor, Malformed};
use crate::sample::Sample;
use crate::spe::Operation;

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

/// Whose code an address belongs to.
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
    /// What the kernel reports for a thread that has already given up its number.
    pub const UNKNOWN: Self = Self { pid: Pid(u32::MAX), tid: Tid(u32::MAX) };

    pub(crate) fn read(body: &mut Cursor<'_>) -> Result<Self, Malformed> {
        Ok(Self { pid: Pid(body.u32()?), tid: Tid(body.u32()?) })
    }
}

/// What a mapping's record says about the file behind it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    /// Nothing but the path.
    Unknown,
    /// Its build id.
    Build(BuildId),
    /// Its device and inode.
    Inode {
        /// The device's major number.
        major: u32,
        /// The device's minor number.
        minor: u32,
        /// The inode.
        inode: u64,
    },
}

/// A new mapping.
#[derive(Clone, Debug)]
pub struct Mmap<'a> {
    /// The process that has it. Not meaningful for the kernel's own.
    pub pid: Pid,
    /// Whether it is a process's or the kernel's.
    pub mode: Mode,
    /// Its first address.
    pub start: Address,
    /// The address after its last.
    pub end: Address,
    /// Where in the file it starts. For the kernel's text, the address of the symbol in `path`.
    pub offset: FileOffset,
    /// Whether it holds code.
    pub executable: bool,
    /// Whether other processes that map the same thing see its writes.
    pub shared: bool,
    /// The file behind it.
    pub identity: FileIdentity,
    /// The file's path, or a name such as `[vdso]` or `//anon`.
    pub path: &'a Path,
}

/// What a context switch does to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// It gets a CPU.
    In,
    /// It leaves its CPU to wait. Kernels before 4.17 report a preemption like this too.
    Blocked,
    /// It leaves its CPU although it could run on.
    Preempted,
}

/// One record of the perf ABI.
#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are samples, and a box would cost each an allocation"
)]
pub enum Record<'a> {
    /// An event's counter overflowed.
    Sample(Sample<'a>),
    /// Memory was mapped.
    Mmap(Mmap<'a>),
    /// A thread got a name.
    Comm {
        /// The thread.
        task: Task,
        /// Its name.
        name: &'a [u8],
        /// Whether that was because it started another program.
        exec: bool,
    },
    /// A thread or a process was born.
    Fork {
        /// The new thread.
        child: Task,
        /// The thread that made it.
        parent: Task,
        /// Whether perf made this record up for a task that was already running.
        synthetic: bool,
    },
    /// A thread ended.
    Exit(Task),
    /// A ring was full.
    Lost {
        /// How many records did not fit.
        count: u64,
        /// Whether the ring may have held samples, and not only records of mappings and tasks.
        samples: bool,
    },
    /// The hardware or a filter dropped samples before they reached a ring.
    Dropped(u64),
    /// The kernel paused an event that took too much of a CPU.
    Throttle,
    /// The kernel added or removed generated code, such as a BPF program.
    KernelSymbol {
        /// Its first address.
        start: Address,
        /// Its length in bytes.
        size: u32,
        /// Its name.
        name: &'a [u8],
        /// Whether it is a BPF program.
        bpf: bool,
        /// Whether it was removed.
        removed: bool,
    },
    /// A hardware trace starts, with this thread on this CPU.
    Runs(Task, Cpu),
    /// A thread got or left a CPU.
    Switch {
        /// The thread, or [`Task::UNKNOWN`] if the event records none.
        task: Task,
        /// The CPU, if the event records it.
        cpu: Option<Cpu>,
        /// What happened to the thread.
        direction: Switch,
    },
    /// Arm's statistical profiler sampled an operation.
    Operation(Operation),
    /// The hardware has written to the trace buffer, and may have dropped some.
    TraceWritten {
        /// Whether the buffer filled up, which stops the event.
        truncated: bool,
        /// Whether a sample was due while the one before was still under way.
        collided: bool,
    },
    /// A record that no profile needs.
    Other,
}
