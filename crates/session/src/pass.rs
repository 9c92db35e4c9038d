//! What a session asks of a pass.

use std::io;
use std::process::{Child, Command};
use std::time::Duration;

use stallscope_recording::{PassKind, ReadError, Recording, Sink, Writer};
use stallscope_types::Pid;

use crate::context::Context;
use crate::wait::Ending;

/// When a pass runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// From the start, beside the others that do, for the session's duration.
    Together,
    /// Alone once those have ended, until it has finished by itself after about this long. A command that is the target
    /// is left to run for so much longer.
    Afterwards(Duration),
    /// Alone once all others have ended, for the session's duration.
    Last,
    /// Not at all, as its preparation has shown.
    Never,
}

/// What a pass needs of its session.
#[derive(Clone, Debug)]
pub struct Needs {
    /// What the recording is to call it.
    pub kind: PassKind,
    /// When it runs.
    pub schedule: Schedule,
    /// Whether it has rings, which count against the memory that a user may lock.
    pub locks_memory: bool,
}

/// How a pass is going.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    /// Whether it has more to write. One that has stopped may still be reading debug information, for example.
    pub is_busy: bool,
    /// Whether it can measure or store no more. Stopping or closing it gives the error.
    pub has_failed: bool,
    /// Its counts so far, if it samples.
    pub counts: Option<SampleCounts>,
    /// Whether it may have missed a notable part of the target's time. An analysis of the recording says how much.
    pub may_have_gaps: bool,
}

/// What has become of samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleCounts {
    /// Those taken in.
    pub samples: u64,
    /// Those that did not fit in the rings.
    pub lost: u64,
}

/// Starts a command.
pub type Spawn<'a> = &'a mut dyn FnMut(&mut Command) -> io::Result<Child>;

/// What came before a pass that runs alone.
pub struct Earlier<'a> {
    /// Why it ended. After anything but [`Ending::TimeUp`] there is no more to measure.
    pub ending: Ending,
    pub(crate) sink: &'a dyn Sink,
}

impl Earlier<'_> {
    /// Reads what has been recorded so far.
    pub fn recording(&self) -> Result<Recording, ReadError> {
        self.sink.read()
    }
}

/// One way of measuring a target. It owns its events and writes its own chunks, and knows of no other pass.
///
/// The methods that change it are called in the order in which they stand, and on one thread, which outlives it.
pub trait Pass {
    /// What it needs. This is asked both before and after it is prepared.
    fn needs(&self, context: &Context) -> Needs;

    /// Gets ready, and opens what can fail to open, without writing anything. All passes do so before any starts, so that
    /// a mistake costs no time and leaves nothing behind.
    fn prepare(&mut self, context: &Context) -> anyhow::Result<()>;

    /// Has `spawn` start the `command`, with whatever must be in place before its first instruction. Only passes that run
    /// together are asked.
    fn before_exec(
        &mut self,
        _context: &Context,
        command: &mut Command,
        spawn: Spawn<'_>,
    ) -> io::Result<Child> {
        spawn(command)
    }

    /// For a pass that runs alone: takes in what came `earlier`, and returns whether it is still to start.
    fn should_run_after(&mut self, _context: &Context, earlier: &Earlier<'_>) -> anyhow::Result<bool> {
        Ok(earlier.ending == Ending::TimeUp)
    }

    /// Starts measuring into `writer`, which it [begins](Writer::begin), and tells the user so.
    fn start(&mut self, context: &Context, writer: Writer) -> anyhow::Result<()>;

    /// How it is going.
    fn status(&self) -> Status;

    /// The processes that it knows the target to have. A session goes on for as long as one of them lives.
    fn processes(&self) -> Vec<Pid> {
        Vec::new()
    }

    /// Stops measuring, and leaves the target alone from then on. It [ends](Writer::end) its writer.
    fn stop(&mut self, context: &Context) -> anyhow::Result<()>;

    /// Gives up whatever it is still busy with, and writes nothing afterwards.
    fn close(&mut self, _context: &Context) -> anyhow::Result<()> {
        Ok(())
    }
}
