//! The limit on locked memory, which before Linux 5.11 even root's BPF maps and programs count against.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Lifts `RLIMIT_MEMLOCK` only while `create` runs, so that a launched command does not inherit the change.
pub(crate) fn with_unlimited_locked_memory<T>(create: impl FnOnce() -> T) -> T {
    let limit = getrlimit(Resource::Memlock);
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
    let created = create();
    let _ = setrlimit(Resource::Memlock, limit);
    created
}
