//! Whether the accesses are enough to say that there is no false sharing.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Accesses, Pass, Sighting};
use stallscope_types::{Cpu, Timestamp, UnresolvedReason};

use super::Memory;
use crate::Profile;
use crate::words::percent;

const MIN_ACCESSES: u64 = 100;
/// With more of the samples in code that cannot be read, the cause may well be there.
const MAX_UNREAD: f64 = 0.25;
/// With more than this after an unknown path, one of two threads may be missing from many objects.
const MAX_UNKNOWN_PATH: f64 = 1.0 / 3.0;
/// There is no verdict with more than this on objects that may be falsely shared.
const MAX_UNWATCHED: f64 = 0.1;
/// Threads must be seen to run at once this many times.
const MIN_OVERLAPS: usize = 8;
/// Where samples have no period, those of a running thread are taken to come within this many nanoseconds.
const USUAL_GAP: u64 = 1_000_000;

/// Why finding no false sharing in `memory` means nothing, as sentences with the fix. `period` is its timer's.
pub(super) fn lack(profile: &Profile<'_>, memory: &Memory<'_>, period: Option<u64>) -> Option<String> {
    let unresolved = |reason| {
        memory.unresolved.iter().find(|(other, _)| *other == reason).map_or(0, |(_, samples)| *samples)
    };
    let (samples, resolved) = (memory.samples, memory.resolved());
    let share = |reason| percent(memory.share(unresolved(reason)));
    if samples < MIN_ACCESSES {
        Some(format!(
            "The target hardly ran in user mode, and gave only {samples} samples. Record while it is busy, or for longer."
        ))
    } else if memory.share(unresolved(UnresolvedReason::NoCode)) > MAX_UNREAD {
        Some(format!(
            "{} of the samples were in code that is in no file that could be read, such as a JIT's, so their accesses are not known.",
            share(UnresolvedReason::NoCode)
        ))
    } else if resolved < MIN_ACCESSES {
        let cause = match memory.unresolved.first().map(|(reason, _)| *reason) {
            Some(reason @ UnresolvedReason::NoAccess) => {
                format!("{} were not at a load or store", share(reason))
            }
            Some(reason @ UnresolvedReason::InKernel) => format!("{} were in the kernel", share(reason)),
            Some(reason) => {
                format!("{} were at an access whose address is not known ({})", share(reason), reason.code())
            }
            None => String::new(),
        };
        Some(format!(
            "Only {resolved} of {samples} samples gave an access, since {cause}. Record for longer."
        ))
    } else if memory.share(unresolved(UnresolvedReason::UnknownPath)) > MAX_UNKNOWN_PATH
        && profile.recording.threads.values().iter().any(|thread| thread.tid != thread.pid.main_thread())
    {
        Some(format!(
            "{} of the samples were where several paths join, so it is not known which access held them up. A hardware source would show that.",
            share(UnresolvedReason::UnknownPath)
        ))
    } else if 2 * memory.untimed > resolved {
        Some("Most accesses have no time, so it is not known which were made at once.".to_owned())
    } else {
        let unwatched = memory.share(memory.unwatched);
        lack_of_overlap(profile, &memory.passes, period.unwrap_or(USUAL_GAP)).or_else(|| {
            (unwatched > MAX_UNWATCHED).then(|| format!(
                "{} of the samples are on many objects in which threads use different bytes of one line, but watchpoints did not show whether they do so at once or hand the objects over. Record for longer, with `--memory-source timer`.",
                percent(unwatched)
            ))
        })
    }
}

