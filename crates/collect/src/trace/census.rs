//! Counting calls for a moment, to learn which functions the target can afford to have traced.
//!
//! Only entries are probed, and they are added one at a time. A function that is called a million
//! times a second all but stops its threads, so its probe is taken away within a millisecond or so.
//! Where removing a probe takes long, that would be too late, so the calls of one thread are counted first.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use stallscope_bpf::probe::{Prober, Probes};
use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::TracedId;
use stallscope_types::{ProbeMethod, Role, Timestamp};

use super::TOO_OFTEN;
use super::governor::{Governor, Tally, Verdict};
use super::probe_set::ProbeSet;

const TICK: Duration = Duration::from_micros(400);
const NOTABLE_REMOVAL_DELAY: Duration = Duration::from_millis(3);

struct Counted {
    id: TracedId,
    since: Timestamp,
    tally: Tally,
    probes: Vec<Probes>,
}

struct Census<'a> {
    prober: &'a mut Prober,
    probe_set: &'a mut ProbeSet,
    governor: &'a Governor,
    counted: Vec<Counted>,
    hits: u64,
}

/// Gives each function its rate, and skips those that cost too much. Returns the hits that this took.
pub(super) fn take(
    host: &Host,
    prober: &mut Prober,
    probe_set: &mut ProbeSet,
    governor: &Governor,
    is_stopped: impl Fn() -> bool,
) -> u64 {
    let mut census = Census { prober, probe_set, governor, counted: Vec::new(), hits: 0 };
    let is_over =
        |census: &Census<'_>| governor.is_census_spent(census.hits, census.prober.forks()) || is_stopped();
    if census.prober.removal_delay() > NOTABLE_REMOVAL_DELAY {
        for id in census.probe_set.active() {
            if !is_over(&census) {
                census.screen(id);
            }
        }
    }
    let wanted =
        census.probe_set.active().into_iter().map(|id| (id, census.probe_set.functions[id].callee_share));
    for id in order(&wanted.collect::<Vec<_>>()) {
        if is_over(&census) {
            census.probe_set.skip(id, "the census had to end before its turn".to_owned());
        } else if let Some(probes) =
            census.probe_set.attach_function(host, census.prober, id, |role, _| role == Role::Entry)
        {
            let tally = Tally {
                calls: 0,
                watched: Duration::ZERO,
                probes: census.probe_set.functions[id].probe_count(),
            };
            census.counted.push(Counted { id, since: now(), tally, probes });
            census.counted.sort_by_key(|counted| counted.id);
            // Setting the next probe may take long, and until then nothing could be done about this one.
            let attached = Instant::now();
            while attached.elapsed() < governor.time_to_judge() {
                census.tick();
            }
        }
    }
    let started = Instant::now();
    while started.elapsed() < governor.census_length() && !census.counted.is_empty() && !is_over(&census) {
        census.tick();
    }
    census.skip_costly(true);
    census.prober.remove(census.counted.drain(..).flat_map(|counted| counted.probes).collect());
    census.prober.await_removals();
    census.prober.read(now(), |_| census.hits += 1);
    census.hits
}

/// The order in which to count `wanted`, which come hottest first, each with its callees' share of the samples.
/// A single hot function can use up the census, so those with the most time in callees, whose calls are long and
/// cheap to count, go first and then alternate with the hottest.
fn order(wanted: &[(TracedId, f64)]) -> Vec<TracedId> {
    let (mut callers, mut seen) = (wanted.to_vec(), FxHashSet::default());
    callers.sort_by(|a, b| b.1.total_cmp(&a.1));
    let alternating = callers.iter().zip(wanted).flat_map(|(caller, hot)| [caller.0, hot.0]);
    alternating.filter(|id| seen.insert(*id)).collect()
}

impl Census<'_> {
    /// Skips a function that even one thread calls too often.
    fn screen(&mut self, id: TracedId) {
        let watched = self.governor.time_to_judge();
        let tally = Tally {
            calls: self.probe_set.count_hits(self.prober, id, watched).unwrap_or(0),
            watched,
            probes: 0,
        };
        self.hits += tally.calls;
        if self.governor.is_urgent(&tally) && self.governor.judge(&[tally]) == [Verdict::TooOften] {
            self.probe_set.functions[id].traced.rate = Some(tally.rate().round() as u64);
            self.probe_set.skip(id, TOO_OFTEN.to_owned());
        }
    }

    fn tick(&mut self) {
        std::thread::sleep(TICK);
        let time = now();
        self.prober.read(time, |hit| {
            self.hits += 1;
            let is_entered = |counted: &&mut Counted| {
                hit.time >= counted.since
                    && self.probe_set.meanings(hit.site).contains(&(Role::Entry, counted.id))
            };
            self.counted.iter_mut().filter(is_entered).for_each(|counted| counted.tally.calls += 1);
        });
        self.counted.iter_mut().for_each(|counted| counted.tally.watched = time.since(counted.since));
        self.skip_costly(false);
    }

    /// Skips the functions that do not fit: at the end all of them, and before that the costly ones.
    fn skip_costly(&mut self, is_final: bool) {
        let mut has_dropped = false;
        let tallies: Vec<Tally> = self.counted.iter().map(|counted| counted.tally).collect();
        for (counted, verdict) in
            std::mem::take(&mut self.counted).into_iter().zip(self.governor.judge(&tallies))
        {
            self.probe_set.functions[counted.id].traced.rate = Some(counted.tally.rate().round() as u64);
            let reason = match verdict {
                Verdict::Trace => None,
                Verdict::TooOften => Some(TOO_OFTEN),
                Verdict::NoTimeLeft => Some("hotter functions have taken the budget"),
                Verdict::NoProbesLeft => {
                    Some("hotter functions have taken the probes that one trace may have")
                }
            };
            let reason = reason.filter(|_| {
                is_final || (verdict == Verdict::TooOften && self.governor.is_urgent(&counted.tally))
            });
            if is_final || reason.is_some() {
                self.hits += (counted.tally.rate() * self.prober.removal_delay().as_secs_f64()) as u64;
            }
            match reason {
                Some(reason) => {
                    self.prober.remove(counted.probes);
                    has_dropped = true;
                    self.probe_set.skip(counted.id, reason.to_owned());
                }
                None => self.counted.push(counted),
            }
        }
        // Perf events are removed one at a time, so the next costly one would have to wait its turn.
        if has_dropped && self.prober.method() == ProbeMethod::Perf {
            self.prober.await_removals();
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Id;

    use super::*;

    #[test]
    fn the_outermost_caller_is_counted_before_any_leaf() {
        let wanted = Vec::from_iter((0..).map(TracedId::at).zip([0.0, 0.0, 0.6, 0.9, 0.0]));
        assert_eq!(Vec::from_iter(order(&wanted).into_iter().map(Id::index)), [3, 0, 2, 1, 4]);
    }
}
