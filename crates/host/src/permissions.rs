//! What this user may do with perf events, and how to explain a refusal.
//!
//! Only the kernel decides: callers try first, and come here to learn why it refused.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::Host;

const CAP_IPC_LOCK: u64 = 1 << 14;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

/// The settings and privileges that govern `perf_event_open`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    /// `kernel.perf_event_paranoid`; absent if the kernel has no perf events.
    pub paranoid: Option<i32>,
    /// `kernel.perf_event_max_sample_rate`.
    pub max_sample_rate: Option<u64>,
    /// `kernel.kptr_restrict`.
    pub kptr_restrict: Option<u32>,
    /// Our effective user.
    pub uid: u32,
    /// Whether we hold `CAP_PERFMON` or `CAP_SYS_ADMIN`.
    pub privileged: bool,
    /// Whether we hold `CAP_BPF` or `CAP_SYS_ADMIN`.
    pub loads_bpf: bool,
    /// Whether we hold `CAP_SYS_ADMIN`.
    pub administers: bool,
    /// Whether a seccomp filter screens our system calls.
    pub seccomp_filter: bool,
}

/// Why the kernel refuses even the least privileged event: one for our own thread, in user mode.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The kernel was built without perf events.
    #[error("this kernel has no perf events; boot one that was built with CONFIG_PERF_EVENTS=y")]
    NotBuiltIn,
    /// The sysctl forbids it.
    #[error(
        "kernel.perf_event_paranoid is {0}, which forbids profiling without privileges; \
         run with sudo, or allow it with `sudo sysctl kernel.perf_event_paranoid=2`"
    )]
    Paranoid(i32),
    /// The sysctl is at a level that distributions have added, and that `CAP_PERFMON` does not pass.
    #[error(
        "kernel.perf_event_paranoid is {0}, at which this kernel demands CAP_SYS_ADMIN, and CAP_PERFMON is not enough; \
         grant that, as with `--cap-add SYS_ADMIN`, or set `sudo sysctl kernel.perf_event_paranoid=2` on the host"
    )]
    PerfmonTooWeak(i32),
    /// A system call filter forbids it.
    #[error(
        "a seccomp filter blocks perf_event_open, as container runtimes do by default; record from the \
         host, start the container with `--cap-add PERFMON` (SYS_ADMIN if kernel.perf_event_paranoid is above 2), \
         or allow the call in its seccomp profile"
    )]
    Seccomp,
    /// Something else forbids it.
    #[error(
        "the kernel refused perf_event_open: {0}; a security module or a sandbox may forbid it, \
         which `sudo dmesg` or the audit log would show"
    )]
    Other(io::Error),
}

impl Host {
    /// Reads the settings and our privileges.
    pub fn permissions(&self) -> Permissions {
        let own = self.own_process().status().unwrap_or_default();
        Permissions {
            paranoid: self.value("proc/sys/kernel/perf_event_paranoid"),
            max_sample_rate: self.value("proc/sys/kernel/perf_event_max_sample_rate"),
            kptr_restrict: self.value("proc/sys/kernel/kptr_restrict"),
            uid: own.uid,
            privileged: own.capabilities & (CAP_PERFMON | CAP_SYS_ADMIN) != 0,
            loads_bpf: own.capabilities & (CAP_BPF | CAP_SYS_ADMIN) != 0,
            administers: own.capabilities & CAP_SYS_ADMIN != 0,
            seccomp_filter: own.seccomp_filter,
        }
    }

    /// The bytes of rings that we may map on a machine of `cpus`, unless there is no limit.
    pub fn lockable_bytes(&self, cpus: usize) -> Option<usize> {
        let is_exempt = self.own_process().status().is_ok_and(|own| own.capabilities & CAP_IPC_LOCK != 0);
        let own_limit = getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)?;
        let for_each_cpu: usize = self.value("proc/sys/kernel/perf_event_mlock_kb")?;
        Some((for_each_cpu << 10).saturating_mul(cpus).saturating_add(own_limit.try_into().ok()?))
    }
}

impl Permissions {
    /// Names the cause of `error`, which the kernel gave for the least privileged event.
    pub fn explain(&self, error: io::Error) -> Refusal {
        // The sysctl answers EACCES. Filters answer what they were told to, mostly EPERM or ENOSYS.
        let errno = Errno::from_io_error(&error);
        let strict = self.paranoid.filter(|level| *level > 2 && !self.administers);
        match strict {
            Some(level) if errno == Some(Errno::ACCESS) && self.privileged => Refusal::PerfmonTooWeak(level),
            Some(level) if errno == Some(Errno::ACCESS) || !self.seccomp_filter => Refusal::Paranoid(level),
            _ if self.paranoid.is_none() && errno == Some(Errno::NOSYS) => Refusal::NotBuiltIn,
            _ if self.seccomp_filter => Refusal::Seccomp,
            _ => Refusal::Other(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_is_traced_to_its_cause() {
        let explain = |paranoid, seccomp_filter, errno: Errno| {
            Permissions { paranoid, seccomp_filter, ..Permissions::default() }.explain(errno.into())
        };
        assert!(matches!(explain(Some(3), false, Errno::ACCESS), Refusal::Paranoid(3)));
        assert!(matches!(explain(Some(4), true, Errno::ACCESS), Refusal::Paranoid(4)));
        assert!(matches!(explain(Some(3), true, Errno::PERM), Refusal::Seccomp));
        assert!(matches!(explain(Some(2), true, Errno::NOSYS), Refusal::Seccomp));
        assert!(matches!(explain(None, false, Errno::NOSYS), Refusal::NotBuiltIn));
        assert!(matches!(explain(Some(2), false, Errno::ACCESS), Refusal::Other(_)));
        let in_container = Permissions {
            paranoid: Some(3),
            privileged: true,
            seccomp_filter: true,
            ..Permissions::default()
        };
        assert!(matches!(in_container.explain(Errno::ACCESS.into()), Refusal::PerfmonTooWeak(3)));
    }
}
