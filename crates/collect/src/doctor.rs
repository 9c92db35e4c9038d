//! What works on this machine, found by the same probes that a recording uses.

use std::sync::Arc;
use std::time::Duration;

use stallscope_binaries::find::Finder;
use stallscope_binaries::kernel::{ListError, SymbolList};
use stallscope_host::Host;
use stallscope_models::{GENERIC, by_id};
use stallscope_perf::event::Catalog;
use stallscope_perf::live::Sampler;
use stallscope_recording::{Grain, SchedSource};
use stallscope_session::{Target, raise_descriptor_limit};
use stallscope_types::Check;

use crate::cpu::{ChosenEvents, DEFAULT_FREQUENCY, Events, Options};
use crate::events::Support;
use crate::gpu::{self, DeviceWatch, Libraries, NO_DEVICE, READING_PERIOD};
use crate::memory::Choice;
use crate::sampling::{Plan, try_bpf};
use crate::sched::{self, Watcher};
use crate::trace::{Tracer, try_probes};

const OTHER_WAITS: &str = "--off-cpu records where threads block, at a higher cost";

fn works(name: &'static str, detail: impl Into<String>) -> Check {
    Check { name, works: true, detail: detail.into(), fix: None }
}

fn lacks(name: &'static str, detail: impl Into<String>, fix: &str) -> Check {
    Check { name, works: false, detail: detail.into(), fix: (!fix.is_empty()).then(|| fix.to_owned()) }
}

/// `message` gives a cause, and after a semicolon the fix.
fn failed(name: &'static str, message: &str) -> Check {
    let (cause, fix) = message.split_once("; ").unwrap_or((message, ""));
    lacks(name, cause, fix)
}

/// Checks each ability. The first is whether anything can be sampled at all.
pub fn examine(finder: &Arc<Finder>, libraries: Libraries) -> Vec<Check> {
    let host = finder.host();
    let mut checks = match Support::probe(host) {
        Ok(support) => sampling_checks(host, support),
        Err(error) => vec![failed("sampling", &error.to_string())],
    };
    checks.extend([tracing(finder), scheduler(host), kernel_symbols(host)]);
    checks.push(match finder.places().debuginfod {
        Some(_) => {
            works("debuginfod", "reports download missing debug files from the servers in DEBUGINFOD_URLS")
        }
        None => lacks(
            "debuginfod",
            "reports download no debug files",
            "set DEBUGINFOD_URLS to your distribution's server",
        ),
    });
    checks.extend([gl_frames(libraries), vulkan_frames(libraries), gpus(host)]);
    checks
}

fn gl_frames(libraries: Libraries) -> Check {
    match gpu::Catalog::of_gl(libraries) {
        Ok(found) => works(
            "gl-frames",
            format!("--gpu and hud have {} counters on {}", found.offers.len(), found.driver),
        ),
        Err(reason) => failed("gl-frames", &reason),
    }
}

fn vulkan_frames(libraries: Libraries) -> Check {
    match gpu::Catalog::of_vulkan(libraries) {
        Ok(all) => {
            let each =
                Vec::from_iter(all.iter().map(|it| format!("{} counters on {}", it.offers.len(), it.driver)));
            works("vulkan-frames", format!("--gpu and hud have {}", each.join(", and ")))
        }
        Err(reason) => failed("vulkan-frames", &reason),
    }
}

fn gpus(host: &Host) -> Check {
    let readings = DeviceWatch::start(host, READING_PERIOD).map(DeviceWatch::finish).unwrap_or_default();
    let names: Vec<String> = readings.iter().map(|used| format!("{} ({})", used.name, used.source)).collect();
    if names.is_empty() {
        failed("gpu-use", NO_DEVICE)
    } else {
        works("gpu-use", format!("read from {}", names.join(", ")))
    }
}

