//! Dividing a machine's samples among its services, of which a back end keeps only so many series.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_recording::{StackId, Thread};
use stallscope_types::{CgroupPath, KubernetesNames, Timestamp};

use crate::{Amount, Profile};

/// Pyroscope counts a series as active for so long after its last profile.
const ACTIVE: Duration = Duration::from_secs(10 * 60);
/// Pyroscope allows a tenant 5,000 series, and makes one for each of a profile's two values.
const MAX_ACTIVE: usize = 200;

/// The sets of labels that have been sent lately. Each is a series, so a host may have only a few, however many come and go.
#[derive(Debug)]
pub struct ActiveSeries<Labels>(FxHashMap<Labels, Timestamp>);

impl<Labels> Default for ActiveSeries<Labels> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Labels: Clone + Eq + Hash> ActiveSeries<Labels> {
    /// Whether these `labels` may be sent `now`. Ask for the heaviest first.
    pub fn admit(&mut self, labels: &Labels, now: Timestamp) -> bool {
        if self.0.len() >= MAX_ACTIVE {
            self.0.retain(|_, last| now.since(*last) < ACTIVE);
        }
        let has_room = self.0.len() < MAX_ACTIVE || self.0.contains_key(labels);
        self.0.extend(has_room.then(|| (labels.clone(), now)));
        has_room
    }
}

/// The threads whose samples make one profile.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service {
    /// Its namespace and container in Kubernetes, or else its systemd service, or else the name of its process.
    pub name: String,
    /// Its systemd service.
    pub unit: Option<String>,
    /// The id of its container.
    pub container_id: Option<String>,
    /// The uid of its pod.
    pub pod_uid: Option<String>,
    /// The names for those two.
    pub kubernetes: Option<KubernetesNames>,
}

impl Service {
    fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn of(thread: &Thread, names: &mut impl FnMut(&str) -> Option<KubernetesNames>) -> Self {
        let place = CgroupPath::new(&thread.cgroup);
        // A scope is a login or a single command, and has a new name each time.
        let unit = place.unit().filter(|unit| unit.ends_with(".service"));
        let kubernetes = place.container().and_then(names);
        let name = match (&kubernetes, unit) {
            (Some(names), _) => format!("{}/{}", names.namespace, names.container),
            (None, Some(unit)) => {
                unit.trim_end_matches(".service").split('@').next().unwrap_or(unit).to_owned()
            }
            (None, None) => thread.process_name.clone(),
        };
        let name = if name.is_empty() { "unknown".to_owned() } else { name };
        let (unit, container_id) = (unit.map(str::to_owned), place.container().map(str::to_owned));
        Self { name, unit, container_id, pod_uid: place.pod(), kubernetes }
    }
}

/// Each service with its stacks. Those that `active` has no room for are merged into one named `other`.
/// `names` gives those of a container by its id.
pub fn services(
    profile: &Profile<'_>,
    active: &mut ActiveSeries<Service>,
    now: Timestamp,
    mut names: impl FnMut(&str) -> Option<KubernetesNames>,
) -> Vec<(Service, Vec<(StackId, Amount)>)> {
    let recording = profile.recording;
    let (mut of_threads, kernel) = (FxHashMap::default(), Service::named("kernel"));
    let mut all: FxHashMap<Service, Vec<(StackId, Amount)>> = FxHashMap::default();
    for (id, stack, amount) in profile.by_thread_without_weights() {
        let thread = &recording.threads[id];
        let is_kernel = |frame| recording.modules[recording.frames[frame].module].is_kernel();
        let service = match thread.cgroup.len() <= 1 && recording.frames_of(stack).all(is_kernel) {
            true => &kernel,
            false => of_threads.entry(id).or_insert_with(|| Service::of(thread, &mut names)),
        };
        all.entry(service.clone()).or_default().push((stack, amount));
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_cached_key(|(service, stacks)| {
        (stacks.iter().map(|it| it.1).sum::<Amount>().descending(), service.clone())
    });
    let mut kept: BTreeMap<Service, BTreeMap<StackId, Amount>> = BTreeMap::new();
    for (service, stacks) in all {
        let sums = kept
            .entry(if active.admit(&service, now) { service } else { Service::named(OTHER) })
            .or_default();
        stacks.into_iter().for_each(|(stack, amount)| *sums.entry(stack).or_default() += amount);
    }
    kept.into_iter().map(|(service, stacks)| (service, Vec::from_iter(stacks))).collect()
}

/// The name of the service that stands for all those beyond the limit.
pub const OTHER: &str = "other";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_keeps_its_place_while_it_is_sent_and_loses_it_when_it_is_not() {
        let (mut active, at) = (ActiveSeries::default(), |minutes: u64| Timestamp(minutes * 60_000_000_000));
        assert_eq!((0..1000).filter(|labels| active.admit(labels, at(0))).count(), MAX_ACTIVE);
        assert_eq!([7, 999].map(|labels| active.admit(&labels, at(9))), [true, false]);
        assert_eq!((1000..2000).filter(|labels| active.admit(labels, at(11))).count(), MAX_ACTIVE - 1);
    }

    #[test]
    fn a_service_is_named_by_kubernetes_or_its_unit_or_its_process() {
        let names =
            KubernetesNames { namespace: "shop".into(), pod: "cart-7".into(), container: "cart".into() };
        let name = |cgroup: &str| {
            let thread = Thread { process_name: "java".into(), cgroup: cgroup.into(), ..Thread::default() };
            Service::of(&thread, &mut |id| id.starts_with('a').then(|| names.clone())).name
        };
        let [known, unknown] = ["a", "b"].map(|digit| format!("/kubepods/{}", digit.repeat(64)));
        let paths = [
            &known,
            &unknown,
            "/system.slice/postgresql@15-main.service",
            "/user.slice/session-4.scope",
            "/",
        ];
        assert_eq!(paths.map(name), ["shop/cart", "java", "postgresql", "java", "java"]);
    }
}
