//! Recorders that are killed, or that write to one file at once. Neither the file nor the target may suffer.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::loads::state;
use super::{Bench, Target};

const KILLS: usize = 200;
/// Each recorder would end by itself a little before this.
const LATEST_KILL_US: u64 = 900_000;
/// A recorder that is killed before its first chunk leaves at most so much, and has recorded nothing.
const HEADER_BYTES: u64 = 16;

/// All of a process's code that comes from files. A probe is a changed byte there.
fn code_of(target: &Target) -> Result<Vec<u8>> {
    let (memory, mut code) = (File::open(format!("/proc/{}/mem", target.0.id()))?, Vec::new());
    let maps = fs::read_to_string(format!("/proc/{}/maps", target.0.id()))?;
    for line in maps.lines().filter(|line| line.contains(" r-xp ") && line.contains('/')) {
        let mut bounds = line.split(['-', ' ']).map(|number| u64::from_str_radix(number, 16));
        let (start, end) = bounds.next().zip(bounds.next()).context("a mapping has no bounds")?;
        let (start, filled) = (start?, code.len());
        code.resize(filled + (end? - start) as usize, 0);
        memory.read_exact_at(&mut code[filled..], start)?;
    }
    Ok(code)
}

/// The kernel removes probes some time after their owner is gone.
fn returns_to(target: &Target, original: &[u8]) -> Result<bool> {
    for _ in 0..500 {
        if code_of(target)? == original {
            return Ok(true);
        }
        sleep(Duration::from_millis(20));
    }
    Ok(false)
}

impl Bench {
    fn start_recorder(&self, arguments: &str, target: &Target) -> Result<Target> {
        let mut command = self.command(&format!("stallscope record -I 100 {arguments} -p {}", target.0.id()));
        Ok(Target(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    pub(super) fn kills(&mut self) -> Result<()> {
        self.compile("traced.c", "-o traced")?;
        self.compile("sharing.c", "-o sharing")?;
        let (file, random) = (self.directory.join("ours.rawdata"), RandomState::new());
        let cases = [
            ("sampling", "./traced serve", "-d 0.6 -t 0 -o", "summary"),
            ("tracing by breakpoints", "./traced serve", "-d 0.1 -t 0.6 -o", "trace"),
            ("tracing by a link", "./traced serve", "-d 0.1 -t 0.3 --trace-method uprobe_multi -o", "trace"),
            ("tracing by events", "./traced serve", "-d 0.1 -t 0.3 --trace-method perf_uprobe -o", "trace"),
            ("the memory pass", "./sharing atomics", "-d 0.6 -m -i", "memory"),
        ];
        for (what, workload, arguments, view) in cases {
            let target = self.start_ready(workload)?;
            self.record(&format!("-d 0.3 -t 0 -p {}", target.0.id()))?;
            let earlier = if view == "memory" { fs::read(&file)? } else { Vec::new() };
            let (original, mut cut, mut probed) = (code_of(&target)?, 0, 0);
            for round in 0..KILLS / cases.len() {
                let _ = if earlier.is_empty() { fs::remove_file(&file) } else { fs::write(&file, &earlier) };
                let moment = Duration::from_micros(random.hash_one((what, round)) % LATEST_KILL_US);
                let when = format!("after a kill {moment:?} into {what}");
                let mut recorder = self.start_recorder(&format!("{arguments} ours.rawdata"), &target)?;
                sleep(moment);
                ensure!(recorder.0.try_wait()?.is_none_or(|status| status.success()), "{what} failed");
                probed += u32::from(code_of(&target)? != original);
                drop(recorder);
                ensure!(!state(&target)?.0, "the target is dead {when}");
                ensure!(returns_to(&target, &original)?, "a probe is left {when}");
                if file.metadata().is_ok_and(|it| it.len() > HEADER_BYTES) {
                    ensure!(fs::read(&file)?.starts_with(&earlier), "the earlier bytes differ {when}");
                    let report = self.report(&format!("-t {view} ours.rawdata")).context(when)?;
                    cut += u32::from(report["truncated_file"] == true);
                }
            }
            ensure!(cut > 0 && (probed > 0) == arguments.contains("uprobe"), "the kills missed {what}");
            self.remark(&format!(
                "{} kills in {what} did no harm; {cut} cut a pass short, {probed} met probes",
                KILLS / cases.len()
            ))?;
        }
        Ok(())
    }

    pub(super) fn passes_at_once(&mut self) -> Result<()> {
        self.compile("sharing.c", "-o sharing")?;
        let (target, mut passes) = (self.start_ready("./sharing atomics")?, 0);
        self.record(&format!("-d 0.3 -t 0 -p {}", target.0.id()))?;
        for _ in 0..10 {
            for recorder in [(); 2].map(|()| self.start_recorder("-d 0.5 -m -i ours.rawdata", &target)) {
                passes += u64::from(recorder?.0.wait()?.success());
            }
        }
        let report = self.report("-t memory ours.rawdata")?;
        let is_whole =
            report["truncated_file"] == false && !report["warnings"].to_string().contains("damaged");
        ensure!(
            passes >= 10 && report["passes"] == passes && is_whole,
            "{passes} passes ended, and gave {report}"
        );
        self.remark(&format!("Of 20 memory passes, two at a time, {passes} ran, and all of those are whole"))
    }
}
