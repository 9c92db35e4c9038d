//! Each thread's part in the program's work, which says how much its waits can delay the program.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{StackId, ThreadKey};

use super::class::Class;
use super::episodes::Episodes;
use crate::Profile;
use crate::running::for_each_running;

/// Threads take part in the work from this share of it.
const NOTABLE_SHARE: f64 = 0.05;
/// More threads than these can use that much just by waking up to find nothing to do.
const FEW_THREADS: usize = 8;
const FEWEST_SAMPLES: u64 = 3;

#[derive(Clone, Copy, Default)]
struct Effort {
    on_cpu: Duration,
    samples: u64,
    /// Those of them that are not in a call in which threads wait for something to do.
    working_samples: u64,
}

impl std::ops::AddAssign for Effort {
    fn add_assign(&mut self, more: Self) {
        self.on_cpu = self.on_cpu.saturating_add(more.on_cpu);
        self.samples += more.samples;
        self.working_samples += more.working_samples;
    }
}

/// That of the whole recording, so that a filter does not change whether a thread is idle.
#[derive(Default)]
pub(crate) struct Work {
    threads: FxHashMap<ThreadKey, Effort>,
    total: Effort,
}

impl Work {
    pub(super) fn of(profile: &Profile<'_>, episodes: &Episodes, classes: &[Class]) -> Self {
        let (recording, mut work) = (profile.recording, Self::default());
        let caller = |stack: StackId| crate::site::own_entry(profile, stack);
        let waits = episodes
            .all
            .iter()
            .zip(classes)
            .filter(|(_, class)| !matches!(class, Class::Stall(_) | Class::Reply(_) | Class::JvmPause));
        let waiting_calls: FxHashSet<StackId> = waits.map(|(episode, _)| caller(episode.stack)).collect();
        let mut sampled_time: FxHashMap<ThreadKey, Duration> = FxHashMap::default();
        for_each_running(profile, |_, sample, time| {
            let thread = recording.threads[sample.thread].key();
            let effort = work.threads.entry(thread).or_default();
            effort.samples += 1;
            effort.working_samples += u64::from(!waiting_calls.contains(&caller(sample.stack)));
            let sum = sampled_time.entry(thread).or_default();
            *sum = sum.saturating_add(time);
        });
        for (thread, spent) in
            profile.passes().flat_map(|pass| pass.times()).flat_map(|interval| interval.threads)
        {
            let on_cpu = Duration::from_nanos(spent.on_cpu);
            *work.threads.entry(recording.threads[thread].key()).or_default() +=
                Effort { on_cpu, ..Effort::default() };
        }
        for (thread, effort) in &mut work.threads {
            // The kernel's account of a thread that lived for a moment was never read.
            if effort.on_cpu.is_zero() {
                effort.on_cpu = sampled_time.get(thread).copied().unwrap_or_default();
            }
            work.total += *effort;
        }
        work
    }

    fn sum<'t>(&self, threads: impl IntoIterator<Item = &'t ThreadKey>) -> Effort {
        let mut sum = Effort::default();
        threads.into_iter().filter_map(|thread| self.threads.get(thread)).for_each(|effort| sum += *effort);
        sum
    }

    pub(super) fn on_cpu(&self, threads: &FxHashSet<ThreadKey>) -> Duration {
        self.sum(threads).on_cpu
    }

    pub(crate) fn has_nothing_run(&self) -> bool {
        self.total.on_cpu.is_zero()
    }

    /// The part of the target's time on a CPU that `threads` have.
    pub(crate) fn share<'t>(&self, threads: impl IntoIterator<Item = &'t ThreadKey>) -> f64 {
        if self.has_nothing_run() {
            0.0
        } else {
            self.sum(threads).on_cpu.div_duration_f64(self.total.on_cpu)
        }
    }

    /// Whether samples show them doing more than to go to sleep and wake up.
    pub(crate) fn does_work(&self, threads: &FxHashSet<ThreadKey>) -> bool {
        let Effort { samples, working_samples, .. } = self.sum(threads);
        working_samples >= FEWEST_SAMPLES.max(samples / 4)
    }

    /// Whether they take part in the work.
    pub(super) fn is_notable(&self, threads: &FxHashSet<ThreadKey>) -> bool {
        let running = threads.iter().filter(|thread| !self.sum([*thread]).on_cpu.is_zero());
        self.share(threads) >= NOTABLE_SHARE && (running.count() <= FEW_THREADS || self.does_work(threads))
    }
}
