//! How long tasks waited for a CPU, and because of whom.

mod births;
pub mod series;
mod spread;

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Grain, Party, Pass, PassKind, Sched, SchedSource, SchedTask, TaskKey, Waits};
use stallscope_types::Tid;

use crate::{Distribution, Profile};
use births::BirthOrder;
use spread::Spread;

/// A cause gets a verdict if it has taken one in this many nanoseconds of the measurement.
const NOTABLE_PART: u32 = 1000;
const NO_WAITS: &str = "The recording has no waits for a CPU. Record them with --sched; `report -t time` has each thread's total.";

/// The main cause of a victim's waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Others held the CPU.
    Neighbour,
    /// Threads of the same cgroup did, or for a process or a thread, of the same process or target.
    OwnThreads,
    /// It had used up its CPU quota.
    Quota,
}

impl Verdict {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Neighbour => "neighbour",
            Self::OwnThreads => "own-threads",
            Self::Quota => "quota",
        }
    }
}

/// A cgroup, process or thread that ran on the CPU for which a victim waited.
#[derive(Clone, Debug)]
pub struct Culprit {
    /// The cgroup, process or thread.
    pub party: Party,
    /// For how much of the victim's waits.
    pub time: Duration,
    /// Whether it is the victim's own cgroup or process, or another process of the same target.
    pub is_own: bool,
}

/// The waits of one party.
#[derive(Clone, Debug)]
pub struct Victim {
    /// The cgroup, process or thread.
    pub party: Party,
    /// The number of waits.
    pub count: u64,
    /// Their sum, of which the next four are the parts.
    pub total: Duration,
    /// The part for which its quota held it back.
    pub throttled: Duration,
    /// The part that idle CPUs took to wake.
    pub idle: Duration,
    /// Those who held the CPU, longest first.
    pub culprits: Vec<Culprit>,
    /// The part whose cause is not known.
    pub unattributed: Duration,
    /// Their spread, if single waits were seen. Percentiles are right to within a sixteenth or so.
    pub spread: Option<Distribution>,
    /// The main cause and its time, if one is known and matters.
    pub verdict: Option<(Verdict, Duration)>,
}

/// A party without its names.
type Key = (Vec<u8>, [Option<TaskKey>; 2]);

#[derive(Default)]
struct Sum {
    /// Whether it is part of a target that has several processes.
    is_in_target: bool,
    count: u64,
    total: u64,
    throttled: u64,
    idle: u64,
    spread: Spread,
    /// By the index of the party.
    behind: FxHashMap<usize, u64>,
}

/// The sums of any number of intervals, at one grain.
pub struct Account {
    /// How finely it tells tasks apart.
    pub grain: Grain,
    /// The source of the last interval.
    pub source: Option<SchedSource>,
    /// The length of all.
    pub duration: Duration,
    /// The events or waits that the kernel had no room for.
    pub lost: u64,
    /// Whether any throttled time is an estimate.
    pub is_throttling_estimated: bool,
    extrapolated: u64,
    /// Whether a filter by time has cut well into an interval.
    is_rounded: bool,
    indices: FxHashMap<Key, usize>,
    /// Each under its latest names.
    sums: Vec<(Party, Sum)>,
}

