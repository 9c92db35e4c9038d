use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use clap::ArgGroup;
use stallscope_collect::sampling::Target;
use stallscope_host::Host;
use stallscope_types::Pid;

use super::{UsageError, values};
use crate::launched::Launched;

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

    /// Has `spawn` start the command, if there is one. It may run for `extra` longer than the duration.
    pub(crate) fn launch(
        &self,
        extra: Duration,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> anyhow::Result<Option<Launched>> {
        let is_target = self.target().is_ok_and(|target| target == Target::Launched);
        Launched::start(&self.command, is_target, self.duration.map(|duration| duration + extra), spawn)
    }

    pub(crate) fn duration(&self) -> Option<Duration> {
        self.duration.or(self.command.is_empty().then_some(DEFAULT_DURATION))
    }

    pub(crate) fn describe(&self, host: &Host, roots: &[Pid]) -> String {
        let process = |pid: &Pid| {
            format!("{} (pid {pid})", host.process(*pid).thread_name(pid.main_thread()).unwrap_or_default())
        };
        let names: Vec<String> = match &self.cgroups[..] {
            [] if self.all || (roots.is_empty() && self.command.is_empty()) => {
                vec!["all processes".to_owned()]
            }
            [] if !roots.is_empty() => roots.iter().map(process).collect(),
            // Arguments may hold secrets, and a recording gets passed around.
            [] => self.command.iter().take(1).map(|program| program.display().to_string()).collect(),
            paths => paths.iter().map(|path| format!("cgroup {}", path.display())).collect(),
        };
        names.join(", ")
    }
}
