//! Opening events on a target.

use std::io;
use std::os::fd::OwnedFd;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use stallscope_host::Host;
use stallscope_session::TargetError;
use stallscope_types::{Pid, Tid};

use crate::error::MeasureError;

/// The processes that events were opened on.
pub(crate) struct Attached {
    pub(crate) processes: Vec<Pid>,
    /// Descendants that may not be inspected.
    pub(crate) refused: Vec<Pid>,
}

/// Calls `attach` for every thread of `roots` and of their descendants. Each further round finds the
/// threads born during the one before, which may have inherited events as well.
pub(crate) fn attach_processes(
    host: &Host,
    roots: &[Pid],
    rounds: usize,
    mut attach: impl FnMut(Pid, Tid) -> io::Result<()>,
) -> Result<Attached, MeasureError> {
    let ourselves = Pid(std::process::id());
    let mut attached = Attached { processes: Vec::new(), refused: Vec::new() };
    let mut seen = FxHashSet::default();
    for _ in 0..rounds {
        let seen_before = seen.len();
        for pid in host.with_descendants(roots)?.into_iter().filter(|pid| *pid != ourselves) {
            for tid in
                host.process(pid).threads().unwrap_or_default().into_iter().filter(|tid| seen.insert(*tid))
            {
                let list = match attach(pid, tid).map_err(|error| (Errno::from_io_error(&error), error)) {
                    Ok(()) => &mut attached.processes,
                    Err((Some(Errno::SRCH | Errno::NOENT), _)) => continue,
                    Err((Some(Errno::ACCESS | Errno::PERM), _)) if roots.contains(&pid) => {
                        return Err(forbidden(host, pid));
                    }
                    Err((Some(Errno::ACCESS | Errno::PERM), _)) => &mut attached.refused,
                    Err((_, error)) => return Err(explain(error)),
                };
                if !list.contains(&pid) {
                    list.push(pid);
                }
            }
        }
        if seen.len() == seen_before {
            break;
        }
    }
    match roots.iter().find(|pid| !attached.processes.contains(pid)) {
        Some(pid) => Err(TargetError::Exited(*pid).into()),
        None => Ok(attached),
    }
}

fn forbidden(host: &Host, pid: Pid) -> MeasureError {
    match host.process(pid).status() {
        Ok(status) if status.uid != host.permissions().uid => {
            MeasureError::OtherUser { pid, uid: status.uid }
        }
        _ => MeasureError::Guarded(pid),
    }
}

pub(crate) fn explain(error: io::Error) -> MeasureError {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE) => MeasureError::Descriptors,
        Some(Errno::NOSPC) => MeasureError::DebugRegisters,
        _ => MeasureError::Kernel(error),
    }
}

pub(crate) fn open_directory(path: &std::path::Path) -> io::Result<OwnedFd> {
    std::fs::File::open(path).map(OwnedFd::from)
}
