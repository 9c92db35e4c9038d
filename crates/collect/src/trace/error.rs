//! Why functions are not traced.

use std::io;

use rustix::io::Errno;
use stallscope_bpf::probe::ProbeError;
use stallscope_perf::live::breakpoint::BreakpointError;

/// Why functions cannot be traced, as a clause.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Untraceable {
    /// The machine has no breakpoints to offer.
    #[error(transparent)]
    Breakpoints(#[from] BreakpointError),
    /// The functions have too many entries and ways out.
    #[error("the named functions need {needed} hardware breakpoints, and a thread has {count}")]
    TooMany {
        /// How many they need.
        needed: usize,
        /// How many there are.
        count: usize,
    },
    /// No attempt to reach every thread succeeded.
    #[error("the target starts threads too fast for each to be given breakpoints")]
    Threads,
    /// The command cannot be stopped after its exec.
    #[error("a command gets its breakpoints under ptrace, which is refused here: {0}")]
    Ptrace(io::Error),
    /// Its mappings cannot be read.
    #[error("/proc does not show where the command's code is")]
    Unseen,
    /// That would change how the command runs.
    #[error("a set-id command would lose its privileges while it is given breakpoints")]
    SetId,
    /// Probes were asked for.
    #[error(transparent)]
    Probes(#[from] ProbeError),
    /// Both ways are barred.
    #[error("{0}, and {1}")]
    Neither(Box<Self>, ProbeError),
    /// The names are at fault.
    #[error(transparent)]
    Names(#[from] NameError),
}

impl From<io::Error> for Untraceable {
    fn from(error: io::Error) -> Self {
        let is_taken = Errno::from_io_error(&error) == Some(Errno::NOSPC);
        Self::Breakpoints(if is_taken { BreakpointError::Taken } else { error.into() })
    }
}

/// Why the functions that were named cannot be traced.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NameError {
    /// The command is not there.
    #[error("cannot run {0}: there is no such program; check its name")]
    Missing(String),
    /// The command has no code of its own.
    #[error(
        "{0} is not an ELF program that can be read, so it has no functions to trace; give the path of the program that it runs, or attach with -p"
    )]
    NotAProgram(String),
    /// None of them can.
    #[error("{0}")]
    Nothing(String),
    /// There are more than the limit.
    #[error("{found} functions match, and at most {most} are traced at once; make --function more specific")]
    TooMany {
        /// How many match.
        found: usize,
        /// The limit.
        most: usize,
    },
}
