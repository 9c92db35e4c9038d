//! Prints each second how long each cgroup has waited for a CPU: `cargo run --example latency [SECONDS]`, as root.
#![allow(clippy::print_stdout)]

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use stallscope_events::sched::{Event, Events};
use tokio::time::{Instant, interval_at};
use tokio_stream::StreamExt;

#[derive(Default)]
struct Waits {
    since: HashMap<u32, Duration>,
    totals: BTreeMap<PathBuf, Duration>,
}

impl Waits {
    fn add(&mut self, event: Event) {
        match event {
            Event::Wakeup { time, task, .. } => _ = self.since.entry(task.tid()).or_insert(time),
            Event::Switch { time, from, preempted, to, .. } => {
                self.since.remove(&from.tid());
                self.since.extend(preempted.then_some((from.tid(), time)));
                if let Some((since, cgroup)) = self.since.remove(&to.tid()).zip(to.cgroup()) {
                    *self.totals.entry(cgroup.to_owned()).or_default() += time - since;
                }
            }
            Event::Lost { count, .. } => {
                println!("{count} events were lost");
                self.since.clear();
            }
            _ => {}
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut seconds_left: u64 = std::env::args().nth(1).map_or(Ok(5), |seconds| seconds.parse())?;
    let (mut events, mut waits) = (Events::of_machine()?.into_stream(), Waits::default());
    let second = Duration::from_secs(1);
    let mut ticks = interval_at(Instant::now() + second, second);
    while seconds_left > 0 {
        tokio::select! {
            Some(event) = events.next() => waits.add(event?),
            _ = ticks.tick() => {
                std::mem::take(&mut waits.totals).iter().for_each(|(cgroup, total)| println!("{total:>12.1?} {cgroup:?}"));
                println!();
                seconds_left -= 1;
            }
        }
    }
    Ok(())
}
