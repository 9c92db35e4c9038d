//! Choosing where accesses come from.

use std::time::Duration;

use stallscope_host::Host;
use stallscope_perf::event::{Catalog, Event, Group};
use stallscope_perf::live::Sampling;
use stallscope_recording::MemorySource;

use crate::error::MeasureError;
use crate::events::Support;

/// Only the nearest callers of an access matter.
pub const DEFAULT_STACK_BYTES: u32 = 4 << 10;
/// For a machine that does not say.
pub(crate) const USUAL_LINE_SIZE: u32 = 64;
const BEST_FIRST: [MemorySource; 4] =
    [MemorySource::Spe, MemorySource::Pebs, MemorySource::Ibs, MemorySource::Timer];
/// Loads and stores that retired, and took longer than a hit in the first cache. Physical addresses
/// and the physical counter are left out, because they need privileges.
const SPE_TERMS: &str =
    "ts_enable=1,jitter=1,load_filter=1,store_filter=1,event_filter=2,min_latency=10,period=16384";
/// Loads that take fewer cycles cannot have come from another core.
const PEBS_LATENCY: u32 = 30;

/// A source that opens on this machine, with its events.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Choice {
    /// The source.
    pub(crate) source: MemorySource,
    pub(crate) groups: Vec<Group>,
}

impl Choice {
    /// The best source that opens, or else the one that is `wanted`.
    pub(crate) fn new(host: &Host, wanted: Option<MemorySource>) -> Result<Self, MeasureError> {
        let (support, catalog) = (Support::probe(host)?, Catalog::new(host));
        let attempt = |source: MemorySource| {
            let refuse = |cause: String| MeasureError::MemorySource { name: source.title(), cause };
            let groups = events(host, &catalog, source, support.capabilities.kernel).map_err(refuse)?;
            let sampling = Sampling { frequency: 1, stack_bytes: DEFAULT_STACK_BYTES, memory: true };
            for (group, cpus) in groups
                .iter()
                .flat_map(|group| support.places_of(&group[0]).into_iter().map(move |cpus| (group, cpus)))
            {
                let opened = match source {
                    MemorySource::Spe => support.capabilities.can_trace(&group[0], cpus[0]),
                    _ => support.capabilities.can_sample(group, sampling, cpus[0]),
                };
                opened.map_err(|error| refuse(support.explain(&error)))?;
            }
            Ok(Self { source, groups })
        };
        match wanted {
            Some(source) => attempt(source),
            None => BEST_FIRST
                .into_iter()
                .find_map(|source| attempt(source).ok())
                .map_or_else(|| attempt(MemorySource::Timer), Ok),
        }
    }

    /// What to try, if so few `samples` came in `duration` that idle states may have swallowed the rest.
    pub(crate) fn too_few_samples(
        &self,
        host: &Host,
        samples: u64,
        duration: Duration,
    ) -> Option<&'static str> {
        const MIN_IN_A_SECOND: f64 = 500.0;
        let is_scarce =
            self.source == MemorySource::Spe && (samples as f64) < MIN_IN_A_SECOND * duration.as_secs_f64();
        (is_scarce && host.has_deep_idle_states()).then_some(
"SPE gave little data, and deep idle states are enabled, in which a core can lose it. Turn them off while you record with `sudo cpupower idle-set -D 1`, and on again with `sudo cpupower idle-set -E`.")
    }
}

fn events(
    host: &Host,
    catalog: &Catalog,
    source: MemorySource,
    may_sample_kernel: bool,
) -> Result<Vec<Group>, String> {
    let names: Vec<String> = match source {
        MemorySource::Spe => host
            .pmus()
            .iter()
            .filter(|pmu| pmu.name.starts_with("arm_spe"))
            .map(|pmu| format!("{}/{SPE_TERMS}/u", pmu.name))
            .collect(),
        MemorySource::Pebs => catalog
            .cores()
            .iter()
            .filter_map(|core| {
                let (pmu, name) = (catalog.pmu(&core.name)?, &core.name);
                pmu.alias("mem-loads").and(pmu.alias("mem-stores"))?;
                // From Sapphire Rapids on, a load has its source only behind this other event.
                let leader =
                    pmu.alias("mem-loads-aux").map(|_| format!("{name}/mem-loads-aux/,")).unwrap_or_default();
                Some(format!("{{{leader}{name}/mem-loads,ldlat={PEBS_LATENCY}/}}:upp,{name}/mem-stores/upp"))
            })
            .collect(),
        // IBS cannot leave the kernel out by itself. From Linux 6.14 the driver does, if it is asked.
        MemorySource::Ibs => catalog
            .pmu("ibs_op")
            .map(|pmu| match pmu.format("swfilt") {
                Some(_) if !may_sample_kernel => "ibs_op/swfilt=1/u".to_owned(),
                _ => "ibs_op//".to_owned(),
            })
            .into_iter()
            .collect(),
        MemorySource::Timer if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) => {
            vec!["cpu-clock:u".to_owned()]
        }
        MemorySource::Timer | MemorySource::Other => Vec::new(),
    };
    if names.is_empty() {
        return Err("this machine does not have it".to_owned());
    }
    let groups = catalog.parse(&names.join(",")).map_err(|error| error.to_string())?;
    if source != MemorySource::Spe {
        return Ok(groups);
    }
    // Each kind of core has a PMU of its own.
    let encodings = groups.iter().flatten().flat_map(|event| event.encodings.clone()).collect();
    Ok(vec![vec![Event { encodings, ..groups.concat().remove(0) }]])
}

