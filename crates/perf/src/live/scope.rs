use std::os::fd::{AsRawFd, OwnedFd};

use perf_event_open_sys::bindings::perf_event_attr;
use stallscope_types::Tid;

use super::syscall::Subject;

/// Whom events are opened for.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// A thread, and the threads and processes that it makes from now on.
    Thread(Tid),
    /// A thread alone.
    OnlyThread(Tid),
    /// The programs that the calling thread launches, from the moment that they start.
    Launched,
    /// The members of a cgroup and of those below it. The directory must be opened before any event.
    Cgroup(&'a OwnedFd),
    /// Every process.
    Everything,
}

impl Scope<'_> {
    pub(super) fn subject(self) -> Subject {
        match self {
            Self::Thread(tid) | Self::OnlyThread(tid) => Subject::Thread(tid),
            Self::Launched => Subject::Thread(Tid(rustix::thread::gettid().as_raw_pid().cast_unsigned())),
            Self::Cgroup(directory) => Subject::Cgroup(directory.as_raw_fd()),
            Self::Everything => Subject::Everything,
        }
    }

    pub(super) fn follows_threads(self) -> bool {
        matches!(self, Self::Thread(_) | Self::Launched)
    }

    pub(super) fn adapt(self, mut attr: perf_event_attr) -> perf_event_attr {
        attr.set_inherit(self.follows_threads().into());
        attr.set_enable_on_exec((matches!(self, Self::Launched) && attr.disabled() == 1).into());
        attr
    }
}
