//! Findings about threads that are held up in their work.
//!
//! Waiting delays a program only as far as the waiting threads do its work. So the time at stake counts in full for threads
//! that have a fair part of that, and for less for those in the background. Nothing waits for a lock or for room to write
//! by design, so those always count in full.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::ThreadKey;

use super::overheads::LOCK_ADVICE;
use super::phrases::{doing, place};
use super::{Nature, Ranked, finding, scaled};
use crate::site::folded_stack;
use crate::time::Time;
use crate::waits::classify::is_file_lock;
use crate::waits::{Holder, JVM_PAUSE, WaitKind, WaitRow, Waits};
use crate::words::{brief, counted, percent};
use crate::{Profile, SaturatingSum};

/// Waiting matters from this part of the time in which its threads had work, if it is also such a part of the recording.
const WAITING_SHARE: f64 = 0.2;
const MIN_PART_OF_RECORDING: f64 = 0.1;
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
/// Threads with this part of the time on a CPU count in full, and none for less than the other.
const FAIR_PART: f64 = 0.2;
const LEAST_WEIGHT: f64 = 0.1;
/// So many of the worst rows are considered.
const ROWS: usize = 200;

/// Rows of one kind that share their function or their object, worst first.
struct Group<'w, 'a> {
    rows: Vec<&'w WaitRow<'a>>,
    time: Duration,
    threads: FxHashSet<ThreadKey>,
}

fn groups<'w, 'a>(waits: &'w Waits<'a>) -> Vec<Group<'w, 'a>> {
    let mut groups: Vec<Group<'w, 'a>> = Vec::new();
    for (place, row) in waits.rows.iter().filter(|row| row.kind.is_stall()).enumerate() {
        let is_alike = |group: &&mut Group<'_, '_>| {
            let first = group.rows[0];
            first.kind == row.kind
                && ((first.site.function, first.purpose) == (row.site.function, row.purpose)
                    || first.object.is_some() && first.object == row.object)
        };
        if let Some(group) = groups.iter_mut().find(is_alike) {
            group.rows.push(row);
            group.time = group.time.saturating_add(row.time);
            group.threads.extend(&row.threads);
        } else if place < ROWS {
            groups.push(Group { rows: vec![row], time: row.time, threads: row.threads.clone() });
        }
    }
    groups
}

pub(super) fn findings<'w, 'a>(
    profile: &Profile<'a>,
    waits: &'w Waits<'a>,
    time: Option<&Time<'a>>,
) -> Vec<Ranked<'a>> {
    let accounts = time.iter().flat_map(|time| &time.threads);
    let mut with_work: FxHashMap<ThreadKey, Duration> = accounts
        .map(|row| (row.thread.key(), row.on_cpu.saturating_add(row.runnable.unwrap_or_default())))
        .collect();
    for (episode, _) in waits.episodes.all.iter().zip(&waits.kinds).filter(|(_, kind)| kind.is_stall()) {
        let sum = with_work.entry(profile.recording.threads[episode.thread].key()).or_default();
        *sum = sum.saturating_add(Duration::from_nanos(episode.selected));
    }
    let judge = |group: Group<'w, 'a>| {
        let first = group.rows[0];
        let is_never_by_design = first.blocks_event_loop
            || first.kind == WaitKind::Lock && !first.is_event
            || first.is_write && first.kind != WaitKind::File && !is_back_pressure(first);
        let weight = if is_never_by_design || waits.work.has_nothing_run() {
            1.0
        } else {
            (waits.work.share(&group.threads) / FAIR_PART).clamp(LEAST_WEIGHT, 1.0)
        };
        let stake = scaled(group.time, weight);
        let time_with_work =
            group.threads.iter().filter_map(|it| with_work.get(it).copied()).saturating_sum();
        let share = group.time.div_duration_f64(time_with_work);
        let is_long = stake >= SHORTEST_WAIT
            && stake.div_duration_f64(profile.coverage.duration) > MIN_PART_OF_RECORDING;
        // The finding about those that it holds up names this wait as its cause.
        let is_explained = group.rows.iter().map(|row| row.holding_up).saturating_sum() > group.time / 2;
        let only_sleeps = first.kind == WaitKind::Sleep
            && !first.blocks_event_loop
            && !waits.work.does_work(&group.threads);
        let ranked = (is_long && share >= WAITING_SHARE && !only_sleeps)
            .then(|| describe(profile, &group, stake, share))?;
        Some((ranked, is_explained, first))
    };
    let mut judged: Vec<_> = groups(waits).into_iter().filter_map(judge).collect();
    // A pipe passes on the waits of its writer, and those are the cause.
    let kinds: FxHashSet<_> =
        judged.iter().map(|(.., row)| row.kind).filter(|it| *it != WaitKind::Pipe).collect();
    judged.retain(|(.., row)| {
        let writers_wait = row.holders.first().and_then(|holder| holder.meanwhile.as_ref()?.wait);
        row.kind != WaitKind::Pipe || row.is_write || writers_wait.is_none_or(|wait| !kinds.contains(&wait))
    });
    let first_victim = judged.iter().position(|(.., row)| row.holders.first().is_some_and(|it| it.is_target));
    let is_kept =
        |place: usize, is_explained: bool| !is_explained || first_victim.is_none_or(|victim| victim == place);
    judged
        .into_iter()
        .enumerate()
        .filter(|(place, (_, is_explained, _))| is_kept(*place, *is_explained))
        .map(|(_, it)| it.0)
        .collect()
}

