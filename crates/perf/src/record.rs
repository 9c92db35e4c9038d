//! Decoded records.

use std::path::Path;

use stallscope_types::{Address, BuildId, Cpu, FileOffset, Pid};

use crate::record_header::{Mode, Task};
use crate::sample::Sample;
use crate::spe::Operation;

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
    /// A thread or a process was created.
    Fork {
        /// The new thread.
        child: Task,
        /// The thread that made it.
        parent: Task,
        /// Whether perf synthesized this record for a task that was already running.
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
    /// The kernel throttled an event that took too much of a CPU.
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
    /// The hardware has written to the AUX buffer, and may have dropped some.
    TraceWritten {
        /// Whether the buffer filled up, which stops the event.
        truncated: bool,
        /// Whether a sample was due while the one before was still under way.
        collided: bool,
    },
    /// A record that no profile needs.
    Other,
}
