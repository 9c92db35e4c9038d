//! What sampling allocations costs a program that does little else, beside heaptrack, and what it costs the recorder.

use anyhow::{Context, Result};

use super::{Bench, median};

const ROUNDS: u64 = 100_000_000;
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/allocates.cpp");

impl Bench {
    pub(super) fn heap(&mut self) -> Result<()> {
        self.run(&format!("c++ -std=c++17 -pthread -O2 -g {SOURCE} -o allocates"))?;
        let record = |rounds: u64| {
            let _ = std::fs::remove_file(self.directory.join("heap.rawdata"));
            format!("stallscope record --heap -o heap.rawdata -- ./allocates loop {rounds}")
        };
        // The loop says how long it took.
        let seconds = |line: &str| -> Result<f64> {
            self.run(line)?;
            self.output()?.lines().find_map(|line| line.parse().ok()).context("the loop gave no time")
        };
        let (mut alone, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..11 {
            alone.push(seconds(&format!("./allocates loop {ROUNDS}"))?);
            ours.push(seconds(&record(ROUNDS))?);
        }
        let heaptrack = 10.0 * seconds(&format!("heaptrack -o heaptrack ./allocates loop {}", ROUNDS / 10))?;
        let (short, long) =
            (self.run(&record(5 * ROUNDS))?.peak_mib, self.run(&record(50 * ROUNDS))?.peak_mib);
        let (alone, ours) = (median(alone), median(ours));
        self.row("A loop of allocations with --heap, and alone", "s", ours, alone, 1.0 / 1.15)?;
        self.row("The same, against heaptrack", "s", ours, heaptrack, 1.0)?;
        self.remark(&format!("{:.2} and {:.0} times as long as alone", ours / alone, heaptrack / alone))?;
        self.row("Recorder's memory, in a run 10 times as long", "MiB", long, short, 1.0 / 1.1)
    }
}
