//! A command that we started, and so must see ended.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rustix::process::{Signal, kill_process};
use stallscope_collect::sampling::Prepared;
use stallscope_types::Pid;

/// How long a command may take to end when it is asked to.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Launched {
    child: Child,
}

impl Launched {
    pub(super) fn start(
        prepared: &mut Prepared,
        program: &OsString,
        arguments: &[OsString],
    ) -> anyhow::Result<Self> {
        let child =
            prepared.launch(Command::new(program).args(arguments)).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => anyhow!(
                    "cannot run {}: there is no such program; check its name and PATH",
                    program.display()
                ),
                _ => anyhow!("cannot run {}: {error}", program.display()),
            })?;
        Ok(Self { child })
    }

    pub(super) fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    pub(super) fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// How it failed, if it has.
    pub(super) fn failure(&mut self) -> Option<String> {
        let status = self.child.try_wait().ok()?.filter(|status| !status.success())?;
        Some(match status.signal() {
            Some(signal) => format!("The command was killed by signal {signal}."),
            None => format!("The command exited with status {}.", status.code()?),
        })
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if self.has_ended() {
            return;
        }
        // Each of these fails only if the command has ended meanwhile.
        let _ = kill_process(rustix::process::Pid::from_child(&self.child), Signal::TERM);
        let asked = Instant::now();
        while !self.has_ended() && asked.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
