//! Summing waits by their kind, their object and their function.

use std::cmp::Reverse;
use std::hash::Hash;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Blocker, Pass, ThreadKey, WaitObject, Waker};

use super::chain::Chains;
use super::class::{Class, WaitKind};
use super::classify::is_write;
use super::episodes::{Episode, Episodes};
use super::gil::is_gil;
use super::holders::{Holder, holders};
use super::managed::is_in_event_loop;
use super::object::describe;
use super::purpose::purpose;
use crate::site::{Site, folded_stack, own_site};
use crate::{FunctionId, Profile, SaturatingSum};

/// The object of the waits of Java threads that their JVM has stopped.
pub(crate) const JVM_PAUSE: &str = "a pause of the JVM";

/// The waits of one kind, on one object, in one function.
#[derive(Clone, Debug)]
pub struct WaitRow<'a> {
    /// The kind.
    pub kind: WaitKind,
    /// The path, peer, process or variable.
    pub object: Option<String>,
    /// The nearest place in the user's own code.
    pub site: Site<'a>,
    /// The caller that says what the waits are for, if that function does not.
    pub purpose: Option<FunctionId>,
    /// The system call that most of the time was spent in; empty for none.
    pub call: String,
    /// Whether that writes.
    pub is_write: bool,
    /// Whether they waited for something to happen, and not to get in anywhere.
    pub is_event: bool,
    /// Whether they waited for Python's global interpreter lock.
    pub is_gil: bool,
    /// Whether most of the time was in a callback of an asyncio loop, which could run nothing else meanwhile.
    pub blocks_event_loop: bool,
    /// The sum of the waits.
    pub time: Duration,
    /// About how many there were.
    pub count: u64,
    /// The longest that was sampled.
    pub longest: Duration,
    /// When that began, from the start of its recording.
    pub longest_at: Duration,
    /// The name of the threads that have most of the time.
    pub thread_name: &'a str,
    /// All threads that waited.
    pub threads: FxHashSet<ThreadKey>,
    /// Their [folded](folded_stack) stacks, worst first. There is at least one.
    pub stacks: Vec<(Vec<FunctionId>, Duration)>,
    /// Who kept them waiting, worst first.
    pub holders: Vec<Holder<'a>>,
    /// The part of the time in which they kept others waiting in turn.
    pub(crate) holding_up: Duration,
    /// The indices of the episodes.
    pub(super) episodes: Vec<usize>,
}

/// The selected time of `episodes` for each key, worst first.
fn sum_by<'e, K: Hash + Ord>(
    episodes: impl Iterator<Item = &'e Episode>,
    key: impl Fn(&'e Episode) -> K,
) -> Vec<(K, Duration)> {
    sorted(episodes.map(|episode| (key(episode), Duration::from_nanos(episode.selected))))
}

fn sorted<K: Hash + Ord>(parts: impl Iterator<Item = (K, Duration)>) -> Vec<(K, Duration)> {
    let mut sums: FxHashMap<K, Duration> = FxHashMap::default();
    for (key, time) in parts {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(time);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    sums
}

/// Everything that is known of each episode.
#[derive(Clone, Copy)]
pub(super) struct Judged<'e> {
    pub(super) episodes: &'e Episodes,
    pub(super) classes: &'e [Class],
    pub(super) kinds: &'e [WaitKind],
    pub(super) chains: &'e Chains<'e>,
}

/// The process that ended a wait, as its name and its number.
fn waking_process(profile: &Profile<'_>, episode: &Episode) -> Option<(String, u32)> {
    Some(match &episode.wake_up.as_ref()?.waker {
        Waker::Thread(thread, _) => {
            let thread = &profile.recording.threads[*thread];
            (thread.process_name.clone(), thread.pid.0)
        }
        Waker::Outsider(pid, name) => (name.clone(), pid.0),
    })
}

fn is_anonymous_pipe(blocker: &Blocker) -> bool {
    matches!(&blocker.object, WaitObject::Pipe(name) if !name.starts_with('/'))
}

/// The program that ended most of the waiting in `episodes`, with its process or the number of its processes.
fn other_end<'e>(profile: &Profile<'_>, episodes: impl Iterator<Item = &'e Episode>) -> Option<String> {
    let sums = sum_by(episodes, |episode| waking_process(profile, episode));
    let mut processes = sums.into_iter().filter_map(|(process, _)| process);
    let (name, pid) = processes.next()?;
    Some(match processes.filter(|(other, _)| *other == name).count() {
        0 => format!("{name} (pid {pid})"),
        more => format!("{name} ({} processes)", more + 1),
    })
}

