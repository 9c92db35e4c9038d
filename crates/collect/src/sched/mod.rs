//! Measuring waits for a CPU, and who held it meanwhile.
//!
//! ```text
//! bpf | tracepoints -> run_queues | schedstat  ->  tally  ->  Sched
//! ```
//!
//! Every source watches the whole machine, since a target's culprits are outside it.

mod bpf;
mod family;
mod pass;
mod run_queues;
mod schedstat;
mod tally;
mod throttling;
mod tracepoints;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::{Grain, Party, Sched, SchedSource, SchedTask, Waits};
use stallscope_session::Target;
use stallscope_types::{Pid, Timestamp};

use crate::error::MeasureError;
use bpf::{Failure, Program};
use family::Family;
pub use pass::SchedPass;
use schedstat::Schedstat;
use tally::Collected;
use throttling::Throttling;
use tracepoints::Tracepoints;

/// Why waits cannot be measured.
#[derive(Debug, thiserror::Error)]
pub enum SchedError {
    /// The target is not there.
    #[error(transparent)]
    Target(#[from] MeasureError),
    /// Neither hierarchy has the cgroup.
    #[error("there is no cgroup {} in cgroup v2 or v1's cpu hierarchy; `cat /proc/PID/cgroup` shows the path of a process's cgroup", .0.display())]
    NoCgroup(PathBuf),
    /// A source does not work.
    #[error("cannot measure waits with {}: {cause}", kind.code())]
    WaitSource {
        /// The source.
        kind: SchedSource,
        /// Why, and the fix.
        cause: String,
    },
}

/// How to measure.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How finely to tell tasks apart.
    pub grain: Grain,
    /// The source, unless it is to be the best that works.
    pub source: Option<SchedSource>,
    /// Whether the first few milliseconds behind each culprit may go unattributed in each interval. Among
    /// hundreds of cgroups most pairs come to less, and reading them all would be most of the work.
    pub skips_light_culprits: bool,
}

impl Options {
    /// With every culprit.
    pub fn exact(grain: Grain, source: Option<SchedSource>) -> Self {
        Self { grain, source, skips_light_culprits: false }
    }
}

enum WaitSource {
    Bpf(Program),
    Tracepoints(Tracepoints),
    Schedstat(Schedstat),
}

/// Whose waits are kept.
enum Victims {
    All,
    Cgroups(Vec<PathBuf>),
    Family(Family),
}

/// A measurement that is under way.
pub struct Watcher {
    /// The processes that were asked for by number.
    pub roots: Vec<Pid>,
    /// Why the better sources were passed over.
    pub passed_over: Vec<SchedError>,
    kind: SchedSource,
    source: WaitSource,
    victims: Victims,
    is_one_target: bool,
    throttling: Throttling,
    since: Timestamp,
}

impl Watcher {
    /// Starts measuring. With a cgroup as the target, the waits of `more_cgroups` are kept too.
    pub fn start(
        host: &Host,
        target: &Target,
        more_cgroups: &[PathBuf],
        options: Options,
    ) -> Result<Self, SchedError> {
        let Options { grain, source: wanted, .. } = options;
        let (roots, hierarchies) = (
            target.resolve(host).map_err(MeasureError::from)?,
            host.hierarchies().map_err(MeasureError::from)?,
        );
        let resolve = |path: &PathBuf| {
            hierarchies
                .resolve(path)
                .map(|path| Vec::from_iter(hierarchies.with_aliases(path)))
                .ok_or_else(|| SchedError::NoCgroup(path.clone()))
        };
        let (victims, grain) = match target {
            Target::Everything => (Victims::All, grain),
            Target::Cgroup(first) => (
                Victims::Cgroups(
                    [first]
                        .into_iter()
                        .chain(more_cgroups)
                        .map(resolve)
                        .collect::<Result<Vec<_>, _>>()?
                        .concat(),
                ),
                grain,
            ),
            _ => (
                Victims::Family(Family::new(&host.with_descendants(&roots).map_err(MeasureError::from)?)),
                grain.max(Grain::Process),
            ),
        };
        let obstacle = match victims {
            Victims::Family(_) if !host.has_kernel_pids() => {
                Some("it numbers processes as the host does, and this is another pid namespace")
            }
            Victims::Cgroups(_) if !hierarchies.has_kernel_paths() => {
                Some("it names cgroups as the host does, and this is another cgroup namespace")
            }
            _ => None,
        };
        let open = |kind| {
            WaitSource::start(kind, host, Options { grain, ..options }, obstacle)
                .map(|source| (kind, source))
                .map_err(|cause| explain(kind, host, &cause))
        };
        let mut passed_over = Vec::new();
        let mut better =
            [SchedSource::Bpf, SchedSource::Tracepoints].into_iter().filter(|_| wanted.is_none());
        let best = better.find_map(|kind| open(kind).map_err(|error| passed_over.push(error)).ok());
        let (kind, source) = best.map_or_else(|| open(wanted.unwrap_or(SchedSource::Schedstat)), Ok)?;
        Ok(Self {
            roots,
            passed_over,
            kind,
            source,
            victims,
            is_one_target: *target != Target::Everything && more_cgroups.is_empty(),
            since: now(),
            throttling: Throttling::new(hierarchies),
        })
    }

