use std::fs::File;
use std::io;
use std::path::PathBuf;

use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_perf::event::{Catalog, Group};
use stallscope_perf::live::{Capabilities, Scope};
use stallscope_types::{Cpu, Pid, Tid};

use crate::{Error, ErrorKind, Result};

/// Whose activity to measure.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The thread that opens the events, alone.
    ThisThread,
    /// The thread with this id, alone.
    Thread(u32),
    /// Every thread of the process with this id, and the threads and processes that they start later.
    Process(u32),
    /// Whatever runs on this CPU.
    Cpu(u32),
    /// The members of a cgroup and of those below it. The path is its directory, or as in `/proc/PID/cgroup`.
    Cgroup(PathBuf),
    /// Everything.
    Machine,
}

/// What it takes to open a list of events for a target.
pub(crate) struct Request<'a> {
    host: Host,
    events: &'a str,
    target: &'a Target,
    pub(crate) capabilities: Capabilities,
    pub(crate) groups: Vec<Group>,
    /// The CPUs on which the target may run.
    pub(crate) cpus: Vec<Cpu>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(events: &'a str, target: &'a Target) -> Result<Self> {
        let host = Host::system();
        let groups = Catalog::new(&host).parse(events).map_err(Error::from_syntax)?;
        let mut cpus = host.online_cpus().map_err(Error::from_host)?;
        cpus.retain(|cpu| !matches!(target, Target::Cpu(wanted) if *wanted != cpu.0));
        let first =
            cpus.first().ok_or_else(|| Error::new(ErrorKind::NoSuchTarget, "that CPU is not online"))?;
        let capabilities = Capabilities::probe(*first)
            .map_err(|error| Error::from_refusal(host.permissions().explain(error)))?;
        if let Some(silent) =
            groups.iter().flatten().find(|event| !capabilities.kernel && event.happens_in_kernel())
        {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                format!(
                    "`{}` happens in the kernel, which needs CAP_PERFMON or kernel.perf_event_paranoid=1",
                    silent.name
                ),
            ));
        }
        Ok(Self { host, events, target, capabilities, groups, cpus })
    }

    /// Calls `open` for each scope that the target consists of.
    pub(crate) fn for_each_scope(&self, mut open: impl FnMut(Scope<'_>) -> io::Result<()>) -> Result<()> {
        match *self.target {
            Target::ThisThread => {
                open(Scope::OnlyThread(Tid(rustix::thread::gettid().as_raw_pid().cast_unsigned())))
            }
            // The kernel would take 0 for the caller, and a negative number for everyone.
            Target::Thread(id) | Target::Process(id) if id.cast_signed() <= 0 => Err(Errno::SRCH.into()),
            Target::Thread(tid) => open(Scope::OnlyThread(Tid(tid))),
            Target::Process(pid) => {
                let has_ended = |outcome: &io::Result<()>| {
                    outcome.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::SRCH))
                };
                let threads = self.host.process(Pid(pid)).threads().unwrap_or_default();
                let outcomes = threads.into_iter().map(|tid| open(Scope::Thread(tid)));
                outcomes
                    .filter(|outcome| !has_ended(outcome))
                    .reduce(io::Result::and)
                    .unwrap_or(Err(Errno::SRCH.into()))
            }
            Target::Cgroup(ref path) => {
                let directory = self.host.cgroup_directory(path).map_err(Error::from_cgroup)?;
                File::open(directory).and_then(|directory| open(Scope::Cgroup(&directory.into())))
            }
            Target::Cpu(_) | Target::Machine => open(Scope::Everything),
        }
        .map_err(|error| Error::from_kernel(error).about(self.events))
    }
}