fn grow(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

impl Account {
    /// An account without waits.
    pub fn new(grain: Grain) -> Self {
        Self {
            grain,
            source: None,
            duration: Duration::ZERO,
            lost: 0,
            is_throttling_estimated: false,
            extrapolated: 0,
            is_rounded: false,
            indices: FxHashMap::default(),
            sums: Vec::new(),
        }
    }

    /// Adds an interval.
    pub fn add(&mut self, interval: &Sched) {
        self.add_some(interval, |_| true);
    }

    fn add_some(&mut self, interval: &Sched, is_wanted: impl Fn(&Party) -> bool) {
        self.source = Some(interval.source);
        self.duration = self.duration.saturating_add(interval.to.since(interval.from));
        grow(&mut self.lost, interval.lost);
        let indices: Vec<usize> = interval.parties.iter().map(|(party, _)| self.index_of(party)).collect();
        for ((party, waits), index) in interval.parties.iter().zip(&indices) {
            self.sums[*index].1.is_in_target |= interval.is_one_target && waits.is_some();
            let Some(waits) = waits.as_ref().filter(|_| is_wanted(party)) else { continue };
            let (&Waits { count, total, throttled, idle, extrapolated, .. }, sum) =
                (waits, &mut self.sums[*index].1);
            [
                (&mut sum.count, count),
                (&mut sum.total, total),
                (&mut sum.throttled, throttled),
                (&mut sum.idle, idle),
                (&mut self.extrapolated, extrapolated),
            ]
            .into_iter()
            .for_each(|(sum, more)| grow(sum, more));
            self.is_throttling_estimated |= interval.is_throttling_estimated && throttled > 0;
            sum.spread.add(waits);
            for (culprit, time) in waits
                .behind
                .iter()
                .filter_map(|(culprit, time)| Some((*indices.get(*culprit as usize)?, *time)))
            {
                grow(sum.behind.entry(culprit).or_default(), time);
            }
        }
    }

    fn index_of(&mut self, party: &Party) -> usize {
        let party = Party {
            cgroup: party.cgroup.clone(),
            process: party.process.clone().filter(|_| self.grain >= Grain::Process),
            thread: party.thread.clone().filter(|_| self.grain >= Grain::Thread),
        };
        let key = (
            party.cgroup.clone(),
            [&party.process, &party.thread].map(|task| task.as_ref().map(SchedTask::key)),
        );
        let index = *self.indices.entry(key).or_insert(self.sums.len());
        self.sums.resize_with(self.sums.len().max(index + 1), Default::default);
        self.sums[index].0 = party;
        index
    }

    /// Those who waited, longest first.
    pub fn victims(&self) -> Vec<Victim> {
        let mut victims: Vec<Victim> = self
            .sums
            .iter()
            .filter(|(_, sum)| sum.count > 0)
            .map(|(party, sum)| self.victim(party, sum))
            .collect();
        victims.sort_by(|a, b| b.total.cmp(&a.total).then_with(|| a.party.cmp(&b.party)));
        victims
    }

    fn victim(&self, party: &Party, sum: &Sum) -> Victim {
        let culprit = |(index, time): (&usize, &u64)| {
            let (culprit, Sum { is_in_target, .. }) = &self.sums[*index];
            let is_own = (*is_in_target && sum.is_in_target && self.grain > Grain::Cgroup)
                || party
                    .process
                    .as_ref()
                    .zip(culprit.process.as_ref())
                    .map_or(party.cgroup == culprit.cgroup, |(own, other)| own.key() == other.key());
            Culprit { party: culprit.clone(), time: Duration::from_nanos(*time), is_own }
        };
        let mut culprits: Vec<Culprit> = sum.behind.iter().map(culprit).collect();
        culprits.sort_by(|a, b| (Reverse(a.time), &a.party).cmp(&(Reverse(b.time), &b.party)));
        let behind = |is_own: bool| {
            culprits
                .iter()
                .filter(|culprit| culprit.is_own == is_own)
                .map(|culprit| culprit.time)
                .sum::<Duration>()
        };
        let [total, throttled, idle] = [sum.total, sum.throttled, sum.idle].map(Duration::from_nanos);
        let causes = [
            (Verdict::Neighbour, behind(false)),
            (Verdict::OwnThreads, behind(true)),
            (Verdict::Quota, throttled),
        ];
        let unattributed =
            total.saturating_sub(idle + causes.iter().map(|(_, time)| *time).sum::<Duration>());
        let main = causes.into_iter().max_by_key(|(_, time)| *time);
        let verdict =
            main.filter(|(_, time)| *time > idle.max(unattributed).max(self.duration / NOTABLE_PART));
        Victim {
            party: party.clone(),
            count: sum.count,
            total,
            throttled,
            idle,
            culprits,
            unattributed,
            spread: sum.spread.distribution(),
            verdict,
        }
    }

    /// What is missing or inexact, as sentences with their fixes.
    pub fn warnings(&self) -> Vec<String> {
        let share = self.extrapolated as f64 / self.sums.iter().map(|(_, sum)| sum.total as f64).sum::<f64>();
        let warnings = [(self.is_rounded, "Waits are summed in intervals, so the chosen time was rounded to those. They are 5 s in a history, and -I in a recording.".to_owned()),
            (self.source == Some(SchedSource::Schedstat), "These are totals from /proc, without percentiles or culprits. A thread loses its waits since the last reading when it ends, so short-lived processes are missing. The other sources have those, and need root.".to_owned()),
            (self.grain > Grain::Cgroup && !self.sums.is_empty() && self.sums.iter().all(|(party, _)| party.process.is_none()), "A history sums these waits by cgroup only. `report -t time` has each thread's wait for a CPU.".to_owned()),
            (self.lost > 0 && self.source == Some(SchedSource::Bpf), format!("The kernel's tables were full {} times, so some waits, culprits or names are missing. A shorter -I empties them more often.", self.lost)),
            (self.lost > 0 && self.source != Some(SchedSource::Bpf), format!("{} events were lost, and with them the waits that were under way, so the totals are too low.", self.lost)),
            (self.is_throttling_estimated, "Throttled time is estimated from each cgroup's total. Only the bpf source measures it for each wait, from Linux 6.6.".to_owned()),
            (share > 0.05, format!("In {:.0}% of the waiting, CPUs changed hands too often to follow. Its culprits are inferred from the end of each wait.", 100.0 * share)),
        ];
        warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }
}

/// The grains to show for `finest`. Scripts can count on cgroups.
pub fn grains(finest: Grain) -> impl Iterator<Item = Grain> {
    std::iter::once(Grain::Cgroup).chain((finest > Grain::Cgroup).then_some(finest))
}

fn passes<'a>(profile: &Profile<'a>) -> impl Iterator<Item = &'a Pass> {
    profile.recording.passes_of(PassKind::SCHED).filter(|pass| pass.has::<Sched>())
}

