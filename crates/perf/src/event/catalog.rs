//! Looking names up on one machine.

use std::cell::OnceCell;

use perf_event_open_sys::bindings as sys;
use stallscope_host::{CorePmu, Host, Pmu, Tracefs};
use wildmatch::WildMatch;

use super::syntax::{number, split_list};
use super::{Encoding, Event, EventError, Group, Modifiers, syntax, terms, unknown};
use crate::generic_events;

/// Where a name comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The kernel maps it to an event of the core, if that has one.
    Hardware,
    /// Likewise, for caches.
    Cache,
    /// The kernel counts it itself.
    Software,
    /// A PMU names it in sysfs.
    Pmu,
    /// It is a static tracepoint in the kernel's code.
    Tracepoint,
}

/// The events of one machine.
pub struct Catalog {
    host: Host,
    cores: Vec<CorePmu>,
    pmus: Vec<Pmu>,
    tracefs: OnceCell<Option<Tracefs>>,
}

impl Catalog {
    /// Reads the PMUs of `host`.
    pub fn new(host: &Host) -> Self {
        Self {
            host: host.clone(),
            cores: host.core_pmus().unwrap_or_default(),
            pmus: host.pmus(),
            tracefs: OnceCell::new(),
        }
    }

    /// The PMUs of the cores.
    pub fn cores(&self) -> &[CorePmu] {
        &self.cores
    }

    /// The PMU called `name`.
    pub fn pmu(&self, name: &str) -> Option<&Pmu> {
        self.pmus.iter().find(|pmu| pmu.name == name)
    }

    fn tracefs(&self) -> Option<&Tracefs> {
        self.tracefs.get_or_init(|| self.host.tracefs()).as_ref()
    }

    /// Every name that it knows. Whether the hardware has a generic event shows only on opening it.
    pub fn names(&self) -> Vec<(String, Kind)> {
        let generic = generic_events::all().map(|(spellings, kind, _)| {
            let kind = match kind {
                sys::PERF_TYPE_HARDWARE => Kind::Hardware,
                sys::PERF_TYPE_SOFTWARE => Kind::Software,
                _ => Kind::Cache,
            };
            (spellings.split('|').next().unwrap_or_default().to_owned(), kind)
        });
        let named = self.pmus.iter().flat_map(|pmu| {
            pmu.aliases().into_iter().map(|alias| (format!("{}/{alias}/", pmu.name), Kind::Pmu))
        });
        let tracepoints =
            self.tracefs().into_iter().flat_map(Tracefs::names).map(|name| (name, Kind::Tracepoint));
        generic.chain(named).chain(tracepoints).collect()
    }

    /// Reads a list such as `cycles:u,{cpu-clock,page-faults}:S`.
    pub fn parse(&self, list: &str) -> Result<Vec<Group>, EventError> {
        let group = |text: &str| match text.strip_prefix('{').and_then(|rest| rest.rsplit_once('}')) {
            Some((members, letters)) => {
                let modifiers = modifiers(Modifiers::default(), letters)?;
                split_list(members)?.into_iter().map(|member| self.event(member, modifiers)).collect()
            }
            None => Ok(vec![self.event(text, Modifiers::default())?]),
        };
        split_list(list)?.into_iter().flat_map(|text| self.expand(text)).map(|text| group(&text)).collect()
    }

    /// The tracepoints that a pattern such as `sched:*` stands for. Any other text stands for itself.
    fn expand(&self, text: &str) -> Vec<String> {
        let names =
            text.contains('*').then(|| self.tracefs()).flatten().map(Tracefs::names).unwrap_or_default();
        let pattern = WildMatch::new(text);
        let matching: Vec<String> = names.into_iter().filter(|name| pattern.matches(name)).collect();
        if matching.is_empty() { vec![text.to_owned()] } else { matching }
    }

    /// A generic hardware event or a raw one, on one kind of core.
    pub fn on_core(&self, core: &CorePmu, kind: u32, config: u64) -> Encoding {
        let is_hybrid = self.cores.len() > 1;
        let (kind, config) = match kind {
            sys::PERF_TYPE_RAW => (core.type_id, config),
            _ if is_hybrid => (kind, u64::from(core.type_id) << 32 | config),
            _ => (kind, config),
        };
        Encoding { kind, config: [config, 0, 0, 0], access: 0, cpus: is_hybrid.then(|| core.cpus.clone()) }
    }

    fn on_every_core(&self, kind: u32, config: u64) -> Vec<Encoding> {
        if self.cores.is_empty() || kind == sys::PERF_TYPE_SOFTWARE {
            return vec![Encoding { kind, config: [config, 0, 0, 0], ..Encoding::default() }];
        }
        self.cores.iter().map(|core| self.on_core(core, kind, config)).collect()
    }

