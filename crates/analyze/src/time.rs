//! Each thread's wall time: on a CPU, waiting for one, and blocked.
//!
//! The kernel counts the first two, and blocked time is what is left. In a virtual machine that
//! remainder also holds the time that the hypervisor took while the thread was on a CPU. That is
//! counted only for the whole machine, so each thread is given a part in proportion to its time on a CPU.

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{
    BLOCKED_EVENT, PREEMPTED_EVENT, Pass, Spent, StackId, Thread, ThreadId, ThreadKey, Times, Unit,
};
use stallscope_types::CutReason;

use crate::trie::Trie;
use crate::waits::{WaitKind, waits};
use crate::{Profile, off_cpu};

const NO_ACCOUNT: &str = "The recording has no account of its threads' time. `stallscope record` keeps one wherever it can read their entries in /proc; perf.data has one if it was recorded with --switch-events.";

/// One thread's time.
#[derive(Clone, Copy, Debug)]
pub struct ThreadTime<'a> {
    /// The thread, under its last name.
    pub thread: &'a Thread,
    /// The time for which it was watched.
    pub wall: Duration,
    /// On a CPU.
    pub on_cpu: Duration,
    /// The parts of that in user and in kernel mode, unless it ran too little to tell.
    pub modes: Option<(Duration, Duration)>,
    /// Waiting for a CPU. If the kernel does not count that, it is part of `blocked`.
    pub runnable: Option<Duration>,
    /// Its estimated part of the machine's steal time.
    pub stolen: Duration,
    /// The rest.
    pub blocked: Duration,
}

/// A stack in which threads of one name were blocked.
#[derive(Clone, Debug)]
pub struct Blocking<'a> {
    /// The name of the threads.
    pub thread: &'a str,
    /// Why it stops short of its root.
    pub cut: Option<CutReason>,
    /// Whether they were waiting for work.
    pub is_idle: bool,
    /// The sum of its waits.
    pub time: Duration,
    /// One of the stacks that have the same functions. Their addresses may differ.
    pub example: StackId,
}

/// The time view.
pub struct Time<'a> {
    /// The threads, busiest first.
    pub threads: Vec<ThreadTime<'a>>,
    /// The time that the hypervisor took from all CPUs together.
    pub steal: Duration,
    /// The time in which those ran anything, the target or not.
    pub busy: Duration,
    /// The threads that were sampled, but ended before their account could be read.
    pub unaccounted: usize,
    /// Whether the chosen time begins or ends between two readings of the accounts, so that samples divide them.
    pub is_estimated: bool,
    /// Whether the recording has no accounts of threads, as in a history, so that all comes from samples.
    pub is_sampled: bool,
}

/// Whether the recording has an account of its threads' time.
pub fn has_data(profile: &Profile<'_>) -> bool {
    profile.recording.cpu_passes().any(|pass| pass.has_times())
}

/// Sums the account of the threads and the time that `profile` selects.
pub fn time<'a>(profile: &Profile<'a>) -> Result<Time<'a>, &'static str> {
    let recording = profile.recording;
    if !has_data(profile) {
        return Err(NO_ACCOUNT);
    }
    let mut sums: FxHashMap<ThreadKey, (&Thread, Spent, f64)> = FxHashMap::default();
    let (mut steal, mut all_busy, mut is_estimated) = (0.0, 0.0, false);
    let mut is_sampled = crate::waits::has_data(profile)
        && off_cpu::clock(recording).is_some_and(|(_, event)| event.unit == Unit::Nanoseconds);
    for (pass, interval) in
        recording.cpu_passes().flat_map(|pass| pass.times().map(move |interval| (pass, interval)))
    {
        let part = profile.selection.part_of(pass, interval.from, interval.to);
        is_sampled &= interval.threads.is_empty();
        let is_cut = part > 0.0 && part < 1.0 && !interval.threads.is_empty();
        let sampled = if is_cut { sampled_parts(profile, pass, &interval) } else { FxHashMap::default() };
        is_estimated |= is_cut;
        all_busy += interval.busy as f64 * part;
        steal += interval.steal as f64 * part;
        // The machine's time is counted in ticks, which a thread that runs in short bursts can slip between.
        let busy = interval
            .threads
            .iter()
            .map(|(_, spent)| spent.on_cpu)
            .fold(1, u64::saturating_add)
            .max(interval.busy);
        for &(id, spent) in
            interval.threads.iter().filter(|(id, _)| part > 0.0 && profile.selection.has_thread(*id))
        {
            let thread = &recording.threads[id];
            let sum = sums.entry(thread.key()).or_insert((thread, Spent::default(), 0.0));
            let chosen = portion(spent, part, sampled.get(&thread.key()).copied().unwrap_or(part));
            sum.0 = thread;
            sum.1 += chosen;
            sum.2 += chosen.on_cpu as f64 * interval.steal as f64 / busy as f64;
        }
    }
    if is_sampled {
        sums = from_samples(profile, steal / all_busy.max(1.0));
    }
    let sampled: FxHashSet<ThreadKey> =
        profile.threads.iter().map(|(id, _)| recording.threads[*id].key()).collect();
    let unaccounted = sampled.iter().filter(|task| !sums.contains_key(task)).count();
    let mut threads: Vec<_> =
        sums.into_values().map(|(thread, spent, stolen)| divide(thread, spent, stolen as u64)).collect();
    threads.sort_by_key(|row| (Reverse(row.on_cpu), row.thread.key()));
    Ok(Time {
        threads,
        steal: Duration::from_nanos(steal as u64),
        busy: Duration::from_nanos(all_busy as u64),
        unaccounted,
        is_estimated,
        is_sampled,
    })
}

