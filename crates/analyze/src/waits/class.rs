//! The kinds of wait.

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitKind {
    /// Another thread, through a mutex, a condition variable, a semaphore, a file lock or a signal.
    Lock,
    /// A file or a disk.
    File,
    /// A socket's peer.
    Socket,
    /// A pipe's other end.
    Pipe,
    /// A page of memory.
    PageFault,
    /// Time to pass.
    Sleep,
    /// Anything else that holds up its work.
    Other,
    /// The end of a process or a thread.
    Child,
    /// Work.
    Idle,
}

impl WaitKind {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::File => "file",
            Self::Socket => "socket",
            Self::Pipe => "pipe",
            Self::PageFault => "page-fault",
            Self::Sleep => "sleep",
            Self::Other => "other",
            Self::Child => "child",
            Self::Idle => "idle",
        }
    }

    /// Whether it holds up the thread's own work.
    pub fn is_stall(self) -> bool {
        self < Self::Child
    }
}

/// What a wait's call and stack say of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    /// No thread waits for work like this.
    Stall(WaitKind),
    /// For an event or for input. That may be more work, or something that the work at hand needs.
    Event(WaitKind),
    /// For a server's reply or a device's.
    Reply(WaitKind),
    /// A pause within the work, or between looks for more.
    Sleep,
    Child,
    /// For a client or a terminal.
    Request,
    /// Where a runtime keeps the threads that it has no use for.
    Parked,
    /// A JVM has stopped a Java thread, mostly to collect.
    JvmPause,
}
