//! Totals for each cgroup that only ever grow, in bounded memory, for a server that runs for months.
//!
//! There is a limit on cgroups, and on the culprits of each. Whatever has no place of its own counts
//! under [`OTHER`], so that sums stay right.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stallscope_recording::{Sched, Waits, bucket_start};
use stallscope_types::Timestamp;

/// The label for the rest. No cgroup has it, since a path starts with a slash.
pub const OTHER: &str = "other";
/// The upper bounds of the histogram's buckets, in nanoseconds: each power of two from 8 µs to 1 s.
pub const BOUNDS: [u64; 18] = {
    let (mut bounds, mut index) = ([0; 18], 0);
    while index < bounds.len() {
        bounds[index] = 8192 << index;
        index += 1;
    }
    bounds
};
const MAX_CULPRITS: usize = 8;
/// The rate by which a culprit keeps its place decays by half in this time.
const HALF_LIFE: Duration = Duration::from_secs(60);

/// To take another's place, a culprit needs twice its rate and at least this one. Light ones would come and go for ever.
const MIN_RATE: f64 = 1e7;

/// The time behind one culprit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Behind {
    /// The nanoseconds since it got its place.
    pub total: u64,
    /// The nanoseconds in each second, lately.
    rate: f64,
}

/// One cgroup's totals. Times are in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// Its path.
    pub path: PathBuf,
    /// Its waits.
    pub count: u64,
    /// Their sum.
    pub total: u64,
    /// The part for which its quota held it back.
    pub throttled: u64,
    /// The waits that are shorter than each of [`BOUNDS`].
    pub below: [u64; BOUNDS.len()],
    /// Its culprits, by their labels.
    pub behind: BTreeMap<String, Behind>,
    /// The counts of events, by their names.
    pub events: BTreeMap<String, u64>,
    /// When its cgroup was found to be gone.
    pub gone_since: Option<Timestamp>,
    active: Timestamp,
}

/// The totals of a machine.
#[derive(Debug, Default)]
pub struct Registry {
    /// The series by their labels.
    pub series: BTreeMap<String, Series>,
    /// The events or waits that the kernel had no room for.
    pub lost: u64,
    most_cgroups: usize,
    expiry: Duration,
}

fn label(cgroup: &[u8]) -> String {
    String::from_utf8_lossy(cgroup).into_owned()
}

fn decay(interval: &Sched) -> f64 {
    0.5f64.powf(interval.to.since(interval.from).div_duration_f64(HALF_LIFE))
}

impl Registry {
    /// It keeps at most `most_cgroups`, and each for `expiry` after it has gone.
    pub fn new(most_cgroups: usize, expiry: Duration) -> Self {
        Self { most_cgroups, expiry, ..Self::default() }
    }

    /// Adds an interval. `exists` is asked about the cgroups that had no waits in it, and about new ones when there is no room.
    pub fn add(&mut self, interval: &Sched, exists: impl Fn(&Path) -> bool) {
        self.lost += interval.lost;
        let mut victims: Vec<(&[u8], &Waits)> = interval
            .parties
            .iter()
            .filter_map(|(party, waits)| Some((&party.cgroup[..], waits.as_ref()?)))
            .collect();
        victims.sort_by_key(|(_, waits)| std::cmp::Reverse(waits.total));
        for (cgroup, _) in &victims {
            self.series
                .entry(label(cgroup))
                .and_modify(|series| (series.active, series.gone_since) = (interval.to, None));
        }
        self.expire(interval, &exists);
        let mut replaceable: Vec<_> = self
            .series
            .iter()
            .filter_map(|(label, series)| Some((std::cmp::Reverse(series.gone_since?), label.clone())))
            .collect();
        replaceable.sort_unstable();
        for (cgroup, waits) in victims {
            let (label, path) = (label(cgroup), Path::new(OsStr::from_bytes(cgroup)));
            let has_place = self.series.contains_key(&label)
                || self.series.len() - usize::from(self.series.contains_key(OTHER)) < self.most_cgroups
                || (exists(path)
                    && replaceable.pop().and_then(|(_, gone)| self.series.remove(&gone)).is_some());
            let (label, path) = if has_place { (label, path) } else { (OTHER.to_owned(), Path::new("")) };
            let series = self.series.entry(label).or_insert_with(|| Series {
                path: path.to_owned(),
                active: interval.to,
                ..Series::default()
            });
            series.add(waits, interval);
        }
    }

    fn expire(&mut self, interval: &Sched, exists: impl Fn(&Path) -> bool) {
        let decay = decay(interval);
        for (label, series) in &mut self.series {
            series.behind.values_mut().for_each(|behind| behind.rate *= decay);
            if series.active < interval.to && label != OTHER {
                series.gone_since =
                    (!exists(&series.path)).then_some(series.gone_since.unwrap_or(interval.to));
            }
        }
        let is_expired =
            |series: &Series| series.gone_since.is_some_and(|since| interval.to.since(since) >= self.expiry);
        self.series.retain(|_, series| !is_expired(series));
        // A culprit goes when its own series has.
        let labels: std::collections::BTreeSet<String> = self.series.keys().cloned().collect();
        for series in self.series.values_mut() {
            series
                .behind
                .retain(|label, _| label == OTHER || labels.contains(label) || exists(Path::new(label)));
        }
    }
}

