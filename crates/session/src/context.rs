//! What a pass may know of its session.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use stallscope_host::Host;
use stallscope_recording::{MachineInfo, Note, Origin, PassKind, Setup};
use stallscope_types::{Pid, Timestamp};

use crate::console::{Console, Level, length_in_words};
use crate::target::Target;
use crate::wait::clocks;

/// The circumstances that all passes of a session share.
pub struct Context {
    /// The machine.
    pub host: Host,
    /// Whom to measure.
    pub target: Target,
    /// The processes that were named by number.
    pub roots: Vec<Pid>,
    /// The target in words.
    pub title: String,
    /// The program that is launched, as the user named it, whether or not it is the target.
    pub program: Option<PathBuf>,
    /// Its process, once it runs.
    pub command: Option<Pid>,
    /// How long to measure; `None` for as long as the command runs.
    pub duration: Option<Duration>,
    /// The longest that a measurement may wait to be written.
    pub interval: Duration,
    /// The part of the memory that this user may lock which one pass may take, from 0 to 1.
    pub locked_share: f64,
    /// Where messages go.
    pub console: &'static dyn Console,
    pub(crate) notes: RefCell<Vec<Note>>,
}

impl Context {
    /// Says `text` now.
    pub fn say(&self, level: Level, text: &str) {
        self.console.say(level, text);
    }

    /// Has `note` said and recorded once the next pass has started.
    pub fn note(&self, note: Note) {
        self.notes.borrow_mut().push(note);
    }

    /// How long something of this `duration` goes on, as in `for 10 s`.
    pub fn length_in_words(&self, duration: Option<Duration>) -> String {
        if duration.is_none() && self.program.is_none() {
            "until it is stopped".to_owned()
        } else {
            length_in_words(duration)
        }
    }

    /// The circumstances of a pass of this `kind` that begins at `start`.
    pub fn setup(&self, kind: PassKind, start: Timestamp) -> Setup {
        let (hostname, kernel_release) = (self.host.hostname(), self.host.kernel_release());
        Setup {
            origin: Origin::Stallscope,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            target: self.title.clone(),
            machine: MachineInfo { hostname, kernel_release, arch: Some(std::env::consts::ARCH.to_owned()) },
            start: Some(start),
            start_unix_ns: Some(clocks().1.of(start).0.cast_signed()),
            kind,
        }
    }

    /// The command's process, if it is the target.
    pub fn launched_target(&self) -> Option<Pid> {
        self.command.filter(|_| self.target == Target::Launched)
    }
}