/// Whether they only kept pace with another part of the target, whose own time on a CPU is what counts.
fn is_back_pressure(row: &WaitRow<'_>) -> bool {
    let meanwhile = row.holders.first().and_then(|holder| holder.meanwhile.as_ref());
    row.kind == WaitKind::Pipe && meanwhile.is_some_and(|activity| activity.wait.is_none())
}

pub(super) fn is_jvm_pause(row: &WaitRow<'_>) -> bool {
    row.kind == WaitKind::Other && row.object.as_deref() == Some(JVM_PAUSE)
}

/// What the threads waited for, to follow "waited 3 s".
fn awaited(row: &WaitRow<'_>) -> String {
    let with = |word: &str, otherwise: &str| {
        row.object.as_ref().map_or(otherwise.to_owned(), |object| format!("{word} {object}"))
    };
    match row.kind {
        WaitKind::Lock if row.is_gil => "for the GIL".to_owned(),
        WaitKind::Lock if is_file_lock(&row.call) => with("for the lock on", "for a file lock"),
        WaitKind::Lock if row.is_event => with("for another thread to signal", "for another thread"),
        WaitKind::Lock => with("for the lock", "for a lock"),
        WaitKind::File if row.call.is_empty() => with("for", "for a file"),
        WaitKind::File => format!("for {}{}", row.call, with(" of", "")),
        WaitKind::Socket if row.call == "connect" => with("to connect to", "to connect"),
        WaitKind::Socket if row.is_write => with("to send to", "to send to a socket's peer"),
        WaitKind::Socket => with("for replies from", "for replies from a socket's peer"),
        WaitKind::Pipe if row.is_write => with("for room in a full pipe to", "for room in a full pipe"),
        WaitKind::Pipe => with("for a pipe from", "for input from a pipe"),
        WaitKind::PageFault => with("for pages of", "for pages of memory"),
        WaitKind::Sleep => "in sleeps".to_owned(),
        _ if is_jvm_pause(row) => "in pauses of the JVM".to_owned(),
        _ if row.call.is_empty() => with("in", "in the kernel"),
        _ => format!("in {}{}", row.call, with(" on", "")),
    }
}

