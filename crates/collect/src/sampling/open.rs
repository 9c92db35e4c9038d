//! Opening the events of a plan on a target.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use stallscope_host::{Host, cgroup_members};
use stallscope_perf::live::{Sampler, Scope};
use stallscope_recording::{Note, StackSource};
use stallscope_session::{Context, Target};
use stallscope_types::Pid;

use super::cost::{InheritedEvents, count_threads};
use super::per_cpu::{PerCpuSampler, Readers};
use super::plan::{LARGEST_PERF_COPY, Plan};
use super::shared::Shared;
use crate::attach::{self, attach_processes};
use crate::error::MeasureError;
use crate::target_set::family_of;

/// A thread that ends up with two events has the samples of one of them dropped.
const ATTACH_ROUNDS: usize = 4;

/// Events that have not been started.
pub(super) struct Opened {
    /// With BPF, it has only the records of mappings and tasks.
    pub(super) sampler: Sampler,
    pub(super) per_cpu: Option<(PerCpuSampler, Readers)>,
    /// The processes that threads' events were opened on.
    pub(super) attached: Vec<Pid>,
    pub(super) cgroup: Option<OwnedFd>,
    pub(super) shared: Arc<Shared>,
}

/// Opens the events of `plan`. perf's rings take at most `locked_share` of the memory that this user may lock.
pub(super) fn open(context: &Context, plan: &Plan, locked_share: f64) -> Result<Opened, MeasureError> {
    if context.target.is_system_wide() && !plan.support.capabilities.whole_machine {
        return Err(MeasureError::WholeMachine);
    }
    let opened = match plan.source {
        StackSource::Bpf => open_per_cpu(&context.host, (&context.target, &context.roots), plan)?,
        StackSource::Perf => open_with_perf(context, plan, locked_share)?,
    };
    shortfalls(plan, opened.sampler.ring_bytes()).for_each(|text| context.note(Note::Remark(text)));
    Ok(opened)
}

/// Whether the BPF program loads and attaches for `plan`.
pub(crate) fn try_bpf(host: &Host, plan: &Plan) -> Result<(), MeasureError> {
    open_per_cpu(host, (&Target::Launched, &[]), plan).map(drop)
}

/// The processes that the target has now.
pub(super) fn running(context: &Context) -> Result<Vec<Pid>, MeasureError> {
    match &context.target {
        Target::Processes(_) | Target::Launched => family_of(&context.host, &context.roots),
        Target::Cgroup(path) => Ok(cgroup_members(&context.host.cgroup_directory(path)?)),
        Target::Everything => Ok(context.host.processes()?),
    }
}

fn open_per_cpu(host: &Host, target: (&Target, &[Pid]), plan: &Plan) -> Result<Opened, MeasureError> {
    // First, because it copies the descriptors that are open.
    let sampler = Sampler::for_task_records(plan.support.capabilities, &plan.support.cpus)?;
    let shared = Arc::<Shared>::default();
    let per_cpu = Some(PerCpuSampler::open(host, target, plan, sampler.rings(), Arc::clone(&shared))?);
    Ok(Opened { sampler, per_cpu, attached: Vec::new(), cgroup: None, shared })
}

fn open_with_perf(context: &Context, plan: &Plan, locked_share: f64) -> Result<Opened, MeasureError> {
    let (host, capabilities, cpus) = (&context.host, plan.support.capabilities, &plan.support.cpus);
    let cgroup = match &context.target {
        Target::Cgroup(path) => Some(attach::open_directory(&host.cgroup_directory(path)?)?),
        _ => None,
    };
    let is_per_thread = !context.target.is_system_wide();
    let inherited =
        is_per_thread.then(|| InheritedEvents::new(&plan.groups, cpus, count_threads(host, &context.roots)));
    if let Some(burden) = inherited.and_then(InheritedEvents::burden) {
        context.note(Note::Warning(format!(
            "Following each thread needs {burden}. -a and --cgroup need none of that."
        )));
    }
    let most_locked = (host.lockable_bytes(cpus.len()).filter(|_| locked_share < 1.0))
        .map_or(usize::MAX, |bytes| (bytes as f64 * locked_share) as usize);
    let mut sampler =
        Sampler::new(capabilities, &plan.groups, plan.sampling, cpus, plan.ring_bytes, most_locked)?;
    plan.spe.iter().try_for_each(|event| sampler.add_spe(host, event))?;
    let mut attach = |scope| sampler.attach(scope).map(|()| Default::default()).map_err(attach::explain);
    let (attached, refused) = match (&context.target, &cgroup) {
        (Target::Processes(_), _) => {
            attach_processes(host, &context.roots, ATTACH_ROUNDS, |_, tid| sampler.attach(Scope::Thread(tid)))
                .map(|attached| (attached.processes, attached.refused))?
        }
        (_, Some(directory)) => attach(Scope::Cgroup(directory))?,
        (Target::Launched, _) => attach(Scope::Launched)?,
        _ => attach(Scope::Everything)?,
    };
    if is_per_thread && capabilities.whole_machine && !plan.sampling.memory {
        sampler.watch_kernel_code().map_err(attach::explain)?;
    }
    for pid in refused {
        context
            .note(Note::Warning(format!("Process {pid}, a descendant, is not recorded; that needs sudo.")));
    }
    Ok(Opened { sampler, per_cpu: None, attached, cgroup, shared: Arc::default() })
}

/// Where the events fall short of what was asked.
fn shortfalls(plan: &Plan, ring_bytes: usize) -> impl Iterator<Item = String> {
    let (asked, frequency) = (plan.options.frequency, plan.sampling.frequency);
    let lowered = (frequency < asked).then(|| format!(
        "The frequency was lowered from {asked} to {frequency} Hz, which is this kernel's limit (kernel.perf_event_max_sample_rate)."
    ));
    let user_only = (!plan.support.capabilities.kernel && !plan.sampling.memory).then(|| {
        "Kernel frames are missing, and time in the kernel is not sampled. To include them, record with sudo, \
         or set kernel.perf_event_paranoid=1."
            .to_owned()
    });
    let shrunk = (plan.source == StackSource::Perf && ring_bytes < plan.ring_bytes).then(|| format!(
        "The sample buffers were shrunk from {} to {} KiB for each CPU, to fit the limit on locked memory. \
         If samples get lost, raise `ulimit -l`.",
        plan.ring_bytes >> 10,
        ring_bytes >> 10
    ));
    let copied = plan.sampling.stack_bytes;
    let shortened =
        plan.options.stack_bytes.filter(|asked| *asked > copied.max(LARGEST_PERF_COPY.next_power_of_two()));
    let shortened = shortened.map(|asked| {
        let limit = if plan.source == StackSource::Perf {
            "perf copies no more"
        } else {
            "that is half of --buffer-size"
        };
        format!("A sample has at most {copied} bytes of the stack and not {asked}, because {limit}.")
    });
    [lowered, user_only, shrunk, shortened].into_iter().flatten()
}
