//! Prints a process's hottest addresses: `cargo run --example sample PID`.
#![allow(clippy::print_stdout)]

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use stallscope_events::{Record, Sampler, Target};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pid = std::env::args().nth(1).ok_or("give the pid of a process")?.parse()?;
    let mut sampler = Sampler::builder("cpu-clock").frequency(999).open(&Target::Process(pid))?;
    let (mut samples, mut lost) = (HashMap::<u64, u64>::new(), 0);
    let end = Instant::now() + Duration::from_secs(1);
    sampler.start()?;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        match sampler.next_record(left)? {
            Some(Record::Sample(sample)) => *samples.entry(sample.ip()).or_default() += 1,
            Some(Record::Lost { count, .. }) => lost += count,
            _ => {}
        }
    }
    let mut hottest: Vec<_> = samples.into_iter().collect();
    hottest.sort_by_key(|(_, count)| Reverse(*count));
    hottest.iter().take(10).for_each(|(address, count)| println!("{count:>6} {address:#x}"));
    println!("{lost:>6} lost");
    Ok(())
}