impl Series {
    fn add(&mut self, waits: &Waits, interval: &Sched) {
        (self.count, self.total, self.throttled) =
            (self.count + waits.count, self.total + waits.total, self.throttled + waits.throttled);
        for (bucket, count) in &waits.buckets {
            let start = bucket_start((*bucket).into());
            self.below
                .iter_mut()
                .zip(BOUNDS)
                .filter(|(_, bound)| start < *bound)
                .for_each(|(below, _)| *below += count);
        }
        let named: u64 = waits.behind.iter().map(|(_, time)| time).sum();
        if let rest @ 1.. = waits.total.saturating_sub(waits.throttled + waits.idle + named) {
            self.behind.entry(OTHER.to_owned()).or_default().total += rest;
        }
        let mut culprits = waits.behind.clone();
        culprits.sort_unstable_by_key(|(_, time)| std::cmp::Reverse(*time));
        for (index, time) in culprits {
            let rate = time as f64 / interval.to.since(interval.from).as_secs_f64().max(1e-3);
            let place = self.place_for(label(&interval.parties[index as usize].0.cgroup), rate);
            let behind =
                self.behind.entry(place).or_insert(Behind { total: 0, rate: rate * decay(interval) });
            (behind.total, behind.rate) = (behind.total + time, behind.rate + rate * (1.0 - decay(interval)));
        }
    }

    /// The label under which to count time behind a culprit. One that weighs more takes the weakest's place.
    fn place_for(&mut self, culprit: String, rate: f64) -> String {
        let named = || self.behind.iter().filter(|(label, _)| *label != OTHER);
        if self.behind.contains_key(&culprit) || named().count() < MAX_CULPRITS {
            return culprit;
        }
        let weakest = named()
            .min_by(|a, b| a.1.rate.total_cmp(&b.1.rate))
            .filter(|(_, weakest)| rate > MIN_RATE.max(2.0 * weakest.rate));
        weakest
            .map(|(label, _)| label.clone())
            .and_then(|weakest| self.behind.remove(&weakest))
            .map_or(OTHER.to_owned(), |_| culprit)
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::{Party, SchedSource, bucket_of};

    use super::*;

    /// An interval that ends at `second`, in which each cgroup waited for so long behind itself and the first behind all.
    fn interval(second: u64, cgroups: &[(&str, u64)]) -> Sched {
        let party = |(index, (cgroup, time)): (u32, &(&str, u64))| {
            let behind = (0..)
                .zip(cgroups)
                .filter(|(other, _)| index == 0 || *other == index)
                .map(|(other, (_, time))| (other, *time))
                .collect();
            (
                Party { cgroup: (*cgroup).into(), ..Party::default() },
                Some(Waits {
                    count: 1,
                    total: *time,
                    behind,
                    buckets: vec![(bucket_of(*time), 1)],
                    ..Waits::default()
                }),
            )
        };
        let [from, to] = [second - 1, second].map(|second| Timestamp(second * 1_000_000_000));
        Sched {
            is_one_target: false,
            source: SchedSource::Bpf,
            from,
            to,
            is_throttling_estimated: false,
            lost: 0,
            parties: (0..).zip(cgroups).map(party).collect(),
        }
    }

    fn labels<T>(map: &BTreeMap<String, T>) -> String {
        map.keys().cloned().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn cgroups_beyond_the_limit_count_together_until_one_goes() {
        let mut registry = Registry::new(2, Duration::from_secs(10));
        registry.add(&interval(1, &[("/a", 8192), ("/b", 8191), ("/c", 3), ("/d", 4)]), |_| true);
        assert_eq!((labels(&registry.series).as_str(), registry.series[OTHER].total), ("/a /b other", 7));
        assert_eq!([&registry.series["/a"].below[..2], &registry.series["/b"].below[..2]], [[0, 1], [1, 1]]);
        registry.add(&interval(2, &[("/c", 3)]), |path| path != "/b");
        assert_eq!(labels(&registry.series), "/a /c other");
    }

    #[test]
    fn a_cgroup_that_has_gone_expires_also_as_a_culprit_and_an_idle_one_stays() {
        let mut registry = Registry::new(9, Duration::from_secs(10));
        let exists = |path: &Path| path == "/a";
        registry.add(&interval(1, &[("/a", 1), ("/b", 1)]), exists);
        for (second, expected) in [(2, "/a /b"), (11, "/a /b"), (12, "/a")] {
            registry.add(&interval(second, &[]), exists);
            assert_eq!([labels(&registry.series), labels(&registry.series["/a"].behind)], [expected; 2]);
        }
    }

    #[test]
    fn a_new_heavy_culprit_takes_the_place_of_the_lightest() {
        let mut registry = Registry::new(99, Duration::MAX);
        registry.add(
            &interval(
                1,
                &[
                    ("/0", 9),
                    ("/1", 9),
                    ("/2", 9),
                    ("/3", 5),
                    ("/4", 9),
                    ("/5", 9),
                    ("/6", 9),
                    ("/7", 9),
                    ("/8", 1),
                ],
            ),
            |_| true,
        );
        registry.add(&interval(2, &[("/0", 1), ("/hog", 20_000_000), ("/light", 900)]), |_| true);
        assert_eq!(labels(&registry.series["/0"].behind), "/0 /1 /2 /4 /5 /6 /7 /hog other");
    }
}
