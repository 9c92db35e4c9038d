//! What the memory pass costs its target, and how fast its accesses are analysed.

use std::fs::File;

use anyhow::{Result, ensure};
use stallscope_recording::{
    Access, Accesses, Data, MemorySetup, MemorySource, PassKind, Region, Sighting, Tables, Thread, Writer,
};
use stallscope_types::{Address, Cpu, Direction, Pid, Supplier, Tid, Timestamp};

use super::{Bench, median, typical};

const THREADS: u64 = 16;
const BATCH: u64 = 25_000;

impl Bench {
    pub(super) fn sharing(&mut self) -> Result<()> {
        const SECONDS: f64 = 2.0;
        let target = format!("./plain sharing {SECONDS}");
        self.record("-- ./plain sharing 0.2")?;
        let taken = |line: &str| {
            Ok::<f64, anyhow::Error>(
                self.run(line).and_then(|_| self.output())?.lines().next().unwrap_or_default().parse()?,
            )
        };
        let (mut alone, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..7 {
            alone.push(taken(&target)?);
            ours.push(taken(&format!("stallscope record -m -i ours.rawdata -- {target}"))?);
            ensure!(
                self.output()?.contains("Possible false sharing"),
                "the pass missed the workload's false sharing"
            );
        }
        self.row(
            "Time taken by the memory pass, against 15%",
            "%",
            100.0 * (median(ours) - median(alone)) / SECONDS,
            15.0,
            1.0,
        )?;
        let (small, large) = (self.analysis(2_000_000)?, self.analysis(20_000_000)?);
        self.row("Analysis of 2 million accesses, against 1 s", "s", small, 1.0, 1.0)?;
        self.row("Analysis of 20 million, against 10 times 2", "s", large, 10.0 * small, 1.0 / 1.2)
    }

    /// The CPU time of a report on `count` accesses. Half go to 32 contended lines, and half all over a gigabyte.
    fn analysis(&self, count: u64) -> Result<f64> {
        let writer =
            Writer::create(File::create(self.directory.join("accesses.rawdata"))?, PassKind::MEMORY)?;
        let (mut tables, mut data) = (Tables::default(), Data::default());
        let thread = |tid: u32| Thread {
            pid: Pid(1),
            tid: Tid(tid),
            name: String::new(),
            process_name: String::new(),
            ..Thread::default()
        };
        let threads: Vec<_> = (1..=THREADS as u32).map(|tid| tables.threads.push(thread(tid))).collect();
        let region = data.regions.push(Region::default());
        writer.write(&MemorySetup { source: MemorySource::Spe, line_size: 64, period: None, hit_cost: None });
        writer.write(&tables);
        writer.write(&data);
        let access = |index: u64| {
            let (thread, random) = (index % THREADS, index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20);
            let address = if random & 1 == 0 {
                64 * (random >> 1 & 31) + 4 * thread
            } else {
                random >> 1 & 0x3fff_fffc
            };
            Access {
                time: Timestamp(1 + 1000 * index),
                thread: threads[thread as usize],
                cpu: Some(Cpu(thread as u32)),
                stack: Default::default(),
                ip: Address(0x40_0000 + (random >> 32 & 0xffc)),
                region,
                address: Address(address),
                size: 4,
                direction: if random >> 8 & 3 == 0 { Direction::Write } else { Direction::Read },
                sighting: Sighting::Sampled,
                sweeps: false,
                latency: (random >> 10 & 0xff) as u32,
                supplier: Supplier::Ordinary,
            }
        };
        for first in (0..count).step_by(BATCH as usize) {
            writer.write(&Accesses {
                bursts: Vec::new(),
                found: (first..first + BATCH).map(access).collect(),
                unresolved: Vec::new(),
            });
        }
        writer.end(Timestamp(1000 * count));
        writer.check()?;
        let costs = (0..3)
            .map(|_| self.run("stallscope report -t memory accesses.rawdata"))
            .collect::<Result<Vec<_>>>()?;
        ensure!(self.output()?.contains("False sharing:"), "the analysis missed the contended lines");
        Ok(typical(&costs).cpu_seconds)
    }
}