    fn event(&self, text: &str, of_group: Modifiers) -> Result<Event, EventError> {
        let mut event = Event { name: text.to_owned(), modifiers: of_group, ..Event::default() };
        if let Some(breakpoint) = text.strip_prefix("mem:") {
            return breakpoint_event(event, breakpoint);
        }
        if let Some(((source, terms), letters)) =
            text.rsplit_once('/').and_then(|(body, letters)| Some((body.split_once('/')?, letters)))
        {
            event.modifiers = modifiers(of_group, letters)?;
            return self.with_terms(event, source, terms);
        }
        let split = text.rsplit_once(':').and_then(|(name, letters)| Some((name, of_group.with(letters)?)));
        let (name, modifiers) = split.unwrap_or((text, of_group));
        self.named(Event { modifiers, ..event }, name)
    }

    fn with_terms(&self, mut event: Event, source: &str, terms: &str) -> Result<Event, EventError> {
        let Some(pmu) = self.pmu(source) else {
            let mut event = self.named(event, source).map_err(|error| match error {
                EventError::Unknown { similar: None, .. } => {
                    unknown("PMU", source, self.pmus.iter().map(|pmu| pmu.name.clone()))
                }
                error => error,
            })?;
            return terms::apply(&mut event, None, terms).map(|()| event);
        };
        let (first, rest) = terms.split_once(',').unwrap_or((terms, ""));
        let core = self.cores.iter().find(|core| core.name == source).filter(|_| pmu.alias(first).is_none());
        let (encoding, terms) = match core.zip(plain_code(first)) {
            Some((core, (kind, config))) => (self.on_core(core, kind, config), rest),
            None => (Encoding { kind: pmu.type_id, cpus: pmu.cpus.clone(), ..Encoding::default() }, terms),
        };
        event.encodings = vec![encoding];
        terms::apply(&mut event, Some(pmu), terms).map(|()| event)
    }

    fn named(&self, event: Event, name: &str) -> Result<Event, EventError> {
        if let Some((kind, config)) = plain_code(name) {
            return Ok(Event { encodings: self.on_every_core(kind, config), ..event });
        }
        if let Some((system, point)) = name.split_once(':') {
            if plain_code(system).is_some() {
                return Err(syntax(point, "the modifiers are u, k, h, H, G, I, p, P, D and S"));
            }
            let tracefs = self.tracefs().ok_or_else(|| EventError::NoTracefs(name.to_owned()))?;
            let id = tracefs.id(system, point).ok_or_else(|| unknown("tracepoint", name, tracefs.names()))?;
            let encoding =
                Encoding { kind: sys::PERF_TYPE_TRACEPOINT, config: [id, 0, 0, 0], ..Encoding::default() };
            return Ok(Event { encodings: vec![encoding], ..event });
        }
        // A PMU's own name needs no prefix. On a hybrid machine each kind of core may have it.
        let owners = self.pmus.iter().filter(|pmu| pmu.alias(name).is_some());
        let each: Vec<Event> =
            owners.map(|pmu| self.with_terms(event.clone(), &pmu.name, name)).collect::<Result<_, _>>()?;
        let encodings = each.iter().flat_map(|event| event.encodings.clone()).collect();
        each.into_iter().next().map(|first| Event { encodings, ..first }).ok_or_else(|| {
            let aliases = self.pmus.iter().flat_map(Pmu::aliases);
            unknown("event", name, self.names().into_iter().map(|(name, _)| name).chain(aliases))
        })
    }
}

/// The type and number of a generic event, or of a raw one such as `r01c2`.
fn plain_code(name: &str) -> Option<(u32, u64)> {
    let generic = generic_events::all()
        .find(|(spellings, ..)| spellings.split('|').any(|spelling| spelling.eq_ignore_ascii_case(name)));
    let raw = || u64::from_str_radix(name.strip_prefix('r')?.trim_start_matches("0x"), 16).ok();
    generic.map(|(_, kind, config)| (kind, config)).or_else(|| Some((sys::PERF_TYPE_RAW, raw()?)))
}

fn modifiers(base: Modifiers, letters: &str) -> Result<Modifiers, EventError> {
    base.with(letters.trim_start_matches(':'))
        .ok_or_else(|| syntax(letters, "the modifiers are u, k, h, H, G, I, p, P, D and S"))
}

