//! The groups that count a core's top-down events, and finding such groups in perf.data.

use stallscope_host::{CorePmu, Host};
use stallscope_models::{self as models, CYCLES, Core, Counter, Encoding, INSTRUCTIONS};
use stallscope_perf::EventFormat;
use stallscope_perf::event::{Catalog, Event, Group, Modifiers};
use stallscope_recording::CoreCounters;
use stallscope_types::Cpu;

const TYPE_HARDWARE: u32 = 0;
const TYPE_RAW: u32 = 4;
/// Types from here on belong to PMUs that register themselves, as the cores of Arm and of hybrids do.
const FIRST_DYNAMIC_TYPE: u32 = 6;

/// What to open for top-down analysis.
#[derive(Clone, Debug, Default)]
pub(crate) struct Topdown {
    /// Each starts with cycles. A kind of core on which nothing else runs has cycles alone.
    pub(crate) groups: Vec<Group>,
    pub(crate) cores: Vec<CoreCounters>,
}

impl Topdown {
    /// `runs` tries a group on some CPUs. A group that does not run is split until its parts do.
    pub(crate) fn plan(
        host: &Host,
        catalog: &Catalog,
        pmus: &[CorePmu],
        mut runs: impl FnMut(&[Event], &[Cpu]) -> bool,
    ) -> Self {
        let mut plan = Self::default();
        for pmu in pmus {
            let cpu_id = pmu.cpus.first().and_then(|cpu| host.cpu_id(*cpu)).unwrap_or_default();
            let core = models::select(
                &cpu_id,
                &pmu.name,
                catalog.pmu(&pmu.name).and_then(|pmu| pmu.slots()),
                host.has_smt(),
            );
            let event = |counter: &Counter| {
                let (kind, config, name) = match counter.encoding {
                    Encoding::Raw(config) if pmus.len() > 1 => {
                        (TYPE_RAW, config, format!("{}/{}/", pmu.name, counter.name))
                    }
                    Encoding::Raw(config) => (TYPE_RAW, config, counter.name.to_owned()),
                    Encoding::Generic(number) => (TYPE_HARDWARE, number, counter.name.to_owned()),
                };
                let modifiers = Modifiers { read: *counter != CYCLES, ..Modifiers::default() };
                Event {
                    name,
                    encodings: vec![catalog.on_core(pmu, kind, config)],
                    modifiers,
                    ..Event::default()
                }
            };
            let mut runs =
                |counters: &[Counter]| runs(&counters.iter().map(event).collect::<Group>(), &pmu.cpus);
            let counters: Vec<Counter> =
                core.counters().into_iter().filter(|counter| runs(&[CYCLES, *counter])).collect();
            let mut splits = (1..=core.model.room).rev().map(|room| core.groups(&counters, room));
            let groups =
                splits.find(|groups| groups.iter().all(|group| runs(group))).filter(|_| !counters.is_empty());
            if groups.is_some() {
                let events = [CYCLES]
                    .iter()
                    .chain(&counters)
                    .map(|counter| (counter.name.to_owned(), event(counter).name));
                plan.cores.push(CoreCounters {
                    model: core.model.id.to_owned(),
                    width: core.width,
                    events: events.collect(),
                });
            }
            plan.groups.extend(
                groups.unwrap_or(vec![vec![CYCLES]]).iter().map(|group| group.iter().map(event).collect()),
            );
        }
        plan
    }
}

