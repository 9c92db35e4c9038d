//! Counts what a closure costs: `cargo run --example count [EVENTS]`.
#![allow(clippy::print_stdout)]

use stallscope_events::{Counters, Result, Target};

fn main() -> Result<()> {
    let events = std::env::args().nth(1).unwrap_or("{task-clock,page-faults}".to_owned());
    let mut counters = Counters::open(&events, &Target::ThisThread)?;
    let (numbers, counts) = counters.measure(|| (0..1_000_000u64).collect::<Vec<_>>())?;
    println!("Making {} numbers took:", numbers.len());
    for count in counts {
        match count.value() {
            Some(value) => println!(
                "{value:>12} {} (counted {:.0}% of the time)",
                count.event(),
                100.0 * count.running()
            ),
            None => println!("{:>12} {} never got a counter", "-", count.event()),
        }
    }
    Ok(())
}
