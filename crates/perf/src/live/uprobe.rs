//! Uprobes that are perf events.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::perf_event_attr;
use stallscope_types::{FileOffset, Tid};

use super::syscall::{self, Subject};

/// An event of the `uprobe` PMU. It is enabled from the start, and closing it removes the probe.
pub struct Uprobe(OwnedFd);

impl Uprobe {
    /// Probes `offset` of the file at `path` in the address space of `thread`. `pmu` is the PMU's type in sysfs.
    pub fn open(pmu: u32, path: &CStr, offset: FileOffset, thread: Tid) -> io::Result<Self> {
        let mut attr = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: pmu,
            ..perf_event_attr::default()
        };
        attr.__bindgen_anon_3.uprobe_path = path.as_ptr().expose_provenance() as u64;
        attr.__bindgen_anon_4.probe_offset = offset.0;
        syscall::open(attr, Subject::Thread(thread), None, None).map(Self)
    }

    /// How often its thread has hit it.
    pub fn count(&self) -> io::Result<u64> {
        Ok(syscall::read(self.0.as_fd())?.first().copied().unwrap_or(0))
    }

    /// Has a BPF `program` run at each hit by any thread of the process, until the returned descriptor is closed.
    pub fn attach_program(self, program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        syscall::set_program(self.0.as_fd(), program).map(|()| self.0)
    }
}

impl AsFd for Uprobe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
