//! Deciding what to sample, from what the machine has and what this user may do.

use stallscope_host::{CorePmu, Host, Permissions};
use stallscope_perf::live::{Capabilities, EventSpec, Source};
use stallscope_types::Cpu;

use super::{Options, SamplingError};

/// A ring should hold this much time, because that is how long a busy machine may keep us waiting.
const RING_MILLISECONDS: u64 = 100;
const SMALLEST_RING: usize = 512 << 10;
const LARGEST_RING: usize = 16 << 20;
const ALL_RINGS: usize = 512 << 20;

/// What this user can sample on this machine, found by trying.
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
    pub fn probe(host: &Host) -> Result<Self, SamplingError> {
        let (cpus, permissions) = (host.online_cpus()?, host.permissions());
        let first = cpus.first().copied().unwrap_or_default();
        let capabilities = Capabilities::probe(first).map_err(|error| permissions.explain(error))?;
        let mut support = Self { cpus, pmus: host.core_pmus()?, capabilities, permissions };
        let trials = support.events(1, 0);
        let works = |(event, cpus): &(EventSpec, Vec<Cpu>)| {
            cpus.first().is_some_and(|cpu| capabilities.can_sample(event, *cpu).is_ok())
        };
        if !trials.iter().all(works)
            || trials.iter().map(|(_, cpus)| cpus.len()).sum::<usize>() != support.cpus.len()
        {
            support.pmus.clear();
        }
        Ok(support)
    }

    /// One event for each kind of core, because an event opened on the wrong kind never fires.
    fn events(&self, frequency: u64, stack_bytes: u32) -> Vec<(EventSpec, Vec<Cpu>)> {
        let event = |source| EventSpec { source, frequency, stack_bytes };
        match self.pmus.as_slice() {
            [] => vec![(event(Source::CpuClock), self.cpus.clone())],
            [only] => vec![(event(Source::Cycles { pmu: None }), only.cpus.clone())],
            several => several
                .iter()
                .map(|pmu| (event(Source::Cycles { pmu: Some(pmu.type_id) }), pmu.cpus.clone()))
                .collect(),
        }
    }
}

/// What a recording will sample.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What the machine allows.
    pub support: Support,
    /// Samples for each second on a CPU, within the kernel's limit.
    pub frequency: u64,
    pub(crate) events: Vec<(EventSpec, Vec<Cpu>)>,
    pub(crate) ring_bytes: usize,
}

impl Plan {
    pub(crate) fn new(support: Support, options: &Options) -> Self {
        let frequency = options.frequency.min(support.permissions.max_sample_rate.unwrap_or(u64::MAX));
        let stack_bytes = options.stack_bytes.next_multiple_of(8);
        // The kernel takes room for a whole copy, however little of the stack there is.
        let wanted =
            frequency.saturating_mul(u64::from(stack_bytes) + 512).saturating_mul(RING_MILLISECONDS) / 1000;
        let share =
            (ALL_RINGS / support.cpus.len().max(1).next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
        let ring_bytes =
            options.ring_bytes.unwrap_or(wanted.clamp(SMALLEST_RING as u64, share as u64) as usize);
        Self {
            events: support.events(frequency, stack_bytes),
            support,
            frequency,
            ring_bytes: ring_bytes.next_power_of_two(),
        }
    }

    /// The name of the sampled event.
    pub fn event_name(&self) -> &'static str {
        if self.support.pmus.is_empty() { "cpu-clock" } else { "cycles" }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::sampling::Target;

    fn plan(pmus: Vec<CorePmu>, cpus: &[u32], frequency: u64) -> Plan {
        let permissions = Permissions { max_sample_rate: Some(5000), ..Permissions::default() };
        let support = Support {
            cpus: cpus.iter().copied().map(Cpu).collect(),
            pmus,
            capabilities: Capabilities::default(),
            permissions,
        };
        let interval = Duration::from_secs(1);
        Plan::new(
            support,
            &Options {
                target: Target::Everything,
                frequency,
                stack_bytes: 32768,
                ring_bytes: None,
                interval,
            },
        )
    }

    #[test]
    fn each_kind_of_core_gets_its_own_event() {
        let pmu = |type_id, cpus: &[u32]| CorePmu {
            name: String::new(),
            type_id,
            cpus: cpus.iter().copied().map(Cpu).collect(),
        };
        let plan = plan(vec![pmu(4, &[0]), pmu(10, &[2, 3])], &[0, 2, 3], 1000);
        let events: Vec<_> = plan.events.iter().map(|(event, cpus)| (event.source, cpus.len())).collect();
        assert_eq!(events, [(Source::Cycles { pmu: Some(4) }, 1), (Source::Cycles { pmu: Some(10) }, 2)]);
        assert_eq!(plan.event_name(), "cycles");
    }

    #[test]
    fn rings_follow_the_frequency_and_stay_bounded_on_a_large_machine() {
        assert_eq!(plan(vec![], &[0], 1000).ring_bytes, 4 << 20);
        let large = plan(vec![], &(0..256).collect::<Vec<_>>(), 1_000_000);
        assert_eq!((large.frequency, large.ring_bytes), (5000, 2 << 20));
    }
}
