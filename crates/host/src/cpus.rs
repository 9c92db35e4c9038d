//! The CPUs and their performance monitoring units.

use std::io;

use stallscope_types::Cpu;

use crate::{Host, ReadError, read};

pub(crate) const EVENT_SOURCES: &str = "sys/bus/event_source/devices";

/// The counters of one kind of core. A hybrid machine has several kinds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CorePmu {
    /// The kernel's name for it, such as `cpu`, `cpu_atom` or `armv8_pmuv3_0`.
    pub name: String,
    /// The number that selects it in `perf_event_open`.
    pub type_id: u32,
    /// The online CPUs that have it.
    pub cpus: Vec<Cpu>,
}

impl Host {
    /// The CPUs that can run code now.
    pub fn online_cpus(&self) -> Result<Vec<Cpu>, ReadError> {
        let path = self.path("sys/devices/system/cpu/online");
        parse_list(&String::from_utf8_lossy(&read(path.clone())?))
            .ok_or_else(|| ReadError { path, cause: io::Error::other("it is not a list of CPUs") })
    }

    /// The longest line of any cache, in bytes.
    pub fn cache_line_size(&self) -> Option<u32> {
        (0..)
            .map_while(|index| {
                self.value(format!("sys/devices/system/cpu/cpu0/cache/index{index}/coherency_line_size"))
            })
            .max()
    }

    /// Whether an idle CPU may enter a cpuidle state deeper than the first.
    pub fn has_deep_idle_states(&self) -> bool {
        (1..)
            .map_while(|state| {
                self.value::<u32>(format!("sys/devices/system/cpu/cpu0/cpuidle/state{state}/disable"))
            })
            .any(|disabled| disabled == 0)
    }

    /// The PMUs of the online cores; none in most virtual machines.
    pub fn core_pmus(&self) -> Result<Vec<CorePmu>, ReadError> {
        let online = self.online_cpus()?;
        let sources = std::fs::read_dir(self.path(EVENT_SOURCES)).into_iter().flatten().flatten();
        let mut pmus: Vec<CorePmu> =
            sources.filter_map(|entry| self.core_pmu(entry.file_name().to_str()?, &online)).collect();
        pmus.sort_by_key(|pmu| pmu.cpus.first().copied());
        Ok(pmus)
    }

    /// Core PMUs list their CPUs in `cpus`, except the one that covers them all. Uncore PMUs have
    /// `cpumask` in its place.
    fn core_pmu(&self, name: &str, online: &[Cpu]) -> Option<CorePmu> {
        let mut cpus = match self.value::<String>(format!("{EVENT_SOURCES}/{name}/cpus")) {
            Some(list) => parse_list(&list)?,
            None if name == "cpu" => online.to_vec(),
            None => return None,
        };
        cpus.retain(|cpu| online.contains(cpu));
        let type_id = self.value(format!("{EVENT_SOURCES}/{name}/type"))?;
        (!cpus.is_empty()).then(|| CorePmu { name: name.to_owned(), type_id, cpus })
    }
}

/// Reads the kernel's list syntax, as in `0,2-3`.
pub(crate) fn parse_list(list: &str) -> Option<Vec<Cpu>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(|cpu| Cpu(cpu.into())));
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake;

    #[test]
    fn a_hybrid_machine_with_an_offline_cpu() {
        let (_root, host) = fake(&[
            ("sys/devices/system/cpu/online", "0,2-3\n"),
            ("sys/bus/event_source/devices/cpu_core/cpus", "0-1\n"),
            ("sys/bus/event_source/devices/cpu_core/type", "4\n"),
            ("sys/bus/event_source/devices/cpu_atom/cpus", "2-3\n"),
            ("sys/bus/event_source/devices/cpu_atom/type", "10\n"),
            ("sys/bus/event_source/devices/uncore_imc/cpumask", "0\n"),
            ("sys/bus/event_source/devices/uncore_imc/type", "12\n"),
        ]);
        assert_eq!(host.online_cpus().unwrap(), [Cpu(0), Cpu(2), Cpu(3)]);
        assert_eq!(
            host.core_pmus().unwrap(),
            [
                CorePmu { name: "cpu_core".into(), type_id: 4, cpus: vec![Cpu(0)] },
                CorePmu { name: "cpu_atom".into(), type_id: 10, cpus: vec![Cpu(2), Cpu(3)] },
            ]
        );
    }

    #[test]
    fn a_virtual_machine_has_no_core_pmu() {
        let (_root, host) = fake(&[
            ("sys/devices/system/cpu/online", "0-1\n"),
            ("sys/bus/event_source/devices/software/type", "1\n"),
        ]);
        assert_eq!(host.core_pmus().unwrap(), []);
    }
}