/// Each thread with what its samples and waits add up to, and with its steal time, which is `stolen` times that on a CPU.
fn from_samples<'a>(profile: &Profile<'a>, stolen: f64) -> FxHashMap<ThreadKey, (&'a Thread, Spent, f64)> {
    let (recording, selection) = (profile.recording, &profile.selection);
    let clock = off_cpu::clock(recording).map(|(id, _)| id);
    let mut sums: FxHashMap<ThreadKey, (&Thread, Spent, f64)> = FxHashMap::default();
    for pass in profile.passes() {
        pass.for_each_sample(|sample| {
            let event = &recording.events[sample.event];
            let mut spent = Spent { runnable: Some(0), ..Spent::default() };
            if off_cpu::is_off_cpu(event) {
                spent.wall = selection.clip_sample(pass, &sample);
                spent.runnable = Some(if event.name == PREEMPTED_EVENT { spent.wall } else { 0 });
            } else if Some(sample.event) == clock && selection.admits(pass, &sample) {
                let is_kernel = recording.modules
                    [recording.frames[recording.stacks[sample.stack].frame].module]
                    .is_kernel();
                (spent.wall, spent.on_cpu) = (sample.weight, sample.weight);
                *if is_kernel { &mut spent.kernel } else { &mut spent.user } = sample.weight;
            }
            if spent.wall > 0 {
                let thread = &recording.threads[sample.thread];
                let sum = sums.entry(thread.key()).or_insert((thread, Spent::default(), 0.0));
                (sum.0, sum.2) = (thread, sum.2 + spent.on_cpu as f64 * stolen);
                sum.1 += spent;
            }
        });
    }
    sums
}

/// For each thread that was sampled in `interval`, the part of its time on a CPU that lies in the chosen time.
fn sampled_parts(
    profile: &Profile<'_>,
    pass: &Pass,
    interval: &Times<ThreadId>,
) -> FxHashMap<ThreadKey, f64> {
    let recording = profile.recording;
    let clock = off_cpu::clock(recording);
    let mut weights: FxHashMap<ThreadKey, (f64, f64)> = FxHashMap::default();
    pass.for_each_sample(|sample| {
        if clock.is_some_and(|(id, _)| id == sample.event)
            && (interval.from..interval.to).contains(&sample.time)
        {
            let thread = &recording.threads[sample.thread];
            let (chosen, all) = weights.entry(thread.key()).or_default();
            *chosen += if profile.selection.covers(pass, sample.time) { sample.weight as f64 } else { 0.0 };
            *all += sample.weight as f64;
        }
    });
    weights
        .into_iter()
        .filter(|(_, (_, all))| *all > 0.0)
        .map(|(task, (chosen, all))| (task, chosen / all))
        .collect()
}

