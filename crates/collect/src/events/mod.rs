//! Choosing events: what this machine can do, and what to ask of it.

mod describe;
mod topdown;

use std::io;

use rustix::io::Errno;
use stallscope_host::{CorePmu, Host, Permissions};
use stallscope_perf::event::{Catalog, Event, Group, Kind};
use stallscope_perf::live::{Capabilities, Sampling};
use stallscope_types::Cpu;
use wildmatch::WildMatch;

pub(crate) use describe::describe_event;
pub(crate) use topdown::{Topdown, recognise};

use crate::error::MeasureError;

/// What this user can measure on this machine, found by trying.
#[derive(Clone, Debug)]
pub struct Support {
    /// The online CPUs.
    pub cpus: Vec<Cpu>,
    /// The PMUs that can sample cycles. Empty unless they cover every CPU.
    pub pmus: Vec<CorePmu>,
    /// What the kernel allows.
    pub capabilities: Capabilities,
    /// The settings behind that.
    pub permissions: Permissions,
}

impl Support {
    /// Asks the kernel, by opening events that are never enabled.
    pub fn probe(host: &Host) -> Result<Self, MeasureError> {
        let (cpus, permissions) = (host.online_cpus()?, host.permissions());
        let first = cpus.first().copied().unwrap_or_default();
        let capabilities = Capabilities::probe(first).map_err(|error| permissions.explain(error))?;
        let (catalog, least) = (Catalog::new(host), Sampling { frequency: 1, stack_bytes: 0, memory: false });
        let cycles = catalog.parse("cycles")?.concat();
        let works = |pmu: &CorePmu| {
            pmu.cpus.first().is_some_and(|cpu| capabilities.can_sample(&cycles, least, *cpu).is_ok())
        };
        let covered: usize = catalog.cores().iter().filter(|pmu| works(pmu)).map(|pmu| pmu.cpus.len()).sum();
        let pmus = if covered == cpus.len() { catalog.cores().to_vec() } else { Vec::new() };
        Ok(Self { cpus, pmus, capabilities, permissions })
    }

    /// For each encoding of `event`, the online CPUs that have it.
    pub(crate) fn places_of(&self, event: &Event) -> Vec<Vec<Cpu>> {
        let online = |cpus: &Option<Vec<Cpu>>| {
            self.cpus
                .iter()
                .copied()
                .filter(|cpu| cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)))
                .collect()
        };
        event
            .encodings
            .iter()
            .map(|encoding| online(&encoding.cpus))
            .filter(|cpus: &Vec<Cpu>| !cpus.is_empty())
            .collect()
    }

    /// Why `event` would open and then stay at zero, if it would.
    pub(crate) fn why_silent(&self, event: &Event) -> Option<String> {
        (!self.capabilities.kernel && event.happens_in_kernel())
            .then(|| "it happens in the kernel, which needs privileges; run with sudo".to_owned())
    }

    /// Why `event` cannot be counted, if it cannot.
    pub(crate) fn why_uncountable(&self, event: &Event, whole_cpu: bool) -> Option<String> {
        let open = |whole_cpu| {
            self.places_of(event).iter().try_for_each(|cpus| {
                self.capabilities.can_count(std::slice::from_ref(event), whole_cpu, cpus[0])
            })
        };
        let Err(error) = open(whole_cpu) else { return self.why_silent(event) };
        Some(if !whole_cpu && open(true).is_ok() {
            "it counts for a whole CPU or socket, so it needs -a".to_owned()
        } else {
            self.explain(&error)
        })
    }

    /// Why the kernel gave `error` for an event.
    pub(crate) fn explain(&self, error: &io::Error) -> String {
        match Errno::from_io_error(error) {
            Some(Errno::NOENT | Errno::NODEV) if self.pmus.is_empty() => "this machine has no PMU".to_owned(),
            Some(Errno::NOENT | Errno::NODEV) => "this CPU does not have it".to_owned(),
            Some(Errno::ACCESS | Errno::PERM) => "it needs privileges; run with sudo".to_owned(),
            Some(Errno::NOSPC) => "all debug registers are in use".to_owned(),
            Some(Errno::INVAL) if !self.capabilities.kernel => {
                "the kernel does not accept it in this form, or not for user mode alone; try with sudo"
                    .to_owned()
            }
            _ => format!("the kernel does not accept it in this form: {error}"),
        }
    }

    /// The top-down groups that really run here.
    pub(crate) fn topdown(&self, host: &Host, catalog: &Catalog) -> Topdown {
        Topdown::plan(host, catalog, &self.pmus, |group, cpus| self.capabilities.runs(group, cpus))
    }

    /// Refuses a group that would never count.
    pub(crate) fn check_group(&self, group: &Group) -> Result<(), MeasureError> {
        let places = group
            .first()
            .filter(|_| group.len() > 1)
            .map(|leader| self.places_of(leader))
            .unwrap_or_default();
        // An uncore group cannot be tried on a thread.
        let is_uncore = |cpu: Cpu| {
            self.capabilities.can_count(group, false, cpu).is_err()
                && self.capabilities.can_count(group, true, cpu).is_ok()
        };
        if places.iter().all(|cpus| is_uncore(cpus[0]) || self.capabilities.runs(group, cpus)) {
            return Ok(());
        }
        Err(MeasureError::GroupNeverRuns(
            group.iter().map(|event| event.name.as_str()).collect::<Vec<_>>().join(","),
        ))
    }
}

/// The events that this machine really has and whose names contain `pattern`, each with its kind.
pub fn list(host: &Host, pattern: &str) -> Result<Vec<(String, &'static str)>, MeasureError> {
    let (support, catalog) = (Support::probe(host)?, Catalog::new(host));
    let wanted = WildMatch::new_case_insensitive(&format!("*{pattern}*"));
    let opens = |name: &str| {
        catalog.parse(name).is_ok_and(|groups| {
            groups.concat().iter().all(|event| support.why_uncountable(event, false).is_none())
        })
    };
    let listed = catalog.names().into_iter().filter_map(|(name, kind)| {
        let (label, is_there) = match kind {
            Kind::Hardware => ("hardware", opens(&name)),
            Kind::Cache => ("cache", opens(&name)),
            Kind::Software => ("software", opens(&name) && !matches!(name.as_str(), "dummy" | "bpf-output")),
            Kind::Pmu => ("pmu", true),
            Kind::Tracepoint => ("tracepoint", true),
        };
        (is_there && (wanted.matches(&name) || pattern == label)).then_some((name, label))
    });
    Ok(listed.collect())
}