/// `recorded` is the length of the recording.
fn advice(row: &WaitRow<'_>, holder: Option<&Holder<'_>>, recorded: Duration) -> &'static str {
    let meanwhile = holder.and_then(|holder| holder.meanwhile.as_ref());
    // A JVM's waiters wake up now and then, to look at the lock.
    let is_throughout = row.time >= scaled(recorded, 0.95 * row.threads.len() as f64);
    match (row.kind, meanwhile.and_then(|activity| activity.wait)) {
        _ if row.is_gil => {
            "Only one thread runs Python at a time: use processes for that work, an extension that releases the GIL, or a free-threaded build."
        }
        _ if is_jvm_pause(row) => "Most are the collector's; -Xlog:gc,safepoint gives the reason for each.",
        _ if row.blocks_event_loop => {
            "That blocks the event loop, and every task on it: await an asynchronous call, or move this one to `asyncio.to_thread`."
        }
        (WaitKind::Lock, _) if holder.is_some_and(|holder| !holder.is_target) => {
            "Another process holds the lock: record that one to see why it takes so long."
        }
        (WaitKind::Lock, Some(_)) if row.is_event => {
            "The thread that they wait for is itself waiting: shorten that, or let several such threads work at once."
        }
        (WaitKind::Lock, _) if row.is_event => {
            "Unless they are just out of work, make the thread that they wait for faster, or run more of it."
        }
        (WaitKind::Lock, Some(WaitKind::Sleep)) => "Release the lock before sleeping.",
        (WaitKind::Lock, Some(WaitKind::Idle | WaitKind::Child)) => {
            "Release the lock before waiting for anything else."
        }
        (WaitKind::Lock, Some(WaitKind::File | WaitKind::Socket | WaitKind::Pipe | WaitKind::PageFault)) => {
            "Do that I/O without the lock, or make it faster."
        }
        (WaitKind::Lock, _) if holder.is_none() && is_file_lock(&row.call) => {
            "Its holder was not seen to release it: `lslocks` names that process."
        }
        (WaitKind::Lock, _) if holder.is_none() && row.call.contains("sleep") => {
            "They sleep and try again, so the holder is not seen: find who else takes that lock, and let it go sooner there."
        }
        (WaitKind::Lock, _)
            if holder.is_none() && (row.count <= row.threads.len() as u64 || is_throughout) =>
        {
            "No release of it was seen, as in a deadlock: look at what the other threads wait for."
        }
        (WaitKind::Lock, _) => LOCK_ADVICE,
        (WaitKind::File, _) if row.call.contains("sync") => {
            "Sync less often, for more changes each time, or put the file on a faster device."
        }
        (WaitKind::File, _) if row.is_write => {
            "Write less or in the background, or put the file on a faster device."
        }
        (WaitKind::File, _) => {
            "It is not in the page cache: read less or ahead of need, or leave more memory for the cache."
        }
        (WaitKind::Socket | WaitKind::Pipe, _) if row.is_write => {
            "The other end takes the data too slowly: speed that up, or send less."
        }
        (WaitKind::Socket, _) => {
            "Unless that is a subscription or a long poll, the time goes at the peer or on the way: look there, or have several requests under way at once."
        }
        (WaitKind::Pipe, _) => "The other end sets the pace: speed that up.",
        (WaitKind::PageFault, _) if row.object.is_some() => {
            "They are not in the page cache: read them ahead with madvise(MADV_WILLNEED), or leave more memory for the cache."
        }
        (WaitKind::PageFault, _) => "Check whether the machine or the cgroup is short of memory, and swaps.",
        (WaitKind::Sleep, _) => {
            "Unless that paces the work on purpose, sleep less, or wait for the event itself."
        }
        _ => "Unless it is waiting for work, wait less often, or do other work meanwhile.",
    }
}

/// Whoever answers for most of `row`, unless all who are known answer for next to nothing.
fn main_holder<'r, 'a>(row: &'r WaitRow<'a>) -> Option<&'r Holder<'a>> {
    let explained = row.holders.iter().map(|holder| holder.time).saturating_sum();
    row.holders.first().filter(|_| explained >= row.time / 10)
}