/// The `part` of `spent` that has the `running` part of its time on a CPU. What is left of that is divided between
/// waiting for a CPU and being blocked as in the whole.
fn portion(spent: Spent, part: f64, running: f64) -> Spent {
    let scale = |nanoseconds: u64, factor: f64| (nanoseconds as f64 * factor) as u64;
    let wall = scale(spent.wall, part);
    let on_cpu = if part < 1.0 { scale(spent.on_cpu, running).min(wall) } else { spent.on_cpu };
    let off_cpu = wall.saturating_sub(on_cpu) as f64 / spent.wall.saturating_sub(spent.on_cpu).max(1) as f64;
    let runnable =
        spent.runnable.map(|runnable| if part < 1.0 { scale(runnable, off_cpu) } else { runnable });
    Spent { wall, on_cpu, runnable, user: scale(spent.user, running), kernel: scale(spent.kernel, running) }
}

fn divide(thread: &Thread, spent: Spent, stolen: u64) -> ThreadTime<'_> {
    let [wall, on_cpu, stolen] = [spent.wall, spent.on_cpu, stolen].map(Duration::from_nanos);
    let runnable = spent.runnable.map(Duration::from_nanos);
    // The kernel adds a wait only once it is over, so one that began before the recording can come in whole.
    let runnable = runnable.map(|runnable| runnable.min(wall.saturating_sub(on_cpu)));
    let rest = wall.saturating_sub(on_cpu + runnable.unwrap_or_default());
    let ticks = spent.user as f64 + spent.kernel as f64;
    let user =
        (ticks > 0.0).then(|| Duration::from_nanos((spent.on_cpu as f64 * spent.user as f64 / ticks) as u64));
    let modes = user.map(|user| (user, on_cpu.saturating_sub(user)));
    ThreadTime {
        thread,
        wall: wall.max(on_cpu),
        on_cpu,
        modes,
        runnable,
        stolen: stolen.min(rest),
        blocked: rest.saturating_sub(stolen),
    }
}

/// The stacks, longest wait first, and those of idle threads last; `None` if they were not recorded. The kernel's frames
/// do not tell stacks apart.
pub fn blocking<'a>(profile: &Profile<'a>) -> Option<Vec<Blocking<'a>>> {
    let (recording, waits) = (profile.recording, waits(profile).ok()?);
    let (_, event) = recording.events.iter().find(|(_, event)| event.name == BLOCKED_EVENT)?;
    let mut sums: FxHashMap<(&str, StackId, bool), Duration> = FxHashMap::default();
    for (episode, kind) in
        waits.episodes.all.iter().zip(&waits.kinds).filter(|(episode, _)| episode.selected > 0)
    {
        let sum = sums
            .entry((&recording.threads[episode.thread].name, episode.stack, *kind == WaitKind::Idle))
            .or_default();
        *sum = sum.saturating_add(Duration::from_nanos(episode.selected));
    }
    let mut trie = Trie::new(profile);
    let mut stacks: FxHashMap<_, (Duration, (Duration, StackId))> = FxHashMap::default();
    for ((thread, stack, is_idle), time) in sums {
        let functions = trie.add(
            profile,
            off_cpu::user_part(profile.recording, &profile.functions, stack),
            None,
            |level| level.function,
        );
        let (sum, heaviest) = stacks.entry((thread, functions, profile.cut(stack), is_idle)).or_default();
        (*sum, *heaviest) = (sum.saturating_add(time), (time, stack).max(*heaviest));
    }
    let row = |((thread, _, cut, is_idle), (time, (_, stack)))| Blocking {
        thread,
        cut,
        is_idle,
        time,
        example: off_cpu::trimmed(recording, &profile.functions, event, stack),
    };
    let mut rows: Vec<_> = stacks.into_iter().map(row).collect();
    rows.sort_by_key(|row| (row.is_idle, Reverse(row.time), row.thread, row.example));
    Some(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steal_comes_out_of_blocked_time_and_never_out_of_more() {
        let thread = Thread::default();
        let spent = Spent { wall: 1000, on_cpu: 600, runnable: Some(100), user: 20, kernel: 10 };
        let parts = |stolen| {
            let row = divide(&thread, spent, stolen);
            [row.modes.unwrap().0, row.modes.unwrap().1, row.stolen, row.blocked].map(|time| time.as_nanos())
        };
        assert_eq!(parts(250), [400, 200, 250, 50]);
        assert_eq!(parts(900), [400, 200, 300, 0]);
    }
}
