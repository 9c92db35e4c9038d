//! Pausing a new process between fork and exec, until its events, probes or breakpoints are set.
#![allow(unsafe_code)]

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::io::retry_on_intr;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use stallscope_types::Pid;

/// A process between its fork and its exec. Dropping this lets it continue.
pub struct PausedChild {
    /// The process.
    pub pid: Pid,
    release_pipe: Option<PipeWriter>,
}

impl PausedChild {
    fn release(&mut self) {
        // If it has died meanwhile, there is nobody to tell.
        let _ = self.release_pipe.take().map(|mut release_pipe| release_pipe.write_all(b"x"));
    }

    /// Lets it exec and start loading under ptrace, and calls `is_done` while it is stopped: before its first
    /// instruction, and then at each system call. Once that returns true, it is detached. Nothing is written to it.
    ///
    /// After an error it is still held. Unless we are root, a set-id program loses its privileges by this.
    pub fn step_until(&mut self, mut is_done: impl FnMut(Pid) -> bool) -> io::Result<()> {
        const AT_EXEC: i32 = libc::SIGTRAP | libc::PTRACE_EVENT_EXEC << 8;
        const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
        let pid = rustix::process::Pid::from_raw(self.pid.0.cast_signed()).ok_or(io::ErrorKind::NotFound)?;
        let request = |request, number: i32| {
            // SAFETY: the requests below take a plain number, and touch no memory of ours.
            let result = unsafe { libc::ptrace(request, pid.as_raw_pid(), 0usize, number as usize) };
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        request(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD)?;
        self.release();
        // If it exits, reaping it is left to whoever spawned it.
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let next_stop = || retry_on_intr(|| waitid(WaitId::Pid(pid), changes)).ok()??.trapping_signal();
        let mut resume = libc::PTRACE_CONT;
        while let Some(stop) = next_stop() {
            let signal = match stop {
                AT_EXEC | AT_SYSTEM_CALL if !is_done(self.pid) => {
                    resume = libc::PTRACE_SYSCALL;
                    0
                }
                signal @ ..=0x7f => signal,
                _ => break,
            };
            // This and the next fail only if it has been killed.
            let _ = request(resume, signal);
        }
        let _ = request(libc::PTRACE_DETACH, 0);
        Ok(())
    }
}

impl Drop for PausedChild {
    fn drop(&mut self) {
        self.release();
    }
}

/// Has `spawn` start `command`, and runs `meanwhile` after the fork and before the exec. What is
/// set then is in place from the program's first instruction. As with `execvp`, a file in no
/// known format is then handed to `/bin/sh`.
pub fn spawn_paused(
    command: &mut Command,
    spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    meanwhile: impl FnOnce(&mut PausedChild) + Send,
) -> io::Result<Child> {
    let ((mut from_child, to_parent), (from_parent, to_child)) = (io::pipe()?, io::pipe()?);
    let (announce, wait, release) = (to_parent.as_raw_fd(), from_parent.as_raw_fd(), to_child.as_raw_fd());
    let pipes_are_open = Arc::new(());
    let are_pipes_open = Arc::downgrade(&pipes_are_open);
    // SAFETY: the closure makes only system calls, on its own copies of the pipes and on local buffers. It stays
    // in `command`, but does nothing once we have returned.
    unsafe {
        command.pre_exec(move || {
            if are_pipes_open.strong_count() == 0 {
                return Ok(());
            }
            // Once the child has closed its copy of this end, our death releases it too.
            libc::close(release);
            libc::write(announce, libc::getpid().to_ne_bytes().as_ptr().cast(), 4);
            libc::read(wait, [0u8].as_mut_ptr().cast(), 1);
            Ok(())
        });
    }
    // `spawn` returns only after the exec.
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let mut pid = [0; 4];
            from_child.read_exact(&mut pid)?;
            meanwhile(&mut PausedChild { pid: Pid(u32::from_ne_bytes(pid)), release_pipe: Some(to_child) });
            io::Result::Ok(())
        })?;
        let child = spawn(command);
        drop(to_parent);
        child
    })
}
