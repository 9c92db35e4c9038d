//! Holding a new process back until its events and probes are set.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;

use stallscope_types::Pid;

/// Has `spawn` start `command`, and runs `meanwhile` after the fork and before the exec. What is
/// set then is in place from the program's first instruction. As with `execvp`, a file in no
/// known format is then handed to `/bin/sh`.
pub fn spawn_held(
    command: &mut Command,
    spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    meanwhile: impl FnOnce(Pid) + Send,
) -> io::Result<Child> {
    let ((mut from_child, to_parent), (from_parent, mut to_child)) = (io::pipe()?, io::pipe()?);
    let (announce, wait, release) = (to_parent.as_raw_fd(), from_parent.as_raw_fd(), to_child.as_raw_fd());
    let pipes_are_open = Arc::new(());
    let witness = Arc::downgrade(&pipes_are_open);
    // SAFETY: the closure makes only system calls, on its own copies of the pipes and on local buffers. It stays
    // in `command`, but does nothing once we have returned.
    unsafe {
        command.pre_exec(move || {
            if witness.strong_count() == 0 {
                return Ok(());
            }
            // Without its own copy of this end, it is let go also by our death.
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
            meanwhile(Pid(u32::from_ne_bytes(pid)));
            to_child.write_all(b"x")
        })?;
        let child = spawn(command);
        drop(to_parent);
        child
    })
}
