//! Finding the first moment at which a condition held, and setting that moment against the rest of the recording.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_recording::{
    Condition, PREEMPTED_EVENT, Pass, PassKind, Resident, Sched, SchedSource, ThreadId, TimeRange, Trigger,
};
use stallscope_types::{Pid, Tid, Timestamp};

use crate::hot::{HotFunction, hot};
use crate::running::for_each_running;
use crate::trace::Call;
use crate::waits::WaitKind;
use crate::{Amount, FunctionId, Profile, gpu, off_cpu, trace, waits};

/// A function is listed from so many samples in the moment.
const FEWEST_SAMPLES: u64 = 3;
/// With this part of them in its own code, it is listed even if it is as common otherwise.
const NOTABLE_SHARE: f64 = 0.05;
/// A sleep that begins within this time of the start was under way before, and is no event.
const ATTACHING: Duration = Duration::from_millis(20);
/// The return of a call is written within this time, so a sample that is older cannot be of a later call.
const HIT_DELAY: Duration = Duration::from_secs(2);

/// Why `condition` cannot hold in a recording like that of `profile`, as a clause with the fix.
pub fn obstacle(profile: &Profile<'_>, condition: Condition) -> Option<&'static str> {
    let mut intervals = profile.recording.passes_of(PassKind::SCHED).flat_map(Pass::stream::<Sched>);
    match condition {
        Condition::Cpu { .. } if off_cpu::clock(profile.recording).is_none() => {
            Some("no event measures time on a CPU; leave -e out, or add cpu-clock")
        }
        Condition::Wait(_) if !waits::has_data(profile) => {
            Some("waits are not sampled; run with sudo, or add --off-cpu")
        }
        Condition::CpuWait(_) if intervals.any(|interval| interval.source == SchedSource::Schedstat) => {
            Some("only the sum of the waits for a CPU can be read; run with sudo")
        }
        Condition::Call(_) if trace::passes(profile).is_err() => Some("no function is traced"),
        _ => None,
    }
}

/// The first moment of `profile` at which `condition` held.
pub fn first(profile: &Profile<'_>, condition: Condition) -> Option<Trigger> {
    let lasting = |from: Timestamp, to: Timestamp, thread: Tid, subject: &str| {
        let time = TimeRange { from, to };
        Trigger {
            condition,
            time,
            thread: Some(thread),
            subject: subject.to_owned(),
            value: time.length().as_nanos() as u64,
            goes_on: false,
        }
    };
    let tid = |thread| profile.recording.threads[thread].tid;
    match condition {
        Condition::Cpu { share, span } => {
            let time = busy(profile, share, span)?;
            let (thread, value) = busiest(profile, time, None);
            Some(Trigger { condition, time, thread, subject: String::new(), value, goes_on: false })
        }
        Condition::Wait(limit) => {
            long_stall(profile, limit).map(|(time, thread)| lasting(time.from, time.to, tid(thread), ""))
        }
        Condition::CpuWait(limit) => cpu_wait(profile, limit).map(|(time, thread, length)| Trigger {
            value: length,
            ..lasting(time.from, time.to, thread, "")
        }),
        Condition::Call(limit) => trace::passes(profile).ok()?.iter().find_map(|pass| {
            let calls = pass.calls(profile);
            let name = |call: &Call| pass.setup.functions[call.function].name.as_str();
            let Some(call) = calls.values().iter().find(|call| call.duration() > Some(limit)) else {
                let latest =
                    FxHashMap::from_iter(calls.values().iter().map(|it| ((it.track, it.function), it)));
                let open = Vec::from_iter(
                    latest.into_values().filter(|it| it.end.is_none()).map(|it| (it, name(it))),
                );
                let (call, seen) = stuck_call(profile, &open, limit)?;
                return Some(Trigger {
                    goes_on: true,
                    ..lasting(call.start, seen, tid(call.thread), name(call))
                });
            };
            Some(lasting(call.start, call.end?, tid(call.thread), name(call)))
        }),
        Condition::Frame(limit) => {
            let view = gpu::gpu(profile).ok()?;
            let frames = view
                .contexts
                .iter()
                .flat_map(|context| &context.frames)
                .filter(|frame| frame.length() > limit);
            let frame = frames.min_by_key(|frame| frame.timing.start)?;
            Some(lasting(frame.timing.start, frame.timing.start.plus(frame.length()), frame.timing.tid, ""))
        }
        Condition::Resident(limit) => {
            let pass = profile.passes().next()?;
            let mut from = pass.start;
            pass.stream::<Resident>().flat_map(|chunk| chunk.0).find_map(|(to, sets)| {
                let time = TimeRange { from: std::mem::replace(&mut from, to).min(to), to };
                let (value, set) = sets
                    .into_iter()
                    .map(|it| (it.anonymous.saturating_add(it.file), it))
                    .find(|(size, _)| *size > limit)?;
                let (thread, subject) =
                    (busiest(profile, time, Some(set.pid)).0, format!("{} (pid {})", set.name, set.pid));
                Some(Trigger { condition, time, thread, subject, value, goes_on: false })
            })
        }
    }
}

/// The first time for which a thread was held up for longer than `limit`.
fn long_stall(profile: &Profile<'_>, limit: Duration) -> Option<(TimeRange, ThreadId)> {
    let (waits, attached) = (waits::waits(profile).ok()?, profile.passes().next()?.start.plus(ATTACHING));
    let (all, kinds) = (&waits.episodes.all, &waits.kinds);
    // A wait for a lock may be broken off by a timer, as PostgreSQL's is to look for deadlocks, and go on at once.
    let goes_on = |&first: &usize, &next: &usize| {
        kinds[first] == WaitKind::Lock
            && !all[first].is_ended_by_target()
            && all[first].blocker == all[next].blocker
            && all[next].start.0.saturating_sub(all[first].end.0) < all[first].length() / 2
    };
    let stall = |pieces: &[usize]| {
        let (first, last) = (&all[pieces[0]], &all[*pieces.last()?]);
        let is_old_sleep = kinds[pieces[0]] == WaitKind::Sleep && first.start <= attached;
        (kinds[pieces[0]].is_stall()
            && last.selected > 0
            && !is_old_sleep
            && last.end.since(first.start) > limit)
            .then_some((TimeRange { from: first.start, to: last.end }, first.thread))
    };
    let stalls = waits.episodes.threads().flat_map(|(_, own)| own.chunk_by(goes_on)).filter_map(stall);
    stalls.min_by_key(|(time, thread)| (time.from, *thread))
}

/// Namesakes are told apart by parameters or a place, which a profile and a trace each add only where they have several.
fn is_same_name(sampled: &str, traced: &str) -> bool {
    traced.strip_prefix(sampled).is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', ' ']))
}

/// The first of the `open` calls, each with its name, that is still under way after `limit`, and when it last was. An exception
/// leaves a call open too, so a sample must show the function on the stack of its thread.
fn stuck_call<'a>(
    profile: &Profile<'_>,
    open: &[(&'a Call, &str)],
    limit: Duration,
) -> Option<(&'a Call, Timestamp)> {
    let (recording, pass) = (profile.recording, profile.passes().next()?);
    let (tid, heard) = (|thread| recording.threads[thread].tid, pass.end.minus(HIT_DELAY));
    let mut old =
        Vec::from_iter(open.iter().filter(|(call, _)| heard.since(call.start) > limit).map(|it| (it, None)));
    old.sort_by_key(|((call, _), _)| call.start);
    old.first()?;
    pass.for_each_sample(|sample| {
        for ((call, name), seen) in
            old.iter_mut().filter(|((call, _), _)| tid(call.thread) == tid(sample.thread))
        {
            let is_called =
                |frame| is_same_name(profile.functions[profile.functions.holding(frame)].plain_name(), name);
            if sample.time.since(call.start) > limit
                && sample.time < heard
                && recording.all_frames_of(sample.stack).any(is_called)
            {
                *seen = Some(sample.time).max(*seen);
            }
        }
    });
    old.into_iter().find_map(|((call, _), seen)| Some((*call, seen?)))
}

/// The first time in which every `span` had more than `share` of a CPU.
fn busy(profile: &Profile<'_>, share: f64, span: Duration) -> Option<TimeRange> {
    let mut samples = Vec::new();
    for_each_running(profile, |_, sample, time| samples.push((sample.time, time)));
    samples.sort_unstable();
    let (mut oldest, mut sum, mut found) = (0, Duration::ZERO, None::<TimeRange>);
    for (to, time) in &samples {
        sum = sum.saturating_add(*time);
        while to.since(samples[oldest].0) >= span {
            (sum, oldest) = (sum.saturating_sub(samples[oldest].1), oldest + 1);
        }
        if sum.div_duration_f64(span) > share {
            found.get_or_insert(TimeRange { from: samples[oldest].0, to: *to }).to = *to;
        } else if found.is_some_and(|found| to.since(found.to) >= span) {
            break;
        }
    }
    found
}

/// The thread of `process` that ran most in some `time`, and the nanoseconds of all.
fn busiest(profile: &Profile<'_>, time: TimeRange, process: Option<Pid>) -> (Option<Tid>, u64) {
    let mut sums: FxHashMap<Tid, u64> = FxHashMap::default();
    for_each_running(profile, |_, sample, spent| {
        let thread = &profile.recording.threads[sample.thread];
        if (time.from..=time.to).contains(&sample.time) && process.is_none_or(|pid| pid == thread.pid) {
            *sums.entry(thread.tid).or_default() += spent.as_nanos() as u64;
        }
    });
    (sums.iter().max_by_key(|(tid, sum)| (**sum, **tid)).map(|(tid, _)| *tid), sums.values().sum())
}

/// The first wait for a CPU that was longer than `limit`, with its thread and its nanoseconds. The scheduler's sums have its
/// length, and the sampled waits its moment. Without those, the whole interval stands for it.
fn cpu_wait(profile: &Profile<'_>, limit: Duration) -> Option<(TimeRange, Tid, u64)> {
    let recording = profile.recording;
    let mut intervals = recording.passes_of(PassKind::SCHED).flat_map(Pass::stream::<Sched>);
    let (interval, tid, longest) = intervals.find_map(|Sched { from, to, parties, .. }| {
        let waits = parties
            .iter()
            .filter_map(|(party, waits)| Some((waits.as_ref()?.longest, party.thread.as_ref()?.tid)));
        let (longest, tid) = waits.max().filter(|(longest, _)| Duration::from_nanos(*longest) > limit)?;
        Some((TimeRange { from, to }, tid, longest))
    })?;
    let mut sampled = Vec::new();
    profile.passes().next()?.for_each_sample(|sample| {
        let time = TimeRange { from: sample.time, to: sample.time.plus(Duration::from_nanos(sample.weight)) };
        if recording.events[sample.event].name == PREEMPTED_EVENT
            && recording.threads[sample.thread].tid == tid
            && time.intersection(interval).is_some()
        {
            sampled.push(time);
        }
    });
    // The weight of a sample may also be that of many short waits.
    let is_one_wait =
        |time: &TimeRange| time.length() > limit && time.length() <= Duration::from_nanos(longest) * 5 / 4;
    let first = sampled.into_iter().filter(is_one_wait).min_by_key(|time| time.from);
    Some(first.map_or((interval, tid, longest), |time| (time, tid, time.length().as_nanos() as u64)))
}

/// The moment that a recording was saved for.
pub struct Caught<'a> {
    /// What the recorder found.
    pub trigger: &'a Trigger,
    /// When, after the start of the recording.
    pub time: Range<Duration>,
}

/// That of `profile`, unless its filter leaves it out.
pub fn caught<'a>(profile: &Profile<'a>) -> Option<Caught<'a>> {
    let (pass, trigger) = profile.passes().find_map(|pass| Some((pass, pass.trigger.as_ref()?)))?;
    let mut threads =
        profile.recording.threads.iter().filter(|(_, thread)| Some(thread.tid) == trigger.thread);
    let has_thread =
        !profile.selection.chooses_threads || threads.any(|(id, _)| profile.selection.has_thread(id));
    let time = trigger.time.intersection(profile.selection.range_in(pass)).filter(|_| has_thread)?;
    Some(Caught { trigger, time: time.from.since(pass.start)..time.to.since(pass.start) })
}

