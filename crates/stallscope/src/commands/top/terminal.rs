//! The terminal while the live view has it. Every way out gives it back: an end, an error, a signal or a panic.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

use crate::args::UsageError;

/// `_POSIX_VDISABLE` on Linux.
const NO_KEY: u8 = 0;

/// ratatui's own clean-up never runs: on a terminal that was closed, it panics.
pub(super) struct FullScreen(pub(super) ManuallyDrop<DefaultTerminal>);

impl FullScreen {
    pub(super) fn check() -> Result<(), UsageError> {
        match io::stdout().is_terminal() && io::stdin().is_terminal() {
            true => Ok(()),
            false => Err(UsageError(
                "top needs a terminal; in a script, use `stallscope record --report` or `stallscope stat -I 1000`",
            )),
        }
    }

    pub(super) fn enter() -> io::Result<Self> {
        let this = Self(ManuallyDrop::new(ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore())?));
        // Ctrl-C stays a signal from the terminal, so that a launched command gets it too.
        let mut modes = tcgetattr(io::stdin())?;
        modes.local_modes |= LocalModes::ISIG;
        modes.special_codes[SpecialCodeIndex::VSUSP] = NO_KEY;
        modes.special_codes[SpecialCodeIndex::VQUIT] = NO_KEY;
        tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        Ok(this)
    }

    /// Waits for a key or a change of size. A terminal that was closed gives Ctrl-C: crossterm would spin on it for ever.
    pub(super) fn next_event(&self, timeout: Duration) -> io::Result<Option<Event>> {
        for wait in [Duration::ZERO, timeout] {
            let stdin = io::stdin();
            let mut input = [PollFd::new(&stdin, PollFlags::IN)];
            // A signal, such as the one for a new size, ends the wait early.
            let _ = poll(&mut input, Timespec::try_from(wait).ok().as_ref());
            if input[0].revents().intersects(PollFlags::HUP | PollFlags::ERR) {
                return Ok(Some(Event::Key(KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL))));
            } else if event::poll(Duration::ZERO)? {
                return event::read().map(Some);
            }
        }
        Ok(None)
    }

    /// Hands the terminal to the shell until we are continued.
    pub(super) fn suspend(self) -> io::Result<Self> {
        drop(self);
        kill_process(getpid(), Signal::TSTP)?;
        Self::enter()
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        // If the terminal is gone, there is nothing to restore.
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}