#[cfg(test)]
mod tests {
    use stallscope_perf::Rate;

    use super::*;

    /// The `type`, `config` to `config2`, and precision of each event, on a machine with these sysfs files.
    fn encodings(
        source: MemorySource,
        is_root: bool,
        files: &[(&str, &str)],
    ) -> Vec<Vec<(u32, [u64; 3], u8)>> {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files.iter().chain(&[("../../../devices/system/cpu/online", "0-1")]) {
            let path = root.path().join("sys/bus/event_source/devices").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let host = Host::at(root.path());
        let groups = events(&host, &Catalog::new(&host), source, is_root).unwrap();
        assert!(
            source != MemorySource::Spe || matches!(groups[0][0].rate, Some(Rate::Period(_))),
            "the driver refuses a frequency"
        );
        let describe = |event: &Event| {
            (
                event.encodings[0].kind,
                *event.encodings[0].config.first_chunk().unwrap(),
                event.modifiers.precision,
            )
        };
        groups.iter().map(|group| group.iter().map(describe).collect()).collect()
    }

    #[test]
    fn spe_asks_for_nothing_that_needs_privileges() {
        let files = [
            ("arm_spe_0/type", "9"),
            ("arm_spe_0/cpumask", "0-1"),
            ("arm_spe_0/format/ts_enable", "config:0"),
            ("arm_spe_0/format/pa_enable", "config:1"),
            ("arm_spe_0/format/jitter", "config:16"),
            ("arm_spe_0/format/load_filter", "config:33"),
            ("arm_spe_0/format/store_filter", "config:34"),
            ("arm_spe_0/format/event_filter", "config1:0-63"),
            ("arm_spe_0/format/min_latency", "config2:0-11"),
        ];
        assert_eq!(encodings(MemorySource::Spe, false, &files), [[(9, [0x6_0001_0001, 2, 10], 0)]]);
    }

    #[test]
    fn pebs_loads_follow_their_helper_where_there_is_one() {
        let mut files = vec![
            ("cpu/type", "4"),
            ("cpu/format/event", "config:0-7"),
            ("cpu/format/umask", "config:8-15"),
            ("cpu/format/ldlat", "config1:0-15"),
            ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("cpu/events/mem-stores", "event=0xd0,umask=0x82"),
        ];
        let loads = (4, [0x01cd, 30, 0], 2);
        assert_eq!(encodings(MemorySource::Pebs, true, &files), [[loads], [(4, [0x82d0, 0, 0], 2)]]);
        files.extend([
            ("cpu/events/mem-loads-aux", "event=0x03,umask=0x82"),
            ("cpu/events/mem-stores", "event=0xcd,umask=0x2"),
        ]);
        assert_eq!(
            encodings(MemorySource::Pebs, true, &files),
            [vec![(4, [0x8203, 0, 0], 2), loads], vec![(4, [0x02cd, 0, 0], 2)]]
        );
    }

    #[test]
    fn scarce_spe_data_is_blamed_on_idle_states_only_if_one_is_enabled() {
        let root = tempfile::tempdir().unwrap();
        let state = root.path().join("sys/devices/system/cpu/cpu0/cpuidle/state1");
        std::fs::create_dir_all(&state).unwrap();
        let advises = |disabled: &str, samples| {
            std::fs::write(state.join("disable"), disabled).unwrap();
            Choice { source: MemorySource::Spe, groups: Vec::new() }
                .too_few_samples(&Host::at(root.path()), samples, Duration::from_secs(2))
                .is_some()
        };
        assert_eq!([advises("0", 10), advises("0", 100_000), advises("1", 10)], [true, false, false]);
    }

    #[test]
    fn ibs_is_filtered_in_software_for_a_user_without_root() {
        let files = [("ibs_op/type", "11"), ("ibs_op/format/swfilt", "config2:0")];
        assert_eq!(encodings(MemorySource::Ibs, true, &files), [[(11, [0, 0, 0], 0)]]);
        assert_eq!(encodings(MemorySource::Ibs, false, &files), [[(11, [0, 0, 1], 0)]]);
    }
}
