//! The system calls of the perf ABI, behind safe signatures.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use perf_event_open_sys::bindings::{
    PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, PERF_FORMAT_GROUP, PERF_FORMAT_ID,
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING, perf_event_attr,
};
use perf_event_open_sys::ioctls;
use rustix::io::Errno;
use stallscope_types::{Cpu, Tid};

/// Whose activity an event counts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Subject {
    ThisThread,
    Thread(Tid),
    Cgroup(RawFd),
    Everything,
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub(super) fn open(
    attr: perf_event_attr,
    subject: Subject,
    cpu: Option<Cpu>,
    leader: Option<BorrowedFd<'_>>,
) -> io::Result<OwnedFd> {
    let is = |errno: Errno, error: &io::Error| Errno::from_io_error(error) == Some(errno);
    open_once(attr, subject, cpu, leader).map_err(|error| {
        // Newer kernels return ENODEV when the leader's thread has ended. Without a leader they return ESRCH.
        let alone =
            (leader.is_some() && is(Errno::NODEV, &error)).then(|| open_once(attr, subject, cpu, None));
        alone.and_then(Result::err).filter(|cause| is(Errno::SRCH, cause)).unwrap_or(error)
    })
}

fn open_once(
    mut attr: perf_event_attr,
    subject: Subject,
    cpu: Option<Cpu>,
    leader: Option<BorrowedFd<'_>>,
) -> io::Result<OwnedFd> {
    let (pid, flags) = match subject {
        Subject::ThisThread => (0, 0),
        Subject::Thread(tid) => (tid.0.cast_signed(), 0),
        Subject::Cgroup(directory) => (directory, PERF_FLAG_PID_CGROUP),
        Subject::Everything => (-1, 0),
    };
    let (cpu, leader) =
        (cpu.map_or(-1, |cpu| cpu.0.cast_signed()), leader.map_or(-1, |leader| leader.as_raw_fd()));
    let flags = (flags | PERF_FLAG_FD_CLOEXEC).into();
    // SAFETY: `attr` is a whole attribute whose size field is its size. The kernel writes to no other field,
    // and only reads what the attribute points to.
    let fd = check(unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, leader, flags) })?;
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(super) fn set_program(event: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the request takes a plain number, which the kernel checks, and touches no memory of ours.
    check(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd().cast_unsigned()) }).map(drop)
}

pub(super) fn set_enabled(event: BorrowedFd<'_>, enabled: bool) -> io::Result<()> {
    let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
    // SAFETY: both requests take a plain number and touch no memory of ours.
    check(unsafe { request(event.as_raw_fd(), 0) }).map(drop)
}

/// Starts an event, and has the kernel stop it again after this many samples.
pub(super) fn enable_for(event: BorrowedFd<'_>, samples: u16) -> io::Result<()> {
    // SAFETY: the request takes a plain number and touches no memory of ours.
    check(unsafe { ioctls::REFRESH(event.as_raw_fd(), samples.into()) }).map(drop)
}

pub(super) fn redirect(event: BorrowedFd<'_>, ring: RawFd) -> io::Result<()> {
    // SAFETY: the request takes a plain number, which the kernel checks, and touches no memory of ours.
    check(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring) }).map(drop)
}

pub(super) fn id(event: BorrowedFd<'_>) -> io::Result<u64> {
    let mut id = 0;
    // SAFETY: the request writes one `u64`, and `id` is one.
    check(unsafe { ioctls::ID(event.as_raw_fd(), &mut id) })?;
    Ok(id)
}

/// The words that an event gives, as its `read_format` lays them out.
pub(super) fn read(event: BorrowedFd<'_>) -> io::Result<Vec<u64>> {
    let mut words = [[0; 8]; 256];
    let length = rustix::io::read(event, words.as_flattened_mut())?;
    Ok(words[..length / 8].iter().copied().map(u64::from_ne_bytes).collect())
}

/// How many records an event has lost, or its whole group if its `read_format` is that of a group.
///
/// The kernel refuses to read a group of which a thread inherited only a part, because it was cloned while the group
/// was opened. Its losses are then known only as far as its ring has reported them.
pub(super) fn lost(event: BorrowedFd<'_>, read_format: u64) -> io::Result<u64> {
    let has = |fields: u32| (read_format & u64::from(fields)).count_ones() as usize;
    let words = match read(event) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::CHILD) => return Ok(0),
        words => words?,
    };
    if has(PERF_FORMAT_GROUP) == 0 {
        return Ok(words.last().copied().unwrap_or(0));
    }
    let members = words.get(1 + has(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)..);
    Ok(members.unwrap_or_default().chunks(2 + has(PERF_FORMAT_ID)).filter_map(<[u64]>::last).sum())
}

/// Gives the calling thread its own copy of the descriptor table.
///
/// # Safety
///
/// From then on, no value that owns a descriptor may pass between this thread and another.
pub(super) unsafe fn use_private_descriptor_table() -> io::Result<()> {
    // SAFETY: the caller keeps descriptors from crossing between the two tables.
    check(unsafe { libc::unshare(libc::CLONE_FILES) }).map(drop)
}

pub(super) fn attr_bytes(attr: &perf_event_attr) -> &[u8] {
    // SAFETY: the attribute consists of integers with no padding between them, and starts out zeroed.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(attr).cast(), size_of::<perf_event_attr>()) }
}

/// The ticks of the counter that Arm cores take their SPE timestamps from, and its frequency.
#[cfg(target_arch = "aarch64")]
pub(super) fn system_counter() -> Option<(u64, u64)> {
    let (ticks, frequency): (u64, u64);
    // SAFETY: Linux lets every process read these two registers, and reading changes nothing.
    unsafe {
        std::arch::asm!("isb", "mrs {}, cntvct_el0", "mrs {}, cntfrq_el0", out(reg) ticks, out(reg) frequency, options(nomem, nostack))
    };
    (frequency > 0).then_some((ticks, frequency))
}

#[cfg(not(target_arch = "aarch64"))]
pub(super) fn system_counter() -> Option<(u64, u64)> {
    None
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;

    use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

    use super::*;

    #[test]
    fn a_group_whose_thread_has_ended_says_so() {
        let size = size_of::<perf_event_attr>() as u32;
        let mut attr = perf_event_attr { size, type_: PERF_TYPE_SOFTWARE, ..perf_event_attr::default() };
        attr.set_exclude_kernel(1);
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let thread = Subject::Thread(Tid(child.id()));
        let leader = open(attr, thread, None, None);
        child.kill().and_then(|()| child.wait()).unwrap();
        let Ok(leader) = leader else {
            assert!(std::env::var_os("CI").is_none(), "this test may not be skipped in CI: {leader:?}");
            return writeln!(io::stderr(), "skipped a group whose thread has ended: this user may not count")
                .unwrap();
        };
        let error = open(attr, thread, None, Some(leader.as_fd())).unwrap_err();
        assert_eq!(Errno::from_io_error(&error), Some(Errno::SRCH));
    }
}
