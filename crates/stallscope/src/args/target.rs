use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::ArgGroup;
use stallscope_host::Host;
use stallscope_session::{self as session, Launched, Target};
use stallscope_types::Pid;

use super::{UsageError, values};
use crate::console::STDERR;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").args(["pids", "all", "cgroups"]))]
pub(crate) struct TargetArgs {
    /// These processes, with their threads and descendants
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', value_parser = values::pid)]
    pids: Vec<Pid>,

    /// Every process
    #[arg(short, long)]
    all: bool,

    /// The members of this cgroup, by its directory or its path in /proc/PID/cgroup
    #[arg(long = "cgroup", value_name = "PATH")]
    pub(crate) cgroups: Vec<PathBuf>,

    /// How long to measure; a COMMAND that is the target then gets SIGTERM [default: 10, or until COMMAND ends]
    #[arg(short, long, value_name = "SEC", value_parser = values::positive_seconds)]
    pub(crate) duration: Option<Duration>,

    /// A command to run. It is the target, unless one is given above; then it only sets the duration
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub(crate) command: Vec<OsString>,
}

impl TargetArgs {
    pub(crate) fn target(&self) -> Result<Target, UsageError> {
        Ok(match self.cgroups.first() {
            Some(path) => Target::Cgroup(path.clone()),
            None if self.all => Target::Everything,
            None if !self.pids.is_empty() => Target::Processes(self.pids.clone()),
            None if !self.command.is_empty() => Target::Launched,
            None => return Err(UsageError("name a target: -p PID, -a, --cgroup PATH, or -- COMMAND")),
        })
    }

    /// Starts the command, if there is one, outside any session.
    pub(crate) fn launch(&self) -> anyhow::Result<Option<Launched>> {
        let is_target = self.target().is_ok_and(|target| target == Target::Launched);
        Launched::start(&STDERR, &self.command, is_target, self.duration, Command::spawn)
    }

    /// A session on `target` whose measurements are written after `interval` at the latest.
    pub(crate) fn session(&self, target: Target, interval: Duration) -> session::Options {
        let (command, duration) = (self.command.clone(), self.duration());
        session::Options { target, command, duration, interval, console: &STDERR, is_quiet: false }
    }

    pub(crate) fn duration(&self) -> Option<Duration> {
        self.duration.or(self.command.is_empty().then_some(DEFAULT_DURATION))
    }

    /// The target in words, given the processes that it resolved to. Without one it is the whole machine.
    pub(crate) fn describe(&self, host: &Host, roots: &[Pid]) -> String {
        let more_cgroups = self.cgroups.iter().skip(1).cloned().map(Target::Cgroup);
        let targets = std::iter::once(self.target().unwrap_or(Target::Everything)).chain(more_cgroups);
        let program = self.command.first().map(AsRef::as_ref);
        targets.map(|target| target.describe(host, roots, program)).collect::<Vec<_>>().join(", ")
    }
}
