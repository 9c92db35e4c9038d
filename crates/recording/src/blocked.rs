//! What the threads of a `cpu` pass were blocked on, and who woke them.
//!
//! Each of these waits is also a sample of the [`BLOCKED_EVENT`](crate::BLOCKED_EVENT), which is all that most views need.

use serde::{Deserialize, Serialize};
use stallscope_types::{Address, Pid, Timestamp};

use crate::payload::{ClockOffset, Payload, Scope, SegmentIds, TimeRange};
use crate::table::{StackId, ThreadId};

/// Says that a pass has sampled its waits by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitSampling {
    /// Whether the user asked for them. If not, they are not counted among the pass's samples.
    pub is_asked_for: bool,
}

impl Payload for WaitSampling {
    const KIND: u16 = 23;
    const SCOPE: Scope = Scope::Pass;
}

/// A system call or a page fault, and what it concerns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blocker {
    /// The name of the system call; empty outside one, and for one that is not known.
    pub call: String,
    /// Whether it is a page fault.
    pub is_fault: bool,
    /// Whether no signal could have ended the wait, as while a disk is read.
    pub is_uninterruptible: bool,
    /// Whether the call polls only for room to write.
    pub wants_to_write: bool,
    /// What it concerns.
    pub object: WaitObject,
}

/// What a thread waits on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WaitObject {
    /// Nothing that has a name.
    #[default]
    Unnamed,
    /// A file, a directory or a disk, by its path.
    File(String),
    /// A terminal or another character device, by its path.
    Device(String),
    /// A pipe, by its path or as `pipe:[INODE]`.
    Pipe(String),
    /// A file that only carries events, by a name such as `[eventfd]`.
    Notifier(String),
    /// A socket.
    Socket {
        /// How it came to be.
        role: SocketRole,
        /// Its own address; empty if it has none.
        address: String,
        /// That of its other end, likewise.
        peer: String,
    },
    /// A futex.
    Futex {
        /// Its address.
        address: Address,
        /// The static variable that it is in.
        variable: Option<String>,
        /// What the way in which it is used shows it to be.
        usage: FutexUse,
    },
    /// The thread was stopped, by a signal, a debugger or the freezer.
    Stopped,
}

/// What a futex is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FutexUse {
    /// Only the names in the stack can tell.
    Unknown,
    /// A mutex, if the caller is glibc.
    Mutex,
    /// The end of a thread.
    Join,
    /// A part of Python's global interpreter lock. The address is that of the whole.
    Gil,
}

/// Which end of a connection a socket is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SocketRole {
    /// It listens for connections, or takes datagrams from anyone.
    Listening,
    /// A server's end.
    Accepted,
    /// A client's end.
    Connected,
    /// One of a pair that has no addresses.
    Paired,
    /// A client's end that has received nothing since it last sent.
    Unanswered,
}

/// Who ended a wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Waker {
    /// A thread of the target, with its stack unless that was lost.
    Thread(ThreadId, Option<StackId>),
    /// Another process or a kernel thread, with its name.
    Outsider(Pid, String),
}

/// The end of a wait that a task brought about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WakeUp {
    /// The task.
    pub waker: Waker,
    /// The nanoseconds from the wake-up until the thread was on a run queue, where the wait ends.
    pub delay: u64,
    /// The nanoseconds since the wake-up before it in a chain, if that came during this wait. That is the last one on the
    /// same futex, or else the one by which a thread of the target woke the waker.
    pub since_handover: Option<u64>,
}

/// A wait that was sampled, or one piece of a long one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockedWait {
    /// The thread.
    pub thread: ThreadId,
    /// Its stack.
    pub stack: StackId,
    /// An index into the chunk's blockers.
    pub blocker: u32,
    /// When the piece began.
    pub from: Timestamp,
    /// Its nanoseconds.
    pub length: u64,
    /// Those of the pieces before it.
    pub earlier: u64,
    /// The nanoseconds of waiting that it stands for, if that is not its length.
    pub weight: Option<u64>,
    /// Whether the thread was still blocked at its end.
    pub goes_on: bool,
    /// How it ended, unless by a timer or a device.
    pub wake_up: Option<WakeUp>,
}

/// The waits of one interval.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// What they were for.
    pub blockers: Vec<Blocker>,
    /// The waits, in the order in which they were reported.
    pub waits: Vec<BlockedWait>,
    /// How many the kernel had no room for.
    pub lost: u64,
}

impl BlockedWait {
    /// When the piece ended.
    pub fn until(&self) -> Timestamp {
        Timestamp(self.from.0.saturating_add(self.length))
    }
}

impl Payload for Blocked {
    const KIND: u16 = 24;
    const SCOPE: Scope = Scope::Interval;

    fn is_empty(&self) -> bool {
        self.waits.is_empty() && self.lost == 0
    }

    fn time_range(&self) -> Option<TimeRange> {
        TimeRange::of(self.waits.iter().flat_map(|wait| [wait.from, wait.until()]))
    }

    fn shift(&mut self, by: ClockOffset) {
        self.waits.iter_mut().for_each(|wait| by.apply(&mut wait.from));
    }

    fn translate(&mut self, ids: &SegmentIds) {
        for wait in &mut self.waits {
            (wait.thread, wait.stack) = (ids.threads.get(wait.thread), ids.stacks.get(wait.stack));
            if let Some(WakeUp { waker: Waker::Thread(thread, stack), .. }) = &mut wait.wake_up {
                (*thread, *stack) = (ids.threads.get(*thread), stack.map(|stack| ids.stacks.get(stack)));
            }
        }
    }
}