impl Judged<'_> {
    /// The rows of the episodes whose class is `wanted`, in no order.
    pub(super) fn rows<'a>(self, profile: &Profile<'a>, wanted: impl Fn(Class) -> bool) -> Vec<WaitRow<'a>> {
        let mut alike: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (index, episode) in self.episodes.all.iter().enumerate() {
            if episode.selected > 0 && wanted(self.classes[index]) {
                let is_for_process = self.kinds[index] == WaitKind::Child
                    && self.episodes.blockers[episode.blocker].call != "futex";
                let child =
                    is_for_process.then(|| waking_process(profile, episode)).flatten().map(|(name, _)| name);
                alike
                    .entry((self.kinds[index], episode.stack, episode.blocker, child))
                    .or_default()
                    .push(index);
            }
        }
        let mut groups: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for ((kind, stack, blocker, child), indices) in alike {
            let blocker = &self.episodes.blockers[blocker];
            // The pipes of a script are many, and each lives for a moment.
            let program = (kind.is_stall() && is_anonymous_pipe(blocker)).then(|| {
                indices.iter().find_map(|index| waking_process(profile, &self.episodes.all[*index]))
            });
            let process = child.or(program.flatten().map(|(name, _)| name));
            let pause = (self.classes[indices[0]] == Class::JvmPause).then(|| JVM_PAUSE.to_owned());
            let object = pause.or(process).or_else(|| describe(blocker, !kind.is_stall()));
            let function = own_site(profile, stack).1.function;
            let caller = purpose(profile, function, &folded_stack(profile, stack));
            groups.entry((kind, object, caller, function)).or_default().extend(indices);
        }
        let passes: Vec<&Pass> = profile.passes().collect();
        groups
            .into_iter()
            .filter_map(|((kind, object, caller, _), indices)| {
                self.row(profile, &passes, (kind, object, caller), indices)
            })
            .collect()
    }

    fn row<'a>(
        self,
        profile: &Profile<'a>,
        passes: &[&Pass],
        (kind, object, purpose): (WaitKind, Option<String>, Option<FunctionId>),
        mut indices: Vec<usize>,
    ) -> Option<WaitRow<'a>> {
        indices.sort_unstable();
        let (threads, own) =
            (&profile.recording.threads, || indices.iter().map(|index| &self.episodes.all[*index]));
        let by_stack = sum_by(own(), |episode| episode.stack);
        let blocker = &self.episodes.blockers[sum_by(own(), |episode| episode.blocker).first()?.0];
        let longest = own().max_by_key(|episode| episode.length())?;
        let mut holders = if kind.is_stall() && self.classes[*indices.first()?] != Class::JvmPause {
            holders(profile, self.episodes, self.chains, &indices)
        } else {
            Vec::new()
        };
        // Disks are served by kernel threads, which keep nobody waiting.
        holders.retain(|holder| {
            holder.is_target || matches!(kind, WaitKind::Lock | WaitKind::Socket | WaitKind::Pipe)
        });
        let is_anonymous = is_anonymous_pipe(blocker)
            || object.is_none() && matches!(blocker.object, WaitObject::Socket { .. });
        let other_end = (is_anonymous && kind.is_stall()).then(|| other_end(profile, own())).flatten();
        let waiters: FxHashSet<ThreadKey> = own().map(|episode| threads[episode.thread].key()).collect();
        Some(WaitRow {
            kind,
            object: other_end.or(object),
            site: own_site(profile, by_stack.first()?.0).1,
            purpose,
            call: blocker.call.clone(),
            is_write: is_write(blocker),
            is_event: matches!(self.classes[*indices.first()?], Class::Event(_)),
            is_gil: is_gil(blocker),
            blocks_event_loop: kind.is_stall() && is_in_event_loop(profile, by_stack.first()?.0),
            time: by_stack.iter().map(|(_, time)| *time).saturating_sum(),
            count: (own().map(Episode::count).sum::<f64>().round() as u64).max(waiters.len() as u64),
            longest: Duration::from_nanos(longest.length()),
            longest_at: longest.start.since(passes[longest.pass as usize].start),
            thread_name: sum_by(own(), |episode| threads[episode.thread].name.as_str()).first()?.0,
            threads: waiters,
            stacks: sorted(by_stack.iter().map(|(stack, time)| (folded_stack(profile, *stack), *time))),
            holders,
            holding_up: Duration::ZERO,
            episodes: indices,
        })
    }
}

/// Stalls first, then waits for children, and last idle threads; each with the longest first.
pub(super) fn sort(rows: &mut [WaitRow<'_>]) {
    let group = |row: &WaitRow<'_>| row.kind.max(WaitKind::Other);
    rows.sort_by(|a, b| {
        (group(a), Reverse(a.time), a.site, a.purpose, &a.object).cmp(&(
            group(b),
            Reverse(b.time),
            b.site,
            b.purpose,
            &b.object,
        ))
    });
}
