//! What events that threads inherit will cost, worked out before any is opened.
//!
//! Each thread has each event once on each CPU. The kernel copies them all for every thread that the target starts.

use std::time::Duration;

use stallscope_host::Host;
use stallscope_perf::event::Group;
use stallscope_types::{Cpu, Pid, brief};

use crate::target_set::family_of;

/// These three were measured on an x86-64 virtual machine.
const OPENING: Duration = Duration::from_micros(6);
const INHERITING: Duration = Duration::from_nanos(1700);
const KERNEL_BYTES: usize = 1536;

/// With more, starting a thread takes about ten times as long as it would.
const MOST_FOR_A_THREAD: usize = 512;
const MOST_IN_ALL: usize = 100_000;

/// The events of a target.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InheritedEvents {
    threads: usize,
    for_each_thread: usize,
}

/// How many threads `roots` and their descendants have. A command starts with one.
pub(crate) fn count_threads(host: &Host, roots: &[Pid]) -> usize {
    let family = family_of(host, roots).unwrap_or_default();
    family
        .into_iter()
        .map(|pid| host.process(pid).threads().map_or(0, |threads| threads.len()))
        .sum::<usize>()
        .max(1)
}

impl InheritedEvents {
    /// Those for `groups`, with the one that records mappings and tasks.
    pub(crate) fn new(groups: &[Group], cpus: &[Cpu], threads: usize) -> Self {
        let on = |cpu: &Cpu| 1 + groups.iter().flatten().filter(|event| event.on(*cpu).is_some()).count();
        Self { threads, for_each_thread: cpus.iter().map(on).sum() }
    }

    /// What they cost in words, if that is enough to burden the target.
    pub(crate) fn burden(self) -> Option<String> {
        let all = self.threads * self.for_each_thread;
        (self.for_each_thread > MOST_FOR_A_THREAD || all > MOST_IN_ALL).then(|| format!(
            "{all} events, which take about {} to open and {} MiB of the kernel's memory, and add {} to the start of each \
             new thread",
            brief(OPENING.mul_f64(all as f64)),
            (all * KERNEL_BYTES).div_ceil(1 << 20),
            brief(INHERITING.mul_f64(self.for_each_thread as f64))
        ))
    }
}

#[cfg(test)]
mod tests {
    use stallscope_perf::event::{Encoding, Event};

    use super::*;

    fn burden(events: usize, cpus: u32, threads: usize) -> Option<String> {
        let event = Event { encodings: vec![Encoding::default()], ..Event::default() };
        InheritedEvents::new(&[vec![event; events]], &Vec::from_iter((0..cpus).map(Cpu)), threads).burden()
    }

    #[test]
    fn top_down_burdens_a_server_and_not_a_laptop_and_cycles_alone_only_with_many_threads() {
        assert_eq!([burden(18, 16, 200), burden(1, 128, 300)], [None, None]);
        assert!(burden(18, 128, 1).is_some() && burden(1, 128, 1000).is_some());
        let words = burden(18, 128, 1000).unwrap();
        assert!(
            words.starts_with("2432000 events") && words.contains("14.6 s") && words.contains("3563 MiB"),
            "{words}"
        );
    }
}
