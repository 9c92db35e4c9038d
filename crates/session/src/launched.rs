//! A command that we started for the user, and that stays theirs.
//!
//! However a measurement ends, the command is left to finish and is waited for. The only signal that it gets
//! from us is SIGTERM: when it is the target and the time is up, or when we get one ourselves.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitId, WaitIdOptions, kill_process, waitid};
use stallscope_host::Host;
use stallscope_recording::Exit;
use stallscope_types::Pid;
use wait4::Wait4;

use crate::console::{Console, Level};
use crate::interrupts::Interrupts;
use crate::wait::wait_for;

const TICK: Duration = Duration::from_millis(5);
/// A command that takes longer than this to end is said to be waited for.
const NOTABLE_WAIT: Duration = Duration::from_millis(500);
/// What a shell gives for a command that was ended by Ctrl-C.
const INTERRUPTED: u8 = 130;

/// A command that is running, or has ended and not been collected.
pub struct Launched {
    child: Child,
    /// Whether it is what is measured, and does not only say for how long.
    pub is_target: bool,
    /// How long it ran, once it has ended. It stays a zombie, so that its account of time can still be read.
    length: Arc<OnceLock<Duration>>,
    was_timed_out: AtomicBool,
    interrupts: &'static Interrupts,
    console: &'static dyn Console,
}

/// What became of a command.
#[derive(Clone, Copy, Default)]
pub struct Finished {
    /// How it ended, unless the user would not wait.
    pub exit: Option<Exit>,
    /// Whether it got SIGTERM because the time was up.
    pub was_timed_out: bool,
    /// How long it ran.
    pub wall: Option<Duration>,
    /// Its time on a CPU, with the descendants that it waited for.
    pub cpu: Option<Duration>,
}

impl Finished {
    /// How it failed, as a sentence.
    pub fn failure(&self) -> Option<String> {
        let is_asked_for =
            |exit: &Exit| self.was_timed_out && i32::from(exit.code()) == 128 + Signal::TERM.as_raw();
        Some(format!("The command {}.", self.exit.filter(|exit| !is_asked_for(exit))?.failure()?))
    }

    /// Our own exit status.
    pub fn status(&self) -> u8 {
        self.exit.map_or(INTERRUPTED, |exit| if self.was_timed_out { 0 } else { exit.code() })
    }
}

impl Launched {
    /// Has `spawn` start `command`, unless that is empty. `limit` is how long it may run if it is the target.
    pub fn start(
        console: &'static dyn Console,
        command: &[OsString],
        is_target: bool,
        limit: Option<Duration>,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> anyhow::Result<Option<Self>> {
        let Some((program, arguments)) = command.split_first() else { return Ok(None) };
        let started = Instant::now();
        let child = spawn(Command::new(program).args(arguments)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if program.to_string_lossy().parse::<u32>().is_ok() => {
                anyhow!("cannot run {0}: there is no such program; attach with `-p {0}`", program.display())
            }
            io::ErrorKind::NotFound => {
                anyhow!("cannot run {}: there is no such program; check its name", program.display())
            }
            _ => anyhow!("cannot run {}: {error}", program.display()),
        })?;
        let (interrupts, length) = (Interrupts::catch()?, Arc::<OnceLock<Duration>>::default());
        let (pid, ended) = (rustix::process::Pid::from_child(&child), Arc::clone(&length));
        std::thread::Builder::new().name("command".into()).spawn(move || {
            let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            ended.set(started.elapsed())
        })?;
        if let Some(limit) = limit.filter(|_| is_target) {
            console.say(
                Level::Note,
                &format!("The command gets SIGTERM if it is still running after {} s.", limit.as_secs_f64()),
            );
        }
        Ok(Some(Self {
            child,
            is_target,
            length,
            was_timed_out: AtomicBool::new(false),
            interrupts,
            console,
        }))
    }

    /// Its process.
    pub fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    /// Whether it has ended.
    pub fn has_ended(&self) -> bool {
        self.length.get().is_some()
    }

    /// Says that the time is up, which ends a command that is the target.
    pub fn time_out(&self) {
        if self.is_target && !self.has_ended() && !self.was_timed_out.swap(true, Relaxed) {
            self.terminate();
        }
    }

    /// Passes on a SIGTERM that we have got.
    pub fn forward_termination(&self) {
        if self.interrupts.take_termination() && !self.has_ended() {
            self.terminate();
        }
    }

    fn terminate(&self) {
        let host = Host::system();
        let family = host.with_descendants(&[self.pid()]).ok().filter(|_| host.proc_matches_our_pids());
        for pid in family.unwrap_or_else(|| vec![self.pid()]) {
            // This fails if the process has ended meanwhile, or has become another user's.
            let _ = rustix::process::Pid::from_raw(pid.0.cast_signed())
                .map(|pid| kill_process(pid, Signal::TERM));
        }
    }

    /// Waits for its end, or until Ctrl-C has been pressed twice, and tells of a failure.
    pub fn finish(mut self) -> Finished {
        let (started, mut has_said) = (Instant::now(), false);
        wait_for(started, None, TICK, || {
            self.interrupts.take();
            if self.has_ended() || self.interrupts.keystrokes() >= 2 {
                return Some(());
            }
            self.forward_termination();
            if started.elapsed() > NOTABLE_WAIT && !std::mem::replace(&mut has_said, true) {
                self.console.say(Level::Note, &format!(
                    "The measurement is over. Waiting for the command (pid {}) to end; a second Ctrl-C leaves it running.",
                    self.pid()
                ));
            }
            None
        });
        let wall = self.length.get().copied();
        let collected = wall.and_then(|_| self.child.wait4().ok());
        let finished = Finished {
            exit: collected.as_ref().map(|usage| Exit::from_wait_status(usage.status.into_raw())),
            was_timed_out: self.was_timed_out.load(Relaxed),
            wall,
            cpu: collected.map(|usage| usage.rusage.utime + usage.rusage.stime),
        };
        finished.failure().inspect(|failure| self.console.say(Level::Warning, failure));
        finished
    }
}