/// The top-down counters among the events of a perf.data file from the CPU `cpu_id`.
pub(crate) fn recognise(cpu_id: &str, events: &[(String, &EventFormat)]) -> Vec<CoreCounters> {
    if !events.iter().any(|(_, format)| format.reads_counters()) {
        return Vec::new();
    }
    let is_arm = cpu_id.starts_with("0x");
    let raw_cycles = if is_arm {
        0x11
    } else if cpu_id.starts_with("AuthenticAMD") {
        0x76
    } else {
        0x3c
    };
    let encoding = |format: &EventFormat| match format.code() {
        (TYPE_HARDWARE, config) => Some(Encoding::Generic(config & u64::from(u32::MAX))),
        (TYPE_RAW | FIRST_DYNAMIC_TYPE.., config) if config == raw_cycles => Some(CYCLES.encoding),
        (TYPE_RAW | FIRST_DYNAMIC_TYPE.., config) if config == if is_arm { 0x08 } else { 0xc0 } => {
            Some(INSTRUCTIONS.encoding)
        }
        (TYPE_RAW | FIRST_DYNAMIC_TYPE.., config) => Some(Encoding::Raw(config)),
        _ => None,
    };
    let on_pmu = |pmu: &str| {
        let own = events.iter().filter(|(name, _)| pmu == "cpu" || name.starts_with(&format!("{pmu}/")));
        let find = |counter: &Counter| {
            let (name, _) = own.clone().find(|(_, format)| encoding(format) == Some(counter.encoding))?;
            Some((counter.name.to_owned(), name.clone()))
        };
        let count = |core: &Core| core.model.counters.iter().filter_map(find).count();
        // Of the models that the CPU could be, the one whose counters were recorded.
        let register =
            cpu_id.starts_with("GenuineIntel").then_some(Core { model: &models::METRICS_REGISTER, width: 0 });

        let candidates = [
            register,
            Some(models::select(cpu_id, pmu, None, true)),
            Some(models::select(cpu_id, pmu, None, false)),
        ];
        let core = candidates.into_iter().flatten().max_by_key(count)?;
        let core = if count(&core) > 0 { core } else { Core { model: &models::GENERIC, width: 0 } };
        let events: Vec<_> =
            [find(&CYCLES)?].into_iter().chain(core.counters().iter().filter_map(find)).collect();
        (events.len() > 1).then(|| CoreCounters {
            model: core.model.id.to_owned(),
            width: core.width,
            events,
        })
    };
    let hybrid: Vec<CoreCounters> =
        ["cpu_core", "cpu_atom", "cpu_lowpower"].into_iter().filter_map(on_pmu).collect();
    if hybrid.is_empty() { on_pmu("cpu").into_iter().collect() } else { hybrid }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plans for a machine with one PMU of each of `pmus`, on which a group of up to `fits` runs.
    fn plan(cpu_id: &str, pmus: &[(&str, &str)], smt: bool, fits: usize) -> Topdown {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, content: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        };
        write("sys/devices/system/cpu/online", "0,2-3");
        write("sys/devices/system/cpu/smt/active", if smt { "1" } else { "0" });
        match cpu_id.split(',').collect::<Vec<_>>()[..] {
            [vendor, family, model] => {
                write(
                    "proc/cpuinfo",
                    &format!(
                        "vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: x\nstepping\t: 1\n"
                    ),
                );
            }
            _ => write("sys/devices/system/cpu/cpu0/regs/identification/midr_el1", cpu_id),
        }
        for ((name, cpus), kind) in pmus.iter().zip(["4", "10"]) {
            write(&format!("sys/bus/event_source/devices/{name}/type"), kind);
            write(&format!("sys/bus/event_source/devices/{name}/cpus"), cpus);
            write(&format!("sys/bus/event_source/devices/{name}/caps/slots"), "0x00000006");
        }
        let host = Host::at(root.path());
        Topdown::plan(&host, &Catalog::new(&host), &host.core_pmus().unwrap(), |group, _| group.len() <= fits)
    }

    /// `c` for cycles, `i` for instructions, `gN` for other generic events, and raw ones in hexadecimal.
    fn picture(plan: &Topdown) -> String {
        let member = |event: &Event| match (event.encodings[0].kind, event.encodings[0].config[0] as u32) {
            (TYPE_HARDWARE, 0) => "c".to_owned(),
            (TYPE_HARDWARE, 1) => "i".to_owned(),
            (TYPE_HARDWARE, number) => format!("g{number}"),
            _ => format!("{:x}", event.encodings[0].config[0]),
        };
        plan.groups
            .iter()
            .map(|group| group.iter().map(member).collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
            .join(" | ")
    }

    #[test]
    fn each_model_gets_its_encodings_within_its_counters() {
        const NEOVERSE: &str = "c 3e 3d 3f 3a 3b 10 | c i 3e 3d 3f 3a 3b";
        const THIRD: &str = "c 3e 3d 3f 3a 3b 8162 | c 23 8158 8160 24 8164 816a | c i 3e 3d 3f 3a 3b";
        for (cpu_id, model, width, groups) in [
            (
                "GenuineIntel,6,85",
                "skylake",
                4,
                "c i 19c 10e 2c2 10d | c i 400019c c5 10401c3 4c2 | c i 140014a3 40004a3 2a6 4a6 | c i 40a6 19c 10e 2c2",
            ),
            (
                "GenuineIntel,6,106",
                "icelake",
                5,
                "c i 1a4 19c 2c2 2a4 100d 104010d c5 10401c3 | c i 500019c 140014a3 40004a3 2a6 4a6 20040a6 10e 3079 | \
              c i 479 156 1000156 1a4 19c 2c2 2a4 100d",
            ),
            (
                "GenuineIntel,6,143",
                "goldencove",
                6,
                "c i 1a4 19c 2c2 2a4 10ad 10a4 8a4 600019c | c i 1c2 1a4 19c 2c2 2a4 10ad 10a4 8a4",
            ),
            ("GenuineIntel,19,1", "intel-architectural", 6, "c i 1a4 19c 2c2 2a4"),
            ("GenuineIntel,6,190", "gracemont", 5, "c i 71 c2 74 7271 473 174"),
            ("GenuineIntel,6,175", "crestmont", 6, "c i 71 73 72 74 7271 473 174"),
            ("GenuineIntel,6,221", "skymont", 8, "c i 19c 73 2c2 2a4 7271 473 174"),
            (
                "AuthenticAMD,25,17",
                "zen4",
                6,
                "c 1000001a0 100001ea0 c1 7aa 1060001a0 | c c3 96 a2d6 2d6 1000000c2 | c i 1000001a0 100001ea0 c1 7aa",
            ),
            (
                "AuthenticAMD,26,2",
                "zen5",
                8,
                "c 1000001a0 100001ea0 c1 7aa 1080001a0 | c c3 19f a2d6 2d6 1000000c2 | c i 1000001a0 100001ea0 c1 7aa",
            ),
            ("AuthenticAMD,25,1", "generic", 6, "c g3 g5 i"),
            ("0x00000000413fd0c1", "neoverse-n1", 6, "c 23 24 i"),
            ("0x00000000411fd401", "neoverse-v1", 8, NEOVERSE),
            ("0x00000000410fd492", "neoverse-n2-r0p2", 5, NEOVERSE),
            ("0x00000000410fd493", "neoverse-n2", 5, NEOVERSE),
            ("0x00000000410fd4f0", "neoverse-v2", 8, NEOVERSE),
            ("0x00000000410fd8e0", "neoverse-n3", 5, THIRD),
            ("0x00000000410fd841", "neoverse-v3", 10, THIRD),
            ("0x00000000480fd020", "armv8.4", 6, "c 3e 3d 3f 3a 3b i"),
            ("0x00000000481fd010", "kunpeng-920", 4, "c 2014 i 1b 201d 10 2013 7001 7004 7005"),
        ] {
            let plan = plan(cpu_id, &[("cpu", "0-3")], false, 99);
            assert_eq!(
                (plan.cores[0].model.as_str(), plan.cores[0].width, picture(&plan).as_str()),
                (model, width, groups)
            );
        }
        assert!(
            picture(&plan("GenuineIntel,6,85", &[("cpu", "0-3")], true, 99))
                .ends_with("c i 40a6 23c 13c 19c")
        );
    }

    #[test]
    fn each_kind_of_core_gets_its_own_groups_on_its_online_cpus() {
        let hybrid = [("cpu_core", "0-1"), ("cpu_atom", "2-3")];
        let lunar_lake = plan("GenuineIntel,6,189", &hybrid, false, 99);
        assert_eq!(
            picture(&lunar_lake),
            "c i 1a4 19c 2c2 2a4 10a4 8a4 49c 1c2 | c i 19c 73 2c2 2a4 7271 473 174"
        );
        let plan = plan("GenuineIntel,6,151", &hybrid, false, 99);
        assert_eq!(
            plan.cores.iter().map(|core| core.model.as_str()).collect::<Vec<_>>(),
            ["goldencove", "gracemont"]
        );
        let (large, small) = (&plan.groups[0], plan.groups.last().unwrap());
        assert_eq!(
            (large[0].on(Cpu(0)).unwrap().config[0], large[0].on(Cpu(1)), large[0].on(Cpu(2))),
            (4 << 32, None, None)
        );
        assert_eq!(
            (small[0].on(Cpu(3)).unwrap().config[0], small[2].on(Cpu(2)).unwrap().kind),
            (10 << 32, 10)
        );
        assert_eq!(
            (small[0].name.as_str(), small[2].name.as_str()),
            ("cycles", "cpu_atom/topdown_fe_bound.all/")
        );
    }

    #[test]
    fn groups_that_never_run_get_smaller_until_only_cycles_are_left() {
        let with = |fits| plan("0x00000000480fd020", &[("armv8_pmuv3", "0-3")], false, fits);
        assert_eq!(picture(&with(4)), "c 3e 3d 3f | c 3a 3b i");
        assert_eq!((picture(&with(1)).as_str(), with(1).cores.len()), ("c", 0));
    }
}