fn sampling_checks(host: &Host, support: Support) -> Vec<Check> {
    let (capabilities, permissions) = (support.capabilities, &support.permissions);
    let paranoid = permissions.paranoid.map_or("unknown".to_owned(), |level| level.to_string());
    let limit = permissions.max_sample_rate.map(|rate| format!(", at up to {rate} Hz")).unwrap_or_default();
    let whose = if permissions.privileged { "any process" } else { "your own processes" };
    let pmus: Vec<&str> = support.pmus.iter().map(|pmu| pmu.name.as_str()).collect();
    let mut checks = vec![
        works("sampling", format!("{whose} can be recorded on {} CPUs{limit}", support.cpus.len())),
        match pmus.as_slice() {
            [] => lacks(
                "hardware-counters",
                "no PMU can be sampled, so a timer (cpu-clock) is used; it finds the same hot code",
                "in a virtual machine, turn on the virtual PMU or pick an instance type that has one",
            ),
            names => works("hardware-counters", format!("cycles are sampled on {}", names.join(" and "))),
        },
        match capabilities.kernel {
            true => works("kernel-frames", "time in the kernel is sampled, with its stacks"),
            false => lacks(
                "kernel-frames",
                format!(
                    "time in the kernel is not sampled, because kernel.perf_event_paranoid is {paranoid}"
                ),
                "run with sudo, or `sudo sysctl kernel.perf_event_paranoid=1`",
            ),
        },
        match (capabilities.whole_machine, host.perf_cgroup_mount()) {
            (true, Ok(mount)) => {
                works("whole-machine", format!("-a works, and --cgroup under {}", mount.display()))
            }
            (true, Err(error)) => works("whole-machine", format!("-a works, but --cgroup does not: {error}")),
            (false, _) => lacks(
                "whole-machine",
                format!("-a and --cgroup are refused, because kernel.perf_event_paranoid is {paranoid}"),
                "run with sudo, or `sudo sysctl kernel.perf_event_paranoid=0`",
            ),
        },
        match host.proc_matches_our_pids() {
            true => works("attaching", "-p can find processes and their files in /proc"),
            false => lacks(
                "attaching",
                "/proc belongs to another pid namespace, so -p is refused",
                "mount this namespace's own /proc",
            ),
        },
        topdown(host, &support),
        match Choice::new(host, None) {
            Ok(choice) => works("memory", format!("-m finds false sharing with {}", choice.source.title())),
            Err(error) => lacks("memory", error.to_string(), ""),
        },
    ];
    // As `record` does by default.
    raise_descriptor_limit();
    match ChosenEvents::new(
        host,
        support,
        &Options { events: Events::Topdown, ..Options::plain(DEFAULT_FREQUENCY) },
    ) {
        Ok(chosen) => checks.extend(stacks_and_buffers(host, &chosen)),
        Err(error) => {
            checks.extend(["whole-stacks", "buffers", "waits"].map(|name| lacks(name, error.to_string(), "")))
        }
    }
    checks
}

fn topdown(host: &Host, support: &Support) -> Check {
    let plan = support.topdown(host, &Catalog::new(host));
    let names: Vec<&str> = plan
        .cores
        .iter()
        .filter_map(|core| Some(by_id(&core.model).filter(|model| model.id != GENERIC.id)?.name))
        .collect();
    match (names.is_empty(), plan.cores.is_empty()) {
        (false, _) => works(
            "top-down",
            format!("for {}, in {} groups of counters", names.join(" and "), plan.groups.len()),
        ),
        (true, false) => {
            lacks("top-down", "this core's events are not known, so there are only IPC and miss rates", "")
        }
        (true, true) => lacks("top-down", "it needs hardware counters beside cycles", ""),
    }
}

