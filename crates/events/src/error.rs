use std::{fmt, io};

use rustix::io::Errno;
use stallscope_host::{CgroupError, ReadError, Refusal};
use stallscope_perf::event::EventError;

/// The result of this library's calls.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure. Its text names the cause and, where there is one, the fix.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An event or a field is misspelt or unknown, or a setting is out of range.
    InvalidInput,
    /// The thread, process, CPU or cgroup does not exist.
    NoSuchTarget,
    /// It takes more privileges.
    PermissionDenied,
    /// This machine or kernel cannot do it.
    Unsupported,
    /// Anything else, such as too many open files.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn about(self, events: &str) -> Self {
        Self::new(self.kind, format!("cannot open `{events}`: {self}"))
    }

    pub(crate) fn from_kernel(error: io::Error) -> Self {
        let (kind, explanation) = match Errno::from_io_error(&error) {
            Some(Errno::SRCH) => (ErrorKind::NoSuchTarget, "the target does not exist"),
            Some(Errno::ACCESS | Errno::PERM) => (
                ErrorKind::PermissionDenied,
                "this needs CAP_PERFMON, a lower kernel.perf_event_paranoid, or for large buffers a higher `ulimit -l`",
            ),
            Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP) => (
                ErrorKind::Unsupported,
                "this machine lacks an event; a virtual one often has no hardware counters",
            ),
            Some(Errno::INVAL) => (
                ErrorKind::InvalidInput,
                "the kernel does not accept that event, group or rate for that target",
            ),
            Some(Errno::MFILE) => {
                (ErrorKind::Other, "each event takes a descriptor for each thread or CPU; raise `ulimit -n`")
            }
            _ => (ErrorKind::Other, "the kernel refused"),
        };
        Self::new(kind, format!("{explanation} ({error})"))
    }

    pub(crate) fn from_syntax(error: EventError) -> Self {
        Self::new(
            if matches!(error, EventError::NoTracefs(_)) {
                ErrorKind::PermissionDenied
            } else {
                ErrorKind::InvalidInput
            },
            error,
        )
    }

    pub(crate) fn from_refusal(error: Refusal) -> Self {
        Self::new(
            if matches!(error, Refusal::NotBuiltIn) {
                ErrorKind::Unsupported
            } else {
                ErrorKind::PermissionDenied
            },
            error,
        )
    }

    pub(crate) fn from_cgroup(error: CgroupError) -> Self {
        Self::new(
            if matches!(error, CgroupError::NotFound { .. }) {
                ErrorKind::NoSuchTarget
            } else {
                ErrorKind::Unsupported
            },
            error,
        )
    }

    pub(crate) fn from_host(error: ReadError) -> Self {
        Self::new(ErrorKind::Other, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