fn evidence(profile: &Profile<'_>, group: &Group<'_, '_>, share: f64) -> String {
    let (first, count) = (group.rows[0], group.rows.iter().map(|row| row.count).fold(0, u64::saturating_add));
    let longest = group.rows.iter().max_by_key(|row| row.longest).unwrap_or(&first);
    let mut text = format!(
        "That is {} of the time in which {} had work, in {}{}, from {:.3} s.",
        percent(share.min(1.0)),
        if group.threads.len() == 1 { "it" } else { "they" },
        counted(count, "wait"),
        if count == 1 { String::new() } else { format!(". The longest took {}", brief(longest.longest)) },
        longest.longest_at.as_secs_f64()
    );
    let others: FxHashSet<_> = group
        .rows
        .iter()
        .filter_map(|row| row.object.as_ref())
        .filter(|it| Some(*it) != first.object.as_ref())
        .collect();
    if let Some(object) = first.object.as_ref().filter(|_| !others.is_empty()) {
        let own =
            group.rows.iter().filter(|row| row.object == first.object).map(|row| row.time).saturating_sum();
        let part = percent(own.div_duration_f64(group.time));
        text += &format!(
            " {part} of it is on {object}, and the rest on {}.",
            counted(others.len() as u64, "other")
        );
    }
    if let Some(holder) = main_holder(first) {
        let part = percent(holder.time.div_duration_f64(first.time).min(1.0));
        text += &match holder.place.filter(|_| holder.is_target) {
            Some((site, stack)) => {
                format!(
                    " {}, in {}, caused {part} of it",
                    holder.name,
                    place(profile, site, &folded_stack(profile, stack))
                )
            }
            None => format!(" {} (pid {}) caused {part} of it", holder.name, holder.pid),
        };
        let meanwhile = holder.meanwhile.as_ref();
        text.extend(
            meanwhile.map(|it| format!(", and {} for {} of that", doing(profile, it), percent(it.share))),
        );
        text += ".";
    } else if first.kind == WaitKind::Lock && !first.holders.is_empty() {
        text += " The recording does not show who held it, as when it was still held at the end.";
    }
    text
}

fn describe<'a>(profile: &Profile<'a>, group: &Group<'_, 'a>, stake: Duration, share: f64) -> Ranked<'a> {
    let first = group.rows[0];
    let who = match group.threads.len() {
        1 => format!("The thread {}", first.thread_name),
        count => counted(count as u64, "thread"),
    };
    // Whoever ends its wait, the fault is with the call that an event loop waits in.
    let holder = main_holder(first).filter(|_| !(first.blocks_event_loop && first.kind == WaitKind::Lock));
    let culprit = holder.filter(|_| first.kind == WaitKind::Lock).and_then(|holder| {
        let (site, stack) = holder.place?;
        let within = holder.meanwhile.as_ref().filter(|it| it.site.function == site.function);
        Some(within.map_or((site, stack), |activity| (activity.site, activity.stack)))
    });
    let because = match (culprit, holder) {
        (Some((site, stack)), _) => {
            format!(", because of {}", place(profile, site, &folded_stack(profile, stack)))
        }
        (None, Some(holder)) if first.kind == WaitKind::Lock => {
            format!(", because of {} (pid {})", holder.name, holder.pid)
        }
        _ => String::new(),
    };
    let waiting = &first.stacks[0].0;
    let title = format!(
        "{who} waited {} {} in {}{because}.",
        brief(group.time),
        awaited(first),
        place(profile, first.site, waiting)
    );
    let (kind, nature) = match first.kind {
        WaitKind::Lock => ("locks", Nature::Cause),
        WaitKind::File => ("file-wait", Nature::Cause),
        WaitKind::Socket => ("socket-wait", Nature::Cause),
        WaitKind::Pipe => ("pipe-wait", Nature::Cause),
        WaitKind::PageFault => ("page-fault-wait", Nature::Cause),
        _ if is_jvm_pause(first) => ("jvm-pauses", Nature::Symptom),
        _ if first.blocks_event_loop => ("blocked", Nature::Cause),
        _ => ("blocked", Nature::Symptom),
    };
    // Such threads may only have been out of work.
    let is_doubtful = first.is_event && holder.and_then(|it| it.meanwhile.as_ref()?.wait).is_none();
    let found = finding(
        kind,
        title,
        evidence(profile, group, share),
        advice(first, holder, profile.coverage.duration),
    );
    let ranked = Ranked::new(if is_doubtful { Nature::Symptom } else { nature }, stake, found, "waits");
    let is_one_moment = first.longest > group.time / 2 && first.longest < profile.coverage.duration / 2;
    let ranked = if is_one_moment { ranked.during(first.longest_at, first.longest) } else { ranked };
    match culprit {
        Some((site, stack)) => Ranked { waiting: waiting.clone(), ..ranked.in_stack(profile, site, stack) },
        None => Ranked { stack: waiting.clone(), ..ranked.at(profile, first.site) },
    }
}