/// `ADDRESS[/LENGTH][:ACCESS][:MODIFIERS]`
fn breakpoint_event(mut event: Event, text: &str) -> Result<Event, EventError> {
    let mut parts = text.split(':');
    let place = parts.next().unwrap_or_default();
    let mut access = 0;
    for part in parts {
        match part {
            "r" => access = sys::HW_BREAKPOINT_R,
            "w" => access = sys::HW_BREAKPOINT_W,
            "rw" | "wr" => access = sys::HW_BREAKPOINT_RW,
            "x" => access = sys::HW_BREAKPOINT_X,
            letters => event.modifiers = modifiers(event.modifiers, letters)?,
        }
    }
    let usual_length = if access == sys::HW_BREAKPOINT_X && cfg!(target_arch = "x86_64") { "8" } else { "4" };
    let (address, length) = place.split_once('/').unwrap_or((place, usual_length));
    let (address, length) = number(address)
        .zip(number(length))
        .ok_or_else(|| syntax(&event.name, "a breakpoint looks like mem:0x1000/8:w"))?;
    let access = if access == 0 { sys::HW_BREAKPOINT_RW } else { access };
    event.encodings = vec![Encoding {
        kind: sys::PERF_TYPE_BREAKPOINT,
        config: [0, address, length, 0],
        access,
        cpus: None,
    }];
    Ok(event)
}

#[cfg(test)]
mod tests {
    use stallscope_types::Cpu;

    use super::*;
    use crate::Rate;

    fn parse(list: &str) -> Result<Vec<Group>, EventError> {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in [
            ("devices/system/cpu/online", "0,2-3"),
            ("bus/event_source/devices/cpu_core/type", "4"),
            ("bus/event_source/devices/cpu_core/cpus", "0-1"),
            ("bus/event_source/devices/cpu_core/format/event", "config:0-7,32-35"),
            ("bus/event_source/devices/cpu_core/format/umask", "config:8-15"),
            ("bus/event_source/devices/cpu_core/format/edge", "config:18"),
            ("bus/event_source/devices/cpu_core/format/ldlat", "config1:0-15"),
            ("bus/event_source/devices/cpu_core/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("bus/event_source/devices/cpu_atom/type", "10"),
            ("bus/event_source/devices/cpu_atom/cpus", "2-3"),
            ("kernel/tracing/events/sched/sched_switch/id", "372"),
        ] {
            let path = root.path().join("sys").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        Catalog::new(&Host::at(root.path())).parse(list)
    }

    #[test]
    fn each_form_gives_the_kernels_encoding() {
        for (text, cpu, kind, config) in [
            ("cycles:u", 0, 0, [4 << 32, 0, 0]),
            ("instructions", 3, 0, [10 << 32 | 1, 0, 0]),
            ("cpu_atom/branch-misses/", 2, 0, [10 << 32 | 5, 0, 0]),
            ("LLC-store-misses", 0, 3, [4 << 32 | 0x1_0102, 0, 0]),
            ("cs", 2, 1, [3, 0, 0]),
            ("r01c2:k", 2, 10, [0x01c2, 0, 0]),
            ("cpu_core/event=0x1a0,umask=30,edge/pp", 0, 4, [0x1_0004_1ea0, 0, 0]),
            ("cpu_core/mem-loads,ldlat=30/", 0, 4, [0x01cd, 30, 0]),
            ("mem-loads", 0, 4, [0x01cd, 3, 0]),
            ("sched:sched_switch:k", 0, 2, [372, 0, 0]),
            ("mem:0x1000/8:w:u", 0, 5, [0, 0x1000, 8]),
        ] {
            let encoding = parse(text).unwrap()[0][0].on(Cpu(cpu)).unwrap().clone();
            assert_eq!((encoding.kind, &encoding.config[..3]), (kind, &config[..]), "{text}");
        }
        assert_eq!(parse("cpu_atom/cycles/").unwrap()[0][0].on(Cpu(0)), None);
    }

    #[test]
    fn groups_pass_their_modifiers_on() {
        let groups =
            parse("mem:0x8/4,{cpu-clock/period=9,name=tick/,cpu_core/event=1,edge/k}:Su, faults").unwrap();
        assert_eq!(groups.iter().map(Vec::len).collect::<Vec<_>>(), [1, 2, 1]);
        assert_eq!((groups[1][0].name.as_str(), groups[1][0].rate), ("tick", Some(Rate::Period(9))));
        assert_eq!(
            groups[1][1].modifiers,
            Modifiers { modes: [true, true, false], read: true, ..Modifiers::default() }
        );
    }

    #[test]
    fn mistakes_are_named_and_get_a_suggestion() {
        for (text, wanted) in [
            ("cylces", "did you mean `cycles`?"),
            ("sched:sched_swich", "did you mean `sched:sched_switch`?"),
            ("cpu_cor/event=1/", "did you mean `cpu_core`?"),
            ("cpu_core/umsk=1/", "did you mean `umask`?"),
            ("cpu_core/umask=256/", "the most that fits is 0xff"),
            ("cycles:z", "the modifiers are"),
            ("{cycles,faults", "closing brace"),
            ("cycles,,faults", "missing"),
            ("zzzzzzzzzzzz", "stallscope list"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(wanted), "{text}: {message}");
        }
    }
}