/// Whether the recording has waits for a CPU.
pub fn has_data(profile: &Profile<'_>) -> bool {
    passes(profile).next().is_some()
}

/// The waits that `profile` selects. A filter by time takes each interval whole or not at all.
pub fn account(profile: &Profile<'_>, grain: Grain) -> Result<Account, &'static str> {
    accounts(profile, [grain])?.pop().ok_or(NO_WAITS)
}

/// The same at each of `grains`, from one reading.
pub fn accounts(
    profile: &Profile<'_>,
    grains: impl IntoIterator<Item = Grain>,
) -> Result<Vec<Account>, &'static str> {
    let (passes, selection) = (Vec::from_iter(passes(profile)), &profile.selection);
    if passes.is_empty() {
        return Err(NO_WAITS);
    }
    let mut accounts: Vec<Account> = grains.into_iter().map(Account::new).collect();
    let mut chosen: FxHashMap<Tid, Vec<&str>> = FxHashMap::default();
    let mut cgroups = FxHashSet::default();
    for (_, thread) in profile.recording.threads.iter().filter(|(id, _)| selection.has_thread(*id)) {
        cgroups.insert(thread.cgroup.as_bytes());
        chosen.entry(thread.tid).or_default().push(&thread.name);
    }
    for pass in &passes {
        // The order of births takes a reading of its own. It is needed only to match tasks with those of another pass.
        let births =
            (passes.len() > 1 || selection.chooses_threads).then(|| BirthOrder::of(pass.stream::<Sched>()));
        let is_chosen = |task: &SchedTask| {
            let is_reused = births.as_ref().is_some_and(|births| births.is_reused(task.tid));
            chosen.get(&task.tid).is_some_and(|names| !is_reused || names.contains(&task.name.as_str()))
        };
        let is_wanted = |party: &Party| {
            !selection.chooses_threads
                || party.thread.as_ref().map_or_else(|| cgroups.contains(&party.cgroup[..]), is_chosen)
        };
        for mut interval in pass.stream::<Sched>() {
            let part = selection.part_of(pass, interval.from, interval.to);
            births.iter().for_each(|births| births.rank(&mut interval));
            for account in &mut accounts {
                account.source = Some(interval.source);
                account.is_rounded |= (0.05..0.95).contains(&part);
                // A stretch that is shorter than an interval has the one that it lies in.
                if part >= 0.5
                    || interval.to.since(interval.from).mul_f64(part) > selection.duration_in(pass) / 2
                {
                    account.add_some(&interval, is_wanted);
                }
            }
        }
    }
    Ok(accounts)
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Birth;
    use stallscope_types::Timestamp;

    use super::*;

    #[test]
    fn the_largest_known_cause_is_the_verdict_and_whose_threads_are_its_own_depends_on_the_grain() {
        let party = |cgroup: &str, pid| Party {
            cgroup: cgroup.into(),
            process: Some(SchedTask { tid: Tid(pid), name: String::new(), birth: Birth::default() }),
            thread: None,
        };
        let verdict = |grain, throttled, idle, behind: &[(u32, u64)]| {
            let waits =
                Waits { count: 1, total: 1000, throttled, idle, behind: behind.to_vec(), ..Waits::default() };
            let parties = vec![(party("/a", 1), Some(waits)), (party("/a", 2), None), (party("/b", 3), None)];
            let mut account = Account::new(grain);
            account.add(&Sched {
                is_one_target: false,
                source: SchedSource::Bpf,
                from: Timestamp(0),
                to: Timestamp(10_000),
                is_throttling_estimated: false,
                lost: 0,
                parties,
            });
            account.victims()[0].verdict.map(|(verdict, _)| verdict)
        };
        assert_eq!(verdict(Grain::Cgroup, 100, 0, &[(1, 400), (2, 500)]), Some(Verdict::Neighbour));
        assert_eq!(verdict(Grain::Cgroup, 0, 0, &[(1, 600), (2, 400)]), Some(Verdict::OwnThreads));
        assert_eq!(verdict(Grain::Process, 0, 0, &[(1, 600), (0, 400)]), Some(Verdict::Neighbour));
        assert_eq!(verdict(Grain::Cgroup, 600, 0, &[(2, 400)]), Some(Verdict::Quota));
        assert_eq!(verdict(Grain::Cgroup, 0, 900, &[(2, 100)]), None);
        assert_eq!(verdict(Grain::Cgroup, 100, 0, &[(9, 900)]), None);
    }
}
