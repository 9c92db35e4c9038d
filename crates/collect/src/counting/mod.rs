//! Counting events for a whole target, without sampling.

mod set_id;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_perf::event::{Catalog, Event, Group};
use stallscope_perf::live::{Counters, Reading, Scope};
use stallscope_recording::{Count, CountedEvent, Counts, CpuTime, Place, Unit};
use stallscope_session::Target;
use stallscope_types::Pid;

use crate::attach::{self, attach_processes};
use crate::error::MeasureError;
use crate::events::Support;
use crate::target_set::unavailable;
use crate::usage::FamilyUsage;
use crate::worker::Worker;

const SMALLEST_GAP_SHARE: f64 = 0.05;
const DEFAULT_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults,\
                              cycles,instructions,branches,branch-misses,cache-references,cache-misses";

/// Counters that are open on a target.
pub struct Counting {
    /// The processes that were asked for by number.
    pub roots: Vec<Pid>,
    places: Arc<Mutex<Places>>,
    _set_id: Option<Worker<()>>,
    /// The events, without any place.
    empty: Counts,
    /// For each opened event, its place among those of `empty`.
    columns: Vec<usize>,
    started: Instant,
    usage: FamilyUsage,
}

/// Where is counted. Each place has the counters of its unit.
struct Places {
    counters: Counters,
    list: Vec<Place>,
}

fn lock(places: &Mutex<Places>) -> MutexGuard<'_, Places> {
    places.lock().unwrap_or_else(PoisonError::into_inner)
}

/// CPU time of the target during which its counters were gone.
pub struct Uncounted {
    /// How much.
    pub time: Duration,
    /// Its part of all the target's CPU time, from 0 to 1.
    pub share: f64,
}

/// The counters' totals at one moment.
#[derive(Clone, Default)]
pub struct Totals {
    readings: Vec<Reading>,
    places: Vec<Place>,
    time: Duration,
}

impl Counting {
    /// Opens the events in `list`, or else the usual ones and those for top-down. With a cgroup as
    /// the target, `more_cgroups` are counted too.
    pub fn open(
        host: &Host,
        target: &Target,
        more_cgroups: &[PathBuf],
        list: Option<&str>,
    ) -> Result<Self, MeasureError> {
        let roots = target.resolve(host)?;
        let (support, catalog) = (Support::probe(host)?, Catalog::new(host));
        if target.is_system_wide() && !support.capabilities.whole_machine {
            return Err(MeasureError::WholeMachine);
        }
        let topdown = if list.is_none() { support.topdown(host, &catalog) } else { Default::default() };
        let mut empty = Counts {
            events: Vec::new(),
            places: Vec::new(),
            cores: topdown.cores,
            user_only: !support.capabilities.kernel,
            from: Duration::ZERO,
            to: Duration::ZERO,
        };
        let asked = catalog.parse(list.unwrap_or(DEFAULT_EVENTS))?.into_iter().map(|group| (group, false));
        let internal = topdown.groups.into_iter().filter(|group| group.len() > 1).map(|group| (group, true));
        let (mut groups, mut columns) = (Vec::new(), Vec::new());
        for (group, is_internal) in asked.chain(internal) {
            let (mut kept, cycles_at) = (Group::new(), is_internal.then_some(empty.events.len()));
            for event in group {
                let unavailable = support.why_uncountable(&event, target.is_system_wide());
                columns.extend(unavailable.is_none().then_some(empty.events.len()));
                empty.events.push(describe(&event, unavailable.clone(), cycles_at));
                kept.extend(unavailable.is_none().then_some(event));
            }
            if !is_internal && support.pmus.len() == 1 {
                support.check_group(&kept)?;
            }
            groups.push(kept);
        }
        let mut counters = Counters::new(support.capabilities, groups);
        let list = open_places(host, &support, &mut counters, target, &roots, more_cgroups)?;
        let places = Arc::new(Mutex::new(Places { counters, list }));
        let follows = !target.is_system_wide() && unavailable(host, &support).is_none();
        let set_id =
            follows.then(|| set_id::follow(host, (target, &roots), Arc::clone(&places)).ok()).flatten();
        // A launched program switches its counters on by itself, at exec.
        if *target != Target::Launched {
            lock(&places).counters.set_enabled(true)?;
        }
        let (started, mut usage) = (Instant::now(), FamilyUsage::default());
        usage.see_family(host, &roots, false);
        Ok(Self { roots, places, _set_id: set_id, empty, columns, started, usage })
    }

