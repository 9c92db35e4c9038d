//! Whether the BPF program can sample a plan, and how it is to be set up for that.

use std::time::Duration;

use stallscope_bpf::sampler::{Kept, MAX_EVENTS, SampledEvent, Setup, WaitSetup};
use stallscope_host::{Host, ReadError};
use stallscope_perf::event::{Encoding, Event, Group};
use stallscope_perf::live::sampling_member_of;

use crate::events::Support;
use crate::sampling::plan::{ALL_RINGS, Plan};
use crate::target_set::unavailable;

/// The first rings hold a twentieth of a second of samples of this size, from one in so many of the CPUs.
const USUAL_SAMPLE_BYTES: u64 = 12 << 10;
const CPUS_PER_BUSY_CPU: usize = 8;
/// The table of threads whose waits are sampled has room for twice as many as the target has, and these.
const SPARE_THREADS: usize = 16_384;
/// A core runs about three cycles in a nanosecond.
const NS_PER_256_CYCLES: u64 = 85;

/// Why the program cannot sample `groups` here, as a clause.
pub(crate) fn unfit(host: &Host, support: &Support, groups: &[Group]) -> Option<String> {
    let events = || groups.iter().flatten();
    Some(if let Some(reason) = unavailable(host, support) {
        reason
    } else if let Some(event) = events().find(|event| event.encodings.iter().any(Encoding::is_discrete)) {
        // On a whole CPU, a breakpoint would also trap in every other process that has the address.
        format!("it does not sample tracepoints and breakpoints, such as {}", event.name)
    } else if events().count() > MAX_EVENTS {
        format!("it samples at most {MAX_EVENTS} events")
    } else {
        return None;
    })
}

/// The target has so many `threads` now.
pub(super) fn setup(host: &Host, plan: &Plan, kept: Kept, threads: usize) -> Result<Setup, ReadError> {
    let (cpus, ring_bytes) = (plan.support.cpus.len(), plan.ring_bytes);
    let (rings, most_rings) = match plan.options.ring_bytes {
        Some(_) => (cpus, cpus),
        None => {
            let rate = plan.sampling.frequency.saturating_mul(cpus.div_ceil(CPUS_PER_BUSY_CPU) as u64);
            let most = (2 * cpus).max(8).min(ALL_RINGS / ring_bytes);
            (
                (rate.saturating_mul(USUAL_SAMPLE_BYTES) / 20)
                    .div_ceil(ring_bytes as u64)
                    .clamp(1, most as u64) as usize,
                most,
            )
        }
    };
    let waits = plan.samples_waits.then(|| WaitSetup {
        period: Duration::from_secs(1).div_f64(plan.sampling.frequency.max(1) as f64),
        threads: (2 * threads + SPARE_THREADS) as u32,
        kallsyms: host.kallsyms_path(),
    });
    Ok(Setup {
        kept,
        waits,
        keeps_arguments: plan.keeps_arguments,
        probes: plan.probes,
        pid_namespace: host.pid_namespace()?,
        events: sampled_events(&plan.groups),
        stack_bytes: plan.sampling.stack_bytes,
        ring_bytes: ring_bytes as u32,
        rings: rings as u32,
        most_rings: most_rings as u32,
    })
}

fn sampled_events(groups: &[Group]) -> Vec<SampledEvent> {
    let all: Vec<&Event> = groups.iter().flatten().collect();
    let mut events = Vec::new();
    for group in groups {
        let first_counter = events.len() as u32;
        let counters =
            sampling_member_of(group).filter(|_| group.len() > 1).map_or(0, |_| group.len() as u32);
        for (member, event) in group.iter().enumerate() {
            // Groups that sample the same event take turns on the PMU, and together cover its time.
            let same_name = (0..).zip(&all).filter(|(_, other)| other.name == event.name);
            let is_multiplexed = event.encodings.iter().any(Encoding::is_multiplexed);
            let samples = sampling_member_of(group).is_none_or(|reader| reader == member);
            let turns =
                same_name.filter(|_| is_multiplexed && samples).fold(0, |bits, (index, _)| bits | 1 << index);
            let ns_per_256 = match event {
                _ if event.is_clock() => 256,
                _ if event.is_cycles() => NS_PER_256_CYCLES,
                _ => 0,
            };
            events.push(SampledEvent { turns, first_counter, counters, ns_per_256 });
        }
    }
    events
}

#[cfg(test)]
mod tests {
    use stallscope_perf::event::Catalog;

    use super::*;

    #[test]
    fn groups_that_sample_one_event_share_their_turns_and_each_reads_its_own_counters() {
        let root = tempfile::tempdir().unwrap();
        let groups = Catalog::new(&Host::at(root.path()))
            .parse("{cycles,instructions}:S,{cycles,branches,faults}:S,cpu-clock")
            .unwrap();
        let events = sampled_events(&groups);
        assert_eq!(events[0], SampledEvent { turns: 0b101, first_counter: 0, counters: 2, ns_per_256: 85 });
        assert_eq!(events[2], SampledEvent { turns: 0b101, first_counter: 2, counters: 3, ns_per_256: 85 });
        assert_eq!(events[5], SampledEvent { turns: 0, first_counter: 5, counters: 0, ns_per_256: 256 });
    }
}