fn lack_of_overlap(profile: &Profile<'_>, passes: &[&Pass], period: u64) -> Option<String> {
    let threads = &profile.recording.threads;
    let (mut overlaps, mut cpus, mut processes, mut most_busy) =
        (0, FxHashSet::default(), FxHashSet::default(), 0);
    for pass in passes {
        let (mut busy, mut last_times) = (FxHashSet::default(), FxHashMap::default());
        for batch in pass.stream::<Accesses>() {
            let found = batch.found.iter().filter(|access| access.sighting == Sighting::Sampled);
            let mut samples: Vec<_> = (found.map(|access| (access.time, access.thread, access.cpu)))
                .chain(batch.unresolved.iter().map(|sample| (sample.time, sample.thread, None)))
                .filter(|(time, thread, _)| profile.selection.admits_at(pass, *thread, *time))
                .inspect(|(_, thread, _)| _ = processes.insert(threads[*thread].key().process))
                .map(|(time, thread, cpu)| (time, threads[thread].key(), cpu))
                .collect();
            samples.sort_unstable();
            overlaps += count_overlaps(&samples, period, &mut last_times);
            if overlaps >= MIN_OVERLAPS {
                return None;
            }
            cpus.extend(samples.iter().filter_map(|(_, _, cpu)| *cpu));
            busy.extend(samples.iter().map(|(_, task, _)| *task));
        }
        most_busy = most_busy.max(busy.len());
    }
    let mut known = threads.values().iter().filter(|thread| processes.contains(&thread.key().process));
    let is_alone = most_busy == 1 && known.all(|thread| thread.tid == thread.pid.main_thread());
    let cause = match (most_busy, cpus.len()) {
        // A program of one thread cannot share a line.
        _ if is_alone => return None,
        (1, _) => "only one of them was busy. Record under a load that keeps several busy",
        (_, 1) => "they all ran on one CPU. Record where each has its own",
        _ => "they took turns, or ran only briefly. Record under more load, where each has its own CPU",
    };
    Some(format!("The target's threads were not seen to run at once: {cause}."))
}

/// How many of `samples`, which are in order of time, show two threads running at once: by one that follows its own
/// last within a period with another's between them, or by a thread's first that follows another's closely on another
/// CPU. A first sample ends a whole period of running, whereas a later one may come right after a hand-over.
/// `last_times` holds each thread's latest sample.
fn count_overlaps<Task: Copy + Eq + Hash>(
    samples: &[(Timestamp, Task, Option<Cpu>)],
    period: u64,
    last_times: &mut FxHashMap<Task, Timestamp>,
) -> usize {
    last_times.extend(samples.first().map(|(time, task, _)| (*task, *time)));
    let overlaps = |pair: &&[(Timestamp, Task, Option<Cpu>)]| {
        let ((other_time, other, other_cpu), (time, task, cpu)) = (pair[0], pair[1]);
        let is_elsewhere = cpu.zip(other_cpu).is_some_and(|(cpu, other)| cpu != other);
        let ran_meanwhile = match last_times.insert(task, time) {
            Some(last) => time.0.abs_diff(last.0) < period + period / 4,
            None => is_elsewhere && time.0 - other_time.0 < period / 4,
        };
        task != other && ran_meanwhile
    };
    samples.windows(2).filter(overlaps).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(batches: &[&[(u64, u32, u32)]]) -> usize {
        let mut last_times = FxHashMap::default();
        let in_batch = |batch: &&[(u64, u32, u32)]| {
            let samples: Vec<_> =
                batch.iter().map(|&(time, tid, cpu)| (Timestamp(time), tid, Some(Cpu(cpu)))).collect();
            count_overlaps(&samples, 100, &mut last_times)
        };
        batches.iter().map(in_batch).sum()
    }

    #[test]
    fn threads_that_share_a_cpu_or_take_turns_do_not_overlap() {
        assert_eq!(count(&[&[(0, 1, 0), (50, 2, 1), (100, 1, 0), (150, 2, 1)]]), 2);
        assert_eq!(count(&[&[(0, 1, 0), (10, 2, 0), (200, 1, 0), (210, 2, 0)]]), 0);
        assert_eq!(count(&[&[(0, 1, 0), (100, 1, 0), (180, 2, 1), (280, 2, 1)]]), 0);
    }

    #[test]
    fn close_samples_on_two_cpus_are_an_overlap_of_new_threads_and_a_hand_over_of_old_ones() {
        assert_eq!(count(&[&[(0, 1, 0), (10, 2, 1), (200, 3, 0), (210, 4, 1)]]), 2);
        assert_eq!(
            count(&[&[(0, 1, 0), (100, 2, 1), (290, 1, 0), (310, 2, 1)], &[(490, 1, 0), (510, 2, 1)]]),
            0
        );
    }
}