    /// The source that it uses.
    pub fn source(&self) -> SchedSource {
        self.kind
    }

    /// Why that is not the best one, as a sentence.
    pub fn fallback_note(&self) -> Option<String> {
        let lack = if self.kind == SchedSource::Schedstat { ", without percentiles or culprits" } else { "" };
        Some(format!(
            "Waits come from {}{lack}, because stallscope {}.",
            self.kind.code(),
            self.passed_over.first()?
        ))
    }

    /// Takes a command that has been launched as the target, if that was to be.
    pub fn adopt(&mut self, command: Pid) {
        if let Victims::Family(family) = &mut self.victims
            && self.roots.is_empty()
        {
            family.adopt(command);
        }
    }

    /// The waits that have ended since the last call. Call it every few seconds, or the kernel's maps fill up.
    pub fn take(&mut self) -> Result<Sched, SchedError> {
        let to = now();
        let collected = match &mut self.source {
            WaitSource::Bpf(source) => source.collect(),
            WaitSource::Tracepoints(source) => source.collect(),
            WaitSource::Schedstat(source) => source.collect(),
        };
        let mut collected = collected
            .map_err(|cause| SchedError::WaitSource { kind: self.kind, cause: cause.to_string() })?;
        let is_throttling_estimated = !collected.has_throttling;
        if is_throttling_estimated {
            self.throttling.apply(&mut collected);
        }
        let from = std::mem::replace(&mut self.since, to);
        Ok(Sched {
            source: self.kind,
            from,
            to,
            is_throttling_estimated,
            lost: collected.lost,
            parties: self.victims.select(collected),
            is_one_target: self.is_one_target,
        })
    }
}

impl WaitSource {
    /// `obstacle` is why the BPF program could not pick out the target.
    fn start(
        kind: SchedSource,
        host: &Host,
        options: Options,
        obstacle: Option<&str>,
    ) -> Result<Self, Failure> {
        match kind {
            SchedSource::Bpf => {
                obstacle.map_or_else(|| Program::start(options).map(Self::Bpf), |why| Err(why.into()))
            }
            SchedSource::Tracepoints => {
                Tracepoints::start(host.clone(), options.grain).map(Self::Tracepoints)
            }
            SchedSource::Schedstat => Schedstat::start(host.clone(), options.grain).map(Self::Schedstat),
        }
    }
}

fn explain(kind: SchedSource, host: &Host, failure: &Failure) -> SchedError {
    let chain = std::iter::successors(Some(&**failure as &dyn std::error::Error), |error| error.source());
    // The verifier's log runs to thousands of lines.
    let text = chain
        .map(|error| error.to_string().lines().next().unwrap_or_default().to_owned())
        .collect::<Vec<_>>()
        .join(": ");
    let cause = match kind {
        SchedSource::Schedstat => text,
        SchedSource::Bpf => stallscope_bpf::explain(host, text),
        _ if !host.permissions().privileged => {
            "it needs privileges; run with sudo, or with CAP_BPF and CAP_PERFMON".to_owned()
        }
        SchedSource::Tracepoints => text,
    };
    SchedError::WaitSource { kind, cause }
}

impl Victims {
    fn has(&self, party: &Party) -> bool {
        match self {
            Self::All => true,
            Self::Cgroups(paths) => {
                paths.iter().any(|path| Path::new(OsStr::from_bytes(&party.cgroup)).starts_with(path))
            }
            Self::Family(family) => party.process.as_ref().is_some_and(|process| family.has(process.key())),
        }
    }

    fn select(
        &mut self,
        Collected { tallies, parents, names, .. }: Collected,
    ) -> Vec<(Party, Option<Waits>)> {
        if let Self::Family(family) = self {
            family.update(
                tallies.keys().filter_map(|party| party.process.as_ref()).map(SchedTask::key),
                parents,
            );
        }
        let latest = |task: &SchedTask| SchedTask {
            name: names.get(&task.key()).unwrap_or(&task.name).clone(),
            ..*task
        };
        let renamed = |party: &Party| Party {
            cgroup: party.cgroup.clone(),
            process: party.process.as_ref().map(latest),
            thread: party.thread.as_ref().map(latest),
        };
        let (mut parties, mut indices) = (Vec::new(), FxHashMap::default());
        for (victim, tally) in tallies.into_iter().filter(|(party, _)| self.has(party)) {
            let mut index_of = |party: &Arc<Party>| {
                *indices.entry(Arc::clone(party)).or_insert_with(|| {
                    parties.push((renamed(party), None));
                    parties.len() as u32 - 1
                })
            };
            let (index, waits) = (index_of(&victim), tally.settle(&victim.cgroup, &mut index_of));
            parties[index as usize].1 = Some(waits);
        }
        parties
    }
}
