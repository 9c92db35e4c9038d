//! What sysfs and tracefs say about the events that exist.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use stallscope_types::Cpu;

use crate::Host;
use crate::cpus::{EVENT_SOURCES, parse_list};

/// A PMU, which is any source of events in `/sys/bus/event_source`.
#[derive(Clone, Debug)]
pub struct Pmu {
    /// The kernel's name for it.
    pub name: String,
    /// The number that selects it in `perf_event_open`.
    pub type_id: u32,
    /// The CPUs on which it can be opened, unless that is all of them.
    pub cpus: Option<Vec<Cpu>>,
    directory: PathBuf,
}

/// The kernel's directory of tracepoints.
#[derive(Debug)]
pub struct Tracefs {
    events: PathBuf,
    _mount: Option<OwnedFd>,
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The content of the file `name` in `directory`. The name comes from the user, so it is not treated as a path.
fn content(directory: &Path, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(directory.join(Path::new(name).file_name()?)).ok()?;
    Some(text.trim().to_owned())
}

impl Host {
    /// Every PMU.
    pub fn pmus(&self) -> Vec<Pmu> {
        let sources = self.path(EVENT_SOURCES);
        let pmu = |name: String| {
            let directory = sources.join(&name);
            let cpus = content(&directory, "cpus").or_else(|| content(&directory, "cpumask"));
            let type_id = content(&directory, "type")?.parse().ok()?;
            Some(Pmu { name, type_id, cpus: cpus.and_then(|list| parse_list(&list)), directory })
        };
        names_in(&sources).into_iter().filter_map(pmu).collect()
    }

    /// The tracepoints, if this user may see them. Where tracefs is not mounted, root gets a
    /// private mount that is attached nowhere and goes away with the result.
    pub fn tracefs(&self) -> Option<Tracefs> {
        let mounted =
            ["sys/kernel/tracing/events", "sys/kernel/debug/tracing/events"].map(|path| self.path(path));
        if let Some(events) = mounted.into_iter().find(|events| events.read_dir().is_ok()) {
            return Some(Tracefs { events, _mount: None });
        }
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
        fsconfig_create(&context).ok()?;
        let mount =
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()?;
        Some(Tracefs {
            events: self.path(format!("proc/self/fd/{}/events", mount.as_raw_fd())),
            _mount: Some(mount),
        })
    }

    /// What kind of core `cpu` is, in perf's form: `GenuineIntel,6,85,7`, or Arm's `MIDR_EL1`.
    pub fn cpu_id(&self, cpu: Cpu) -> Option<String> {
        self.value(format!("sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1")).or_else(|| {
            let info = self.value::<String>("proc/cpuinfo")?;
            let fields = || info.lines().filter_map(|line| line.split_once(':'));
            let field =
                |key: &str| fields().find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
            let values: Option<Vec<&str>> =
                ["vendor_id", "cpu family", "model", "stepping"].into_iter().map(field).collect();
            Some(values?.join(","))
        })
    }

    /// Whether cores run more than one thread.
    pub fn has_smt(&self) -> bool {
        self.value("sys/devices/system/cpu/smt/active") == Some(1)
    }
}

impl Pmu {
    /// Where a term's bits go, as in `config:0-7,32-35`.
    pub fn format(&self, term: &str) -> Option<String> {
        content(&self.directory.join("format"), term)
    }

    /// The terms that it knows.
    pub fn terms(&self) -> Vec<String> {
        names_in(&self.directory.join("format"))
    }

    /// The terms that one of its named events stands for, as in `event=0x3c,umask=0x1`. With the
    /// suffix `.scale` or `.unit`, those properties of that event.
    pub fn alias(&self, name: &str) -> Option<String> {
        content(&self.directory.join("events"), name)
    }

    /// Its named events.
    pub fn aliases(&self) -> Vec<String> {
        let is_property = |name: &String| {
            [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|suffix| name.ends_with(suffix))
        };
        names_in(&self.directory.join("events")).into_iter().filter(|name| !is_property(name)).collect()
    }

    /// The slots in each cycle that an Arm core reports.
    pub fn slots(&self) -> Option<u32> {
        u32::from_str_radix(content(&self.directory.join("caps"), "slots")?.trim_start_matches("0x"), 16).ok()
    }
}

impl Tracefs {
    /// The number of the tracepoint `system:name`.
    pub fn id(&self, system: &str, name: &str) -> Option<u64> {
        self.file(system, name, "id")?.parse().ok()
    }

    /// The text that says where the fields of the tracepoint `system:name` lie.
    pub fn format(&self, system: &str, name: &str) -> Option<String> {
        self.file(system, name, "format")
    }

    fn file(&self, system: &str, name: &str, file: &str) -> Option<String> {
        content(&self.events.join(Path::new(system).file_name()?).join(Path::new(name).file_name()?), file)
    }

    /// Every tracepoint, as `system:name`.
    pub fn names(&self) -> Vec<String> {
        let in_system = |system: String| {
            let directory = self.events.join(&system);
            let names =
                names_in(&directory).into_iter().filter(move |name| directory.join(name).join("id").exists());
            names.map(move |name| format!("{system}:{name}"))
        };
        names_in(&self.events).into_iter().flat_map(in_system).collect()
    }
}