fn stacks_and_buffers(host: &Host, chosen: &ChosenEvents) -> [Check; 3] {
    let tried = chosen.for_bpf(host).and_then(|plan| {
        try_bpf(host, &plan).map(|()| plan).map_err(|error| format!("the kernel refused it ({error})"))
    });
    match tried {
        Ok(plan) => [
            works(
                "whole-stacks",
                format!(
                    "BPF copies up to {} KiB of each live stack, from events on each CPU",
                    plan.sampling.stack_bytes >> 10
                ),
            ),
            works(
                "buffers",
                format!("the CPUs share buffers of {} KiB, as many as the load needs", plan.ring_bytes >> 10),
            ),
            match try_bpf(host, &Plan { samples_waits: true, ..plan }) {
                Ok(()) => works("waits", "BPF samples what threads wait for, and who ends their waits"),
                Err(error) => lacks(
                    "waits",
                    format!("the kernel refused the BPF programs that sample them ({error})"),
                    OTHER_WAITS,
                ),
            },
        ],
        Err(reason) => [
            lacks(
                "whole-stacks",
                "perf copies a fixed size from events on each thread, so deep stacks are cut, and short threads and set-id programs are missed",
                &format!("BPF does better, but {reason}"),
            ),
            buffers(host, chosen),
            lacks("waits", "they are not sampled by default, because that needs BPF", OTHER_WAITS),
        ],
    }
}

fn buffers(host: &Host, chosen: &ChosenEvents) -> Check {
    let plan = match chosen.for_perf(host, false) {
        Ok(plan) => plan,
        Err(error) => return lacks("buffers", error.to_string(), ""),
    };
    match Sampler::new(
        plan.support.capabilities,
        &plan.groups,
        plan.sampling,
        &plan.support.cpus,
        plan.ring_bytes,
        usize::MAX,
    )
    .map(|sampler| sampler.ring_bytes())
    {
        Ok(bytes) if bytes == plan.ring_bytes => {
            works("buffers", format!("each CPU gets the default {} KiB", bytes >> 10))
        }
        Ok(bytes) => lacks(
            "buffers",
            format!(
                "each CPU gets {} KiB and not {}, so samples may get lost",
                bytes >> 10,
                plan.ring_bytes >> 10
            ),
            "raise `ulimit -l`, or run with sudo",
        ),
        Err(error) => lacks("buffers", error.to_string(), ""),
    }
}

fn tracing(finder: &Arc<Finder>) -> Check {
    let cost = |hit: Duration| format!("at up to {:.1} µs a hit", hit.as_secs_f64() * 1e6);
    let probes = match try_probes(finder.host()) {
        Ok((method, hit)) => format!("named ones can also be traced with {}, {}", method.code(), cost(hit)),
        Err(error) => format!("named ones must fit into those, because {error}"),
    };
    match Tracer::for_hot(Arc::clone(finder), None, &[]) {
        Ok(tracer) => works(
            "tracing",
            format!("functions are traced with hardware breakpoints, {}; {probes}", cost(tracer.hit_cost())),
        ),
        Err(error) => failed("tracing", &format!("hot functions are not traced, because {error}; {probes}")),
    }
}

fn scheduler(host: &Host) -> Check {
    match Watcher::start(host, &Target::Everything, &[], sched::Options::exact(Grain::Cgroup, None)) {
        Ok(watcher) => {
            match watcher.passed_over.last().filter(|_| watcher.source() == SchedSource::Schedstat) {
                Some(error) => failed(
                    "scheduler",
                    &format!("waits for a CPU have only totals, because stallscope {error}"),
                ),
                None => works(
                    "scheduler",
                    format!(
                        "waits for a CPU and their culprits are measured with {}",
                        watcher.source().code()
                    ),
                ),
            }
        }
        Err(error) => failed("scheduler", &error.to_string()),
    }
}

fn kernel_symbols(host: &Host) -> Check {
    match SymbolList::read(&host.kallsyms_path()) {
        Ok(_) => works("kernel-symbols", "/proc/kallsyms has addresses"),
        Err(ListError::Hidden) => lacks(
            "kernel-symbols",
            "/proc/kallsyms hides its addresses from this user",
            match host.permissions().kptr_restrict {
                Some(2..) => "`sudo sysctl kernel.kptr_restrict=1`, and run with sudo",
                _ => "run with sudo",
            },
        ),
        Err(error) => lacks(
            "kernel-symbols",
            format!("/proc/kallsyms: {error}"),
            "give reports the kernel's image with --vmlinux",
        ),
    }
}
