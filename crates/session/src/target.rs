//! Whom to measure.

use std::path::{Path, PathBuf};

use stallscope_host::Host;
use stallscope_types::Pid;

/// Whom to measure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// These processes, with their descendants.
    Processes(Vec<Pid>),
    /// The members of a cgroup.
    Cgroup(PathBuf),
    /// Every process.
    Everything,
    /// The program that the calling thread will launch.
    Launched,
}

/// Why a process that was named cannot be measured.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// It is not there.
    #[error("there is no process {0}; `pgrep -a NAME` finds a process by its name")]
    NoSuchProcess(Pid),
    /// It is a zombie, or ended while we attached.
    #[error("process {0} has exited; to catch a short-lived program, use `stallscope record -- COMMAND`")]
    Exited(Pid),
    /// `/proc` numbers processes differently than our system calls do.
    #[error(
        "/proc belongs to another pid namespace, so process numbers would lead to the wrong process; \
         mount this namespace's own, as `unshare --mount-proc` and `nsenter --mount` do"
    )]
    ForeignProc,
}

impl Target {
    /// Whether its events are opened for whole CPUs, and not for threads.
    pub fn is_system_wide(&self) -> bool {
        matches!(self, Self::Everything | Self::Cgroup(_))
    }

    /// The live processes that it names by number. A thread's number stands for its process.
    pub fn resolve(&self, host: &Host) -> Result<Vec<Pid>, TargetError> {
        let Self::Processes(pids) = self else { return Ok(Vec::new()) };
        if !host.proc_matches_our_pids() {
            return Err(TargetError::ForeignProc);
        }
        let mut processes = Vec::new();
        for &pid in pids {
            let status = host.process(pid).status().map_err(|_| TargetError::NoSuchProcess(pid))?;
            if !status.alive {
                return Err(TargetError::Exited(pid));
            }
            if !processes.contains(&status.pid) {
                processes.push(status.pid);
            }
        }
        Ok(processes)
    }

    /// It in words, given the processes that it resolved to and the `program` that is launched. A command's arguments
    /// are left out, because they may hold secrets and a recording gets passed around.
    pub fn describe(&self, host: &Host, roots: &[Pid], program: Option<&Path>) -> String {
        let process = |pid: &Pid| {
            format!("{} (pid {pid})", host.process(*pid).thread_name(pid.main_thread()).unwrap_or_default())
        };
        match self {
            Self::Processes(_) => roots.iter().map(process).collect::<Vec<_>>().join(", "),
            Self::Cgroup(path) => format!("cgroup {}", path.display()),
            Self::Everything => "all processes".to_owned(),
            Self::Launched => program.map(|program| program.display().to_string()).unwrap_or_default(),
        }
    }
}

/// The file that the command `name` runs.
pub fn on_path(name: &Path) -> Option<PathBuf> {
    match name.components().count() {
        1 => std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|directory| directory.join(name))
            .find(|path| path.is_file()),
        _ => Some(name.to_owned()),
    }
}
