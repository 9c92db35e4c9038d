//! stallscope beside perf, in one run. `scripts/bench` starts this, and `docs/performance.md`
//! explains each row. Arguments choose parts, by the names in `main`.

mod gl;
mod sched;
mod sharing;
mod trace;
mod views;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

const OURS: &str = env!("CARGO_BIN_EXE_stallscope");
const WORKLOAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/workload.cpp");
const PERF_DWARF: &str = "perf record -q -F 4000 --call-graph dwarf -z";
const MIB: f64 = (1 << 20) as f64;

/// What a command cost, its children included.
#[derive(Clone, Copy)]
struct Cost {
    cpu_seconds: f64,
    peak_mib: f64,
}

struct Bench<'a> {
    directory: &'a Path,
    missed: bool,
}

/// The workload, running until this is dropped.
struct Target(Child);

impl Drop for Target {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn typical(costs: &[Cost]) -> Cost {
    Cost {
        cpu_seconds: median(costs.iter().map(|cost| cost.cpu_seconds).collect()),
        peak_mib: median(costs.iter().map(|cost| cost.peak_mib).collect()),
    }
}

impl Bench<'_> {
    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ').map(|word| match word {
            "stallscope" => OURS,
            "WORKLOAD" => WORKLOAD,
            word => word,
        });
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .args(words)
            .current_dir(self.directory)
            .env("HOME", self.directory)
            .env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Runs `line`, with its output in the file `out`.
    fn run(&self, line: &str) -> Result<Cost> {
        let (out, errors) = (File::create(self.directory.join("out"))?, self.directory.join("errors"));
        let child = self.command(line).stdout(out).stderr(File::create(&errors)?).spawn();
        let ended = child.with_context(|| format!("cannot run `{line}`"))?.wait4()?;
        ensure!(ended.status.success(), "`{line}` failed: {}", fs::read_to_string(errors)?);
        let usage = ended.rusage;
        Ok(Cost {
            cpu_seconds: (usage.utime + usage.stime).as_secs_f64(),
            peak_mib: usage.maxrss as f64 / MIB,
        })
    }

    fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(self.directory.join("out"))?)
    }

    fn start(&self, program: &str) -> Result<Target> {
        Ok(Target(Command::new(self.directory.join(program)).arg("work").stdout(Stdio::null()).spawn()?))
    }

    fn record(&self, arguments: &str) -> Result<Cost> {
        let _ = fs::remove_file(self.directory.join("ours.rawdata"));
        self.run(&format!("stallscope record -f 4000 -o ours.rawdata {arguments}"))
    }

    /// The samples and lost samples of a file.
    fn counts(&self, file: &str) -> Result<String> {
        self.run(&format!("stallscope report -t quality --json {file}"))?;
        let report: serde_json::Value = serde_json::from_str(&self.output()?)?;
        Ok(format!(
            "{} samples, {} lost, {} whole stacks",
            report["samples"], report["lost"], report["complete"]
        ))
    }

    /// Prints a row. The goal is met if `theirs` is at least `factor` times `ours`.
    fn row(&mut self, what: &str, unit: &str, ours: f64, theirs: f64, factor: f64) -> Result<()> {
        let is_met = theirs >= factor * ours;
        self.missed |= !is_met;
        let verdict = if is_met { "met" } else { "MISSED" };
        let ratio = theirs / ours;
        Ok(writeln!(
            io::stdout(),
            "{what:44} {ours:9.3} {theirs:9.3} {unit:4} {ratio:8.2} {factor:6.2}  {verdict}"
        )?)
    }

    fn remark(&self, text: &str) -> Result<()> {
        Ok(writeln!(io::stdout(), "  {text}")?)
    }

    fn recording(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        let pid = target.0.id();
        let (mut ours, mut perfs) = (Vec::new(), Vec::new());
        for _ in 0..3 {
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

    fn group(&mut self) -> Result<()> {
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

    fn overhead(&mut self) -> Result<()> {
        const SECONDS: f64 = 0.5;
        let target = format!("./plain gaps {SECONDS}");
        let taken =
            |_: Cost| Ok::<f64, anyhow::Error>(self.output()?.lines().next().unwrap_or_default().parse()?);
        let (mut alone, mut ours, mut perfs) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..31 {
            alone.push(taken(self.run(&target)?)?);
            ours.push(taken(self.record(&format!("-- {target}"))?)?);
            perfs.push(taken(self.run(&format!("{PERF_DWARF} -o perf.data -- {target}"))?)?);
        }
        let alone = median(alone);
        let percent = |taken: Vec<f64>| 100.0 * (median(taken) - alone) / SECONDS;
        self.row("Time taken from the target", "%", percent(ours), percent(perfs), 1.0 / 1.15)
    }

    fn memory(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        let short = self.record(&format!("-t 0 -d 10 -p {}", target.0.id()))?.peak_mib;
        let long = self.record(&format!("-t 0 -d 100 -p {}", target.0.id()))?.peak_mib;
        self.row("Recorder's memory in 10 s, against 100 MiB", "MiB", short, 100.0, 1.0)?;
        self.row("Recorder's memory in 100 s, against 10 s", "MiB", long, short, 1.0 / 1.1)
    }

    fn compare_reports(&mut self, what: &str, ours: &str, perfs: &str, factor: f64) -> Result<()> {
        let ours =
            (0..3).map(|_| self.run(&format!("stallscope report {ours}"))).collect::<Result<Vec<_>>>()?;
        let (ours, perf) = (typical(&ours), self.run(&format!("perf report --stdio {perfs}"))?);
        self.row(&format!("{what}: CPU"), "s", ours.cpu_seconds, perf.cpu_seconds, factor)?;
        self.row(&format!("{what}: memory"), "MiB", ours.peak_mib, perf.peak_mib, 1.0)
    }

    fn import(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        self.run(&format!(
            "perf record -q -F 4000 --call-graph dwarf -o dwarf.data -p {} -- sleep 10",
            target.0.id()
        ))?;
        drop(target);
        let targets = [self.start("framed")?, self.start("framed")?];
        let pids = format!("{},{}", targets[0].0.id(), targets[1].0.id());
        self.run(&format!(
            "perf record -q -e cpu-clock -F 20000 -m 16M -g -o million.data -p {pids} -- sleep 28"
        ))?;
        self.run(&format!("perf record -q -F 2000 -o flat.data -p {pids} -- sleep 10"))?;
        drop(targets);
        self.compare_reports("perf.data with stack copies", "-t tree dwarf.data", "-i dwarf.data", 10.0)?;
        self.compare_reports("perf.data with -g", "-t tree million.data", "-i million.data", 3.0)?;
        self.compare_reports("perf.data by line", "-t lines flat.data", "--sort srcline -i flat.data", 30.0)?;
        self.remark(&format!("with -g: {}", self.counts("million.data")?))
    }
}

fn main() -> Result<ExitCode> {
    let parts: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_chosen = |part: &str| parts.is_empty() || parts.iter().any(|chosen| chosen == part);
    let directory = tempfile::tempdir()?;
    let mut bench = Bench { directory: directory.path(), missed: false };
    bench.run("c++ -std=c++17 -pthread -O2 -g -fomit-frame-pointer WORKLOAD -o plain")?;
    bench.run("c++ -std=c++17 -pthread -O2 -g -fno-omit-frame-pointer WORKLOAD -o framed")?;
    writeln!(io::stdout(), "{:44} {:>9} {:>9} {:4} {:>8} {:>6}", "", "ours", "against", "", "ratio", "goal")?;
    is_chosen("record").then(|| bench.recording()).transpose()?;
    is_chosen("group").then(|| bench.group()).transpose()?;
    is_chosen("overhead").then(|| bench.overhead()).transpose()?;
    is_chosen("memory").then(|| bench.memory()).transpose()?;
    is_chosen("import").then(|| bench.import()).transpose()?;
    is_chosen("sharing").then(|| bench.sharing()).transpose()?;
    is_chosen("trace").then(|| bench.trace()).transpose()?;
    is_chosen("redis").then(|| bench.redis()).transpose()?;
    is_chosen("sched").then(|| bench.sched()).transpose()?;
    is_chosen("serve").then(|| bench.serve()).transpose()?;
    is_chosen("gl").then(|| bench.gl()).transpose()?;
    is_chosen("html").then(|| bench.html()).transpose()?;
    is_chosen("top").then(|| bench.top()).transpose()?;
    Ok(if bench.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
