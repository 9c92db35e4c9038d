//! Loads that strain the recorder. Each sample that the target's CPU time calls for must be in the file or
//! be counted as lost, and the recorder's memory must stay bounded.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{Bench, Target};

const MAX_MIB: f64 = 256.0;
/// The kernel drops what is left of a period when a thread ends or execs, and its accounting has its own error.
const MIN_ACCOUNTED: f64 = 0.85;
/// In percent.
const MAX_LOST: f64 = 0.1;
const MIN_WHOLE: f64 = 98.0;

/// A recorder that has ended.
struct Run {
    /// Its peak memory in MiB until each moment.
    peaks: Vec<f64>,
    cpu_seconds: f64,
    /// The CPU time of the command that it ran.
    command_seconds: f64,
}

/// Whether a process has ended, and the CPU seconds of itself and of its children.
pub(super) fn state(target: &Target) -> Result<(bool, [f64; 2])> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", target.0.id()))?;
    let fields: Vec<_> = stat.split(' ').collect();
    let seconds = |at: usize| -> Result<f64> {
        let ticks = fields[at].parse::<f64>()? + fields[at + 1].parse::<f64>()?;
        Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
    };
    Ok((fields[2] == "Z", [seconds(13)?, seconds(15)?]))
}

fn peak_mib(target: &Target) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", target.0.id())).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

impl Bench {
    /// Starts a workload, and waits until it says that it is ready.
    pub(super) fn start_ready(&self, line: &str) -> Result<Target> {
        let mut target = Target(self.command(line).stdout(Stdio::piped()).spawn()?);
        BufReader::new(target.0.stdout.take().context("no pipe")?).read_line(&mut String::new())?;
        Ok(target)
    }

    /// Records, and calls `meanwhile` once. `wait4` would give the memory of the command too, so this polls.
    fn watch(&self, arguments: &str, meanwhile: impl FnOnce(Pid) -> Result<()>) -> Result<Run> {
        let _ = fs::remove_file(self.directory.join("ours.rawdata"));
        let errors = self.directory.join("errors");
        let mut command = self.command(&format!("stallscope record -t 0 -o ours.rawdata {arguments}"));
        command.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
        let mut recorder = Target(command.stdout(Stdio::null()).stderr(File::create(&errors)?).spawn()?);
        meanwhile(Pid::from_child(&recorder.0))?;
        let mut peaks = Vec::new();
        loop {
            if let (true, [cpu_seconds, command_seconds]) = state(&recorder)? {
                ensure!(recorder.0.wait()?.success(), "the recorder failed: {}", fs::read_to_string(errors)?);
                return Ok(Run { peaks, cpu_seconds, command_seconds });
            }
            peaks.extend(peak_mib(&recorder));
            sleep(Duration::from_millis(50));
        }
    }

    /// Gives the percentages of samples that were lost, and of stacks that are whole.
    fn judge(
        &mut self,
        what: &str,
        run: &Run,
        expected: f64,
        most_mib: f64,
        filter: &str,
    ) -> Result<(f64, f64)> {
        let report = self.report(&format!("-t quality {filter}ours.rawdata"))?;
        let count = |key: &str| report[key].as_f64().with_context(|| format!("the report has no {key}"));
        let (samples, lost, whole) = (count("samples")?, count("lost")?, count("complete")?);
        self.row(
            &format!("{what}: due, against counted"),
            "",
            expected,
            samples + count("passed_over")? + lost,
            MIN_ACCOUNTED,
        )?;
        self.row(&format!("{what}: memory"), "MiB", *run.peaks.last().context("no memory")?, most_mib, 1.0)?;
        self.remark(&format!(
            "{samples} samples, {lost} lost, {:.2}% whole stacks; {} task records lost; {:.1} s of CPU",
            100.0 * whole / samples,
            count("lost_task_records")?,
            run.cpu_seconds
        ))?;
        Ok((100.0 * lost / (samples + lost), 100.0 * whole / samples))
    }

    pub(super) fn threads(&mut self) -> Result<()> {
        self.compile("crowd.c", "-o crowd")?;
        let _ = fs::remove_file(self.directory.join("ours.rawdata"));
        let target = self.start_ready("./crowd threads 2000")?;
        let before = state(&target)?.1[0];
        let run = self.watch(&format!("-f 4000 -d 100 -p {}", target.0.id()), |_| Ok(()))?;
        let (lost, _) =
            self.judge("2,000 threads", &run, 4000.0 * (state(&target)?.1[0] - before), MAX_MIB, "")?;
        self.row("2,000 threads: lost", "%", lost, MAX_LOST, 1.0)
    }

