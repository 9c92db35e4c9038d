//! What recording costs, beside `perf record`.

use std::fs;

use anyhow::Result;

use super::{Bench, Cost, MIB, median, typical};

const PERF_DWARF: &str = "perf record -q -F 4000 --call-graph dwarf -z";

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

    pub(super) fn overhead(&mut self) -> Result<()> {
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

    pub(super) fn memory(&mut self) -> Result<()> {
        let target = self.start("plain")?;
        let short = self.record(&format!("-t 0 -d 10 -p {}", target.0.id()))?.peak_mib;
        let long = self.record(&format!("-t 0 -d 100 -p {}", target.0.id()))?.peak_mib;
        self.row("Recorder's memory in 10 s, against 100 MiB", "MiB", short, 100.0, 1.0)?;
        self.row("Recorder's memory in 100 s, against 10 s", "MiB", long, short, 1.0 / 1.1)
    }
}
