//! The errors of everything that opens perf events.

use std::io;

use stallscope_bpf::BpfError;
use stallscope_host::{CgroupError, ReadError, Refusal};
use stallscope_perf::event::EventError;
use stallscope_perf::live::RingError;
use stallscope_session::TargetError;
use stallscope_types::Pid;

/// Why a measurement cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum MeasureError {
    /// A fact about the machine is unreadable.
    #[error("{0}; stallscope needs /proc and /sys to be mounted")]
    Host(#[from] ReadError),
    /// The kernel refuses perf events altogether.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The cgroup is not there.
    #[error(transparent)]
    Cgroup(#[from] CgroupError),
    /// There is no memory for the rings.
    #[error(transparent)]
    Rings(#[from] RingError),
    /// A list of events cannot be understood.
    #[error(transparent)]
    Syntax(#[from] EventError),
    /// The kernel refuses one event.
    #[error("cannot sample `{name}`: {cause}; `stallscope list` shows what there is")]
    Event {
        /// The event.
        name: String,
        /// Why.
        cause: String,
    },
    /// The source of accesses that was asked for does not open.
    #[error("cannot use {name}: {cause}; without --memory-source the best one that works is chosen")]
    MemorySource {
        /// The source.
        name: &'static str,
        /// Why.
        cause: String,
    },
    /// A group needs more counters than are free.
    #[error(
        "the group {{{0}}} never gets the counters that it needs; split it, or free one with `sudo sysctl kernel.nmi_watchdog=0`"
    )]
    GroupNeverRuns(String),
    /// A process that was named is not there.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// The process is not ours.
    #[error("process {pid} belongs to another user (uid {uid}); run as that user, or with sudo")]
    OtherUser {
        /// The process.
        pid: Pid,
        /// Its user.
        uid: u32,
    },
    /// The process is ours, but guards itself.
    #[error(
        "process {0} may not be inspected, because it is set-uid, holds capabilities or is not dumpable; run with sudo"
    )]
    Guarded(Pid),
    /// Events for a whole CPU need privileges.
    #[error(
        "recording the whole machine or a cgroup needs privileges; run with sudo, or allow it with \
         `sudo sysctl kernel.perf_event_paranoid=0`"
    )]
    WholeMachine,
    /// Even further descriptor tables did not help.
    #[error(
        "there are too few file descriptors for two events for each thread on each CPU; raise `ulimit -n`"
    )]
    Descriptors,
    /// There are more breakpoints than the CPU has registers for.
    #[error("all debug registers are in use; a CPU has about four, so give fewer mem: events")]
    DebugRegisters,
    /// The BPF program did not load or attach.
    #[error(transparent)]
    Bpf(#[from] BpfError),
    /// The user asked for BPF, which cannot be used for this reason.
    #[error("cannot copy stacks with BPF: {0}; without --stack-source the first that works is chosen")]
    StackSource(String),
    /// Anything else from the kernel.
    #[error("cannot measure: {0}; `stallscope doctor` shows what works on this machine")]
    Kernel(#[from] io::Error),
}