    pub(super) fn processes(&mut self) -> Result<()> {
        self.compile("crowd.c", "-o crowd")?;
        let run = self.watch("-f 4000 -a -- ./crowd processes 5000", |_| Ok(()))?;
        let (_, whole) =
            self.judge("5,000 processes", &run, 4000.0 * run.command_seconds, MAX_MIB, "--process crowd ")?;
        self.row("5,000 processes: 98%, against whole", "%", MIN_WHOLE, whole, 1.0)
    }

    /// Reading lines may take 512 MiB more, and the compiler's libraries are mapped.
    pub(super) fn cargo_build(&mut self) -> Result<()> {
        let (cargo, project) = (env!("CARGO"), env!("CARGO_MANIFEST_DIR"));
        let build = "build --offline --quiet --package stallscope-events --target-dir built --manifest-path";
        let run = self.watch(&format!("-- {cargo} {build} {project}/Cargo.toml"), |_| Ok(()))?;
        ensure!(self.directory.join("built/debug/libstallscope_events.rlib").exists(), "the build failed");
        let (_, whole) =
            self.judge("cargo build", &run, 1000.0 * run.command_seconds, MAX_MIB + 512.0, "")?;
        self.row("cargo build: 98%, against whole", "%", MIN_WHOLE, whole, 1.0)
    }

    pub(super) fn plugins(&mut self) -> Result<()> {
        self.compile("crowd.c", "-o crowd")?;
        self.compile("crowd.c", "-shared -fPIC -DPLUGIN=in_left -o left.so")?;
        self.compile("crowd.c", "-shared -fPIC -DPLUGIN=in_right -o right.so")?;
        let run = self.watch("-f 4000 -- ./crowd plugins 20000", |_| Ok(()))?;
        self.judge("20,000 libraries", &run, 4000.0 * run.command_seconds, MAX_MIB, "")?;
        self.run("stallscope export --format folded ours.rawdata")?;
        let stacks = self.output()?;
        let has = |caller: &str, callee: &str| {
            stacks.lines().any(|line| line.contains(caller) && line.contains(callee))
        };
        ensure!(has("call_left", "in_left") && has("call_right", "in_right"), "a library has no names");
        ensure!(
            !has("call_left", "in_right") && !has("call_right", "in_left"),
            "one library got the other's names"
        );
        Ok(())
    }

    pub(super) fn fast(&mut self) -> Result<()> {
        let run = self.watch("-f 20000 -d 10 -- ./plain work", |_| Ok(()))?;
        let (lost, _) = self.judge("20,000 Hz", &run, 20_000.0 * run.command_seconds, MAX_MIB, "")?;
        self.row("20,000 Hz: lost", "%", lost, MAX_LOST, 1.0)
    }

    /// The two loads that are likeliest to lose samples.
    pub(super) fn loss(&mut self) -> Result<()> {
        self.threads().and_then(|()| self.fast())
    }

    pub(super) fn stopped(&mut self) -> Result<()> {
        let run = self.watch("-f 4000 -d 4 -- ./plain work", |recorder| {
            for signal in [Signal::STOP, Signal::CONT] {
                sleep(Duration::from_secs(1));
                kill_process(recorder, signal)?;
            }
            Ok(())
        })?;
        let (lost, _) = self.judge("Stopped for 1 s", &run, 4000.0 * run.command_seconds, MAX_MIB, "")?;
        ensure!(lost > 0.0, "no loss was counted");
        Ok(())
    }

    pub(super) fn long(&mut self) -> Result<()> {
        let started = Instant::now();
        let run = self.watch("-f 4000 -d 600 -- ./plain work", |_| Ok(()))?;
        ensure!(started.elapsed().as_secs() >= 600, "the recording ended early");
        self.judge("Ten minutes", &run, 4000.0 * run.command_seconds, MAX_MIB, "")?;
        let [early, late] = [1, 9].map(|tenths| run.peaks[run.peaks.len() * tenths / 10]);
        self.row("Memory after 9 minutes, against 1", "MiB", late, early, 1.0 / 1.25)
    }
}
