//! A command that we started, and so must see ended.

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rustix::process::{Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process, waitid};
use stallscope_host::Host;
use stallscope_types::Pid;

/// How long a command may take to end when it is asked to.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Launched {
    child: Child,
}

impl Launched {
    /// Has `spawn` start `command`, unless that is empty.
    pub(crate) fn start(
        command: &[OsString],
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> anyhow::Result<Option<Self>> {
        let Some((program, arguments)) = command.split_first() else { return Ok(None) };
        let child = spawn(Command::new(program).args(arguments)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if program.to_string_lossy().parse::<u32>().is_ok() => {
                anyhow!("cannot run {0}: there is no such program; attach with `-p {0}`", program.display())
            }
            io::ErrorKind::NotFound => {
                anyhow!("cannot run {}: there is no such program; check its name", program.display())
            }
            _ => anyhow!("cannot run {}: {error}", program.display()),
        })?;
        Ok(Some(Self { child }))
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    /// How it ended. It stays a zombie until it is dropped, so that its account of time can still be read.
    fn status(&self) -> rustix::io::Result<Option<WaitIdStatus>> {
        waitid(
            WaitId::Pid(rustix::process::Pid::from_child(&self.child)),
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
        )
    }

    pub(crate) fn has_ended(&self) -> bool {
        !matches!(self.status(), Ok(None))
    }

    /// How it failed, if it has.
    pub(crate) fn failure(&self) -> Option<String> {
        let status = self.status().ok()?.filter(|status| status.exit_status() != Some(0))?;
        Some(match status.terminating_signal() {
            Some(signal) => format!("The command was killed by signal {signal}."),
            None => format!("The command exited with status {}.", status.exit_status()?),
        })
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        let host = Host::system();
        let family = host.with_descendants(&[self.pid()]).ok().filter(|_| host.proc_matches_our_pids());
        let mut family = family.unwrap_or_else(|| vec![self.pid()]);
        let signal_all = |family: &[Pid], signal| {
            for pid in family.iter().filter_map(|pid| rustix::process::Pid::from_raw(pid.0.cast_signed())) {
                // This fails only if the process has ended meanwhile.
                let _ = kill_process(pid, signal);
            }
        };
        signal_all(&family, Signal::TERM);
        let asked = Instant::now();
        while !family.is_empty() && asked.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(10));
            family.retain(|pid| host.process(*pid).is_alive());
        }
        signal_all(&family, Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
