//! What recording costs, beside `perf record`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{Bench, MIB, Target, median, typical};

const PERF_DWARF: &str = "perf record -q -F 4000 --call-graph dwarf -z";
/// The cost of an interrupt drifts by half within seconds. In much shorter turns, the waking of a recorder's
/// threads at the start of each would count against it.
const TURN_SECONDS: f64 = 0.25;

/// The workload, which watches the clock when it is given a turn.
struct Watcher {
    /// The recorder, or the workload if it runs alone.
    leader: Target,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Watcher {
    fn start(mut command: Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        Ok(Self { leader: Target(child), input, output: BufReader::new(output) })
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.leader.0), signal)?)
    }

    /// Returns the seconds that were taken from it. The recorder is stopped between turns, so that all
    /// of its work falls in its own.
    fn turn(&mut self) -> Result<f64> {
        let mut line = String::new();
        self.signal(Signal::CONT)?;
        self.input.write_all(b"x")?;
        self.output.read_line(&mut line)?;
        self.signal(Signal::STOP)?;
        line.trim().parse().context("the workload printed no time")
    }

    fn finish(mut self) -> Result<()> {
        self.signal(Signal::CONT)?;
        drop(self.input);
        ensure!(self.leader.0.wait()?.success(), "the recording of the workload failed");
        Ok(())
    }
}

impl Bench {
    pub(super) fn recording(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        let pid = target.0.id();
        let (mut ours, mut perfs) = (Vec::new(), Vec::new());
        for _ in 0..7 {
            ours.push(self.record(&format!("-t 0 -d 10 -p {pid}"))?);
            perfs.push(self.run(&format!("{PERF_DWARF} -o perf.data -p {pid} -- sleep 10"))?);
        }
        drop(target);
        let (ours, perf) = (typical(&ours), typical(&perfs));
        let our_report = self.run("stallscope report -t tree ours.rawdata")?;
        let perf_report = self.run("perf report --stdio -i perf.data")?;
        let size =
            |file: &str| fs::metadata(self.directory.join(file)).map(|status| status.len() as f64 / MIB);
        let sizes = (size("ours.rawdata")?, size("perf.data")?);
        let totals = (ours.cpu_seconds + our_report.cpu_seconds, perf.cpu_seconds + perf_report.cpu_seconds);
        self.row("CPU of record and report", "s", totals.0, totals.1, 15.0)?;
        self.row("CPU of the recorder", "s", ours.cpu_seconds, perf.cpu_seconds, 1.0)?;
        self.row("File size", "MiB", sizes.0, sizes.1, 10.0)?;
        self.remark(&format!("ours: {}", self.counts("ours.rawdata")?))?;
        self.remark(&format!("perf: {}", self.counts("perf.data")?))
    }

    pub(super) fn group(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        let (mut plain, mut grouped) = (Vec::new(), Vec::new());
        // As many members as the largest top-down groups have.
        let group = "{cpu-clock,task-clock,faults,minor-faults,major-faults,cs,migrations,alignment-faults,emulation-faults}:S";
        for _ in 0..3 {
            plain.push(self.record(&format!("-t 0 -d 10 -e cpu-clock -p {}", target.0.id()))?);
            grouped.push(self.record(&format!("-t 0 -d 10 -e {group} -p {}", target.0.id()))?);
        }
        self.row(
            "Recorder's CPU with a group, against none",
            "s",
            typical(&grouped).cpu_seconds,
            typical(&plain).cpu_seconds,
            1.0 / 1.3,
        )
    }

    /// Side 0 runs alone, 1 under stallscope and 2 under perf.
    fn watcher(&self, side: usize, turn_seconds: f64) -> Result<Watcher> {
        let recorder = match side {
            0 => String::new(),
            1 => self.record_command("-- "),
            _ => format!("{PERF_DWARF} -o perf.data -- "),
        };
        Watcher::start(self.command(&format!("{recorder}./plain gaps {turn_seconds}")))
    }

    /// The share of its time that each side loses in recordings of ten seconds.
    fn taken_in_turns(&self) -> Result<[f64; 3]> {
        const ROUNDS: usize = 9;
        const TURNS: usize = 40;
        let mut taken = [0.0; 3];
        for _ in 0..ROUNDS {
            let mut watchers = Vec::new();
            for side in (0..3).cycle().take(3 * TURNS) {
                if watchers.len() == side {
                    watchers.push(self.watcher(side, TURN_SECONDS)?);
                }
                taken[side] += watchers[side].turn()?;
            }
            watchers.into_iter().try_for_each(Watcher::finish)?;
        }
        Ok(taken.map(|sum| sum / ((ROUNDS * TURNS) as f64 * TURN_SECONDS)))
    }

    /// The same in recordings so short that the recorder's start weighs, one after the other.
    fn taken_at_the_start(&self) -> Result<[f64; 3]> {
        const SECONDS: f64 = 0.5;
        let mut taken = [const { Vec::new() }; 3];
        for side in (0..3).cycle().take(3 * 31) {
            let mut watcher = self.watcher(side, SECONDS)?;
            taken[side].push(watcher.turn()? / SECONDS);
            watcher.finish()?;
        }
        Ok(taken.map(median))
    }

    pub(super) fn overhead(&mut self) -> Result<()> {
        let percents = |[alone, ours, perf]: [f64; 3]| [ours, perf].map(|side| 100.0 * (side - alone));
        let [ours, perf] = percents(self.taken_in_turns()?);
        self.remark(&format!("time taken from the target: {ours:.2}%, and {perf:.2}% by perf"))?;
        let [ours, perf] = percents(self.taken_at_the_start()?);
        self.remark(&format!("from one that lives for half a second: {ours:.2}% and {perf:.2}%"))
    }

    pub(super) fn memory(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        let short = self.record(&format!("-t 0 -d 10 -p {}", target.0.id()))?.peak_mib;
        let long = self.record(&format!("-t 0 -d 100 -p {}", target.0.id()))?.peak_mib;
        self.row("Recorder's memory in 10 s, against 100 MiB", "MiB", short, 100.0, 1.0)?;
        self.row("Recorder's memory in 100 s, against 10 s", "MiB", long, short, 1.0 / 1.1)
    }
}
