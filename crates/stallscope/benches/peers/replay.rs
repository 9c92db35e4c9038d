//! How many saved captures the unwinder gets through in a second, on one thread and on two.

use std::fs::File;
use std::time::Instant;

use anyhow::{Result, ensure};
use stallscope_binaries::find::{Finder, Places};
use stallscope_host::Host;
use stallscope_perf::file::PerfFile;
use stallscope_perf::{Mode, Record, Sample, Task, UserRegisters, UserStack};
use stallscope_recording::StackId;
use stallscope_stacks::{LiveMachine, Stacks};
use stallscope_types::{Address, Pid, Timestamp};

use super::{Bench, median};

/// About as many as a recorder that has fallen behind takes on at once.
const CAPTURES_IN_A_ROUND: usize = 2000;
const REPLAYS: usize = 41;
/// Those of x86-64 that stallscope leaves out: the flags and the segment registers.
const SKIPPED_REGISTERS: std::ops::Range<u8> = if cfg!(target_arch = "x86_64") { 9..16 } else { 0..0 };

struct Saved {
    task: Task,
    ip: Address,
    time: Timestamp,
    registers: Vec<[u8; 8]>,
    stack: Vec<u8>,
}

impl Saved {
    fn of(sample: &Sample<'_>) -> Option<Self> {
        let (registers, stack) = sample.registers.zip(sample.stack).filter(|_| sample.mode == Mode::User)?;
        let values = (0..=32)
            .filter(|number| !SKIPPED_REGISTERS.contains(number))
            .filter_map(|number| registers.get(number));
        let (registers, stack) = (values.map(u64::to_ne_bytes).collect(), stack.bytes.to_vec());
        Some(Self { task: sample.task, ip: sample.ip, time: sample.time, registers, stack })
    }

    fn sample(&self) -> Sample<'_> {
        let mut sample = Sample::bare(self.task, Mode::User, self.ip, self.time, None);
        sample.registers = Some(UserRegisters::native(&self.registers, true));
        sample.stack = Some(UserStack::of(&self.stack));
        sample
    }
}

/// Returns the stacks of the captures, and how many that were in a second.
fn replay(
    stacks: &mut Stacks,
    machine: &mut LiveMachine,
    saved: &[Saved],
    threads: usize,
) -> (Vec<Option<StackId>>, f64) {
    let (started, mut found) = (Instant::now(), Vec::with_capacity(saved.len()));
    for round in saved.chunks(CAPTURES_IN_A_ROUND) {
        if threads > 1 {
            stacks.unwind_ahead(machine, &Vec::from_iter(round.iter().map(Saved::sample)), threads);
        }
        found
            .extend(round.iter().map(|saved| stacks.stack(machine, &saved.sample()).map(|(stack, _)| stack)));
    }
    (found, saved.len() as f64 / started.elapsed().as_secs_f64())
}

impl Bench {
    pub(super) fn replay(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        self.run(&format!(
            "perf record -q -F 4000 --call-graph dwarf -o perf.data -p {} -- sleep 10",
            target.0.id()
        ))?;
        let pid = rustix::process::Pid::from_child(&target.0);
        rustix::process::kill_process(pid, rustix::process::Signal::STOP)?;
        let mut saved = Vec::new();
        PerfFile::open(File::open(self.directory.join("perf.data"))?)?.read(|_, _, record| {
            saved.extend(if let Record::Sample(sample) = record { Saved::of(&sample) } else { None });
        })?;
        let mut machine = LiveMachine::new(Finder::new(Host::system(), Places::default()), false);
        let mut stacks = Stacks::default();
        stacks.scan_process(&mut machine, Pid(target.0.id()));
        let (expected, first) = replay(&mut stacks, &mut machine, &saved, 1);
        let mut rates = [Vec::new(), Vec::new()];
        for threads in [1, 2].into_iter().cycle().take(2 * REPLAYS) {
            let (found, rate) = replay(&mut stacks, &mut machine, &saved, threads);
            ensure!(found == expected, "the stacks differ on {threads} threads");
            rates[threads - 1].push(rate);
        }
        let [one, two] = rates.map(median);
        self.row("300,000 captures a second, against one thread", "k/s", 300.0, one / 1e3, 1.0)?;
        self.row("One thread, against two", "k/s", one / 1e3, two / 1e3, 1.7)?;
        self.remark(&format!(
            "{} captures; {:.0},000 a second the first time, with no rule known",
            saved.len(),
            first / 1e3
        ))
    }
}