    /// What the kernel's accounts have beyond the time for which the counters were on the target's threads, if
    /// that is notable. `launched` is the command if it is the target, and must not have been collected.
    pub fn uncounted(&mut self, host: &Host, launched: Option<Pid>) -> io::Result<Option<Uncounted>> {
        self.usage.see_family(host, &[&self.roots[..], launched.as_slice()].concat(), true);
        let (used, counts) = (self.usage.total(), self.between(&Totals::default(), &self.totals()?));
        let used = Duration::from_nanos(used.user + used.kernel);
        let enabled =
            counts.places.iter().filter_map(|(_, counts)| counts.iter().map(|count| count.enabled).max());
        let counted = Duration::from_nanos(enabled.sum());
        let time = used.saturating_sub(counted);
        let is_notable =
            !counted.is_zero() && time >= CpuTime::TOLERANCE.max(used.mul_f64(SMALLEST_GAP_SHARE));
        Ok(is_notable.then(|| Uncounted { time, share: time.div_duration_f64(used) }))
    }

    /// Reads the counters.
    pub fn totals(&self) -> io::Result<Totals> {
        let places = lock(&self.places);
        Ok(Totals {
            time: self.started.elapsed(),
            readings: places.counters.read()?,
            places: places.list.clone(),
        })
    }

    /// What was counted between two readings.
    pub fn between(&self, earlier: &Totals, later: &Totals) -> Counts {
        let places =
            later.places.iter().map(|place| (place.clone(), vec![Count::default(); self.empty.events.len()]));
        let mut counts =
            Counts { from: earlier.time, to: later.time, places: places.collect(), ..self.empty.clone() };
        for (index, now) in later.readings.iter().enumerate() {
            let (value, enabled, running) = earlier
                .readings
                .get(index)
                .map_or((0, 0, 0), |then| (then.value, then.enabled, then.running));
            let count = &mut counts.places[now.unit].1[self.columns[now.event]];
            count.value += now.value.saturating_sub(value);
            count.running += now.running.saturating_sub(running);
            count.enabled = count.enabled.max(now.enabled.saturating_sub(enabled));
        }
        counts
    }
}

fn describe(event: &Event, unavailable: Option<String>, cycles_at: Option<usize>) -> CountedEvent {
    let unit = if event.is_clock() { Unit::Nanoseconds } else { Unit::Count };
    CountedEvent { name: event.name.clone(), unit, scale: event.scale.clone(), unavailable, cycles_at }
}

fn open_places(
    host: &Host,
    support: &Support,
    counters: &mut Counters,
    target: &Target,
    roots: &[Pid],
    more_cgroups: &[PathBuf],
) -> Result<Vec<Place>, MeasureError> {
    let mut places = Vec::new();
    let mut open = |scope: Scope<'_>, place: Place| {
        counters.attach(places.len(), scope, place.cpu).map(|()| places.push(place))
    };
    match target {
        Target::Launched => open(Scope::Launched, Place::default()).map_err(attach::explain)?,
        Target::Processes(_) => {
            // A second round would count twice each thread that has inherited its counters meanwhile.
            attach_processes(host, roots, 1, |pid, tid| {
                let thread = Some((tid, host.process(pid).thread_name(tid).unwrap_or_default()));
                open(Scope::Thread(tid), Place { thread, ..Place::default() })
            })?;
        }
        Target::Everything => {
            let mut each = support.cpus.iter().map(|cpu| Place { cpu: Some(*cpu), ..Place::default() });
            each.try_for_each(|place| open(Scope::Everything, place)).map_err(attach::explain)?;
        }
        Target::Cgroup(first) => {
            let paths: Vec<&PathBuf> = [first].into_iter().chain(more_cgroups).collect();
            let directories =
                paths.iter().map(|path| Ok(attach::open_directory(&host.cgroup_directory(path)?)?));
            let directories: Vec<OwnedFd> = directories.collect::<Result<_, MeasureError>>()?;
            for ((path, directory), cpu) in paths
                .iter()
                .zip(&directories)
                .flat_map(|cgroup| support.cpus.iter().map(move |cpu| (cgroup, *cpu)))
            {
                let place = Place { thread: None, cpu: Some(cpu), cgroup: Some(path.display().to_string()) };
                open(Scope::Cgroup(directory), place).map_err(attach::explain)?;
            }
        }
    }
    Ok(places)
}