/// A function with its callees, in the moment and outside it. Each figure is a number of CPUs.
#[derive(Clone, Copy, Debug)]
pub struct Contrast {
    /// The function.
    pub function: FunctionId,
    /// In the moment.
    pub within: f64,
    /// In the rest of the chosen time.
    pub outside: f64,
}

/// The functions that ran more in the moment than around it, by how much more.
pub(crate) fn contrast(profile: &Profile<'_>, caught: &Caught<'_>) -> Option<Vec<Contrast>> {
    let moment = profile.during(caught.time.clone())?;
    let (length, rest) =
        (moment.coverage.duration, profile.coverage.duration.checked_sub(moment.coverage.duration)?);
    (!length.is_zero() && !rest.is_zero()).then_some(())?;
    let totals: FxHashMap<FunctionId, Amount> =
        hot(profile, false).into_iter().map(|row| (row.function, row.total)).collect();
    let row = |row: HotFunction| {
        let total = *totals.get(&row.function)?;
        let (time, all) = (profile.cpu_time(row.total)?, profile.cpu_time(total)?);
        Some(Contrast {
            function: row.function,
            within: time.div_duration_f64(length),
            outside: all.saturating_sub(time).div_duration_f64(rest),
        })
    };
    let has_own = |row: &HotFunction| moment.share(row.own) >= NOTABLE_SHARE;
    // The callers that all work goes through, such as `main`, also ran more, and say nothing.
    let is_telling = |row: &HotFunction| {
        let others = profile.total.weight.saturating_sub(moment.total.weight) as f64;
        let outside = totals.get(&row.function).map_or(0, |it| it.weight.saturating_sub(row.total.weight));
        has_own(row) || outside as f64 / others < moment.share(row.total) / 2.0
    };
    let sampled =
        hot(&moment, false).into_iter().filter(|row| row.total.samples >= FEWEST_SAMPLES && is_telling(row));
    let rows = sampled.filter_map(|it| Some((has_own(&it), row(it)?)));
    let mut rows = Vec::from_iter(rows.filter(|(_, row)| row.within > row.outside));
    // To whole percents, so that of a chain of callers which differ by noise the innermost stays first.
    rows.sort_by_key(|(_, row)| ((row.outside - row.within) * 100.0).round() as i64);
    rows.dedup_by(|(has_own, row), (_, earlier)| {
        !*has_own && row.within <= earlier.within * (1.0 + NOTABLE_SHARE)
    });
    Some(rows.into_iter().map(|(_, row)| row).collect())
}
