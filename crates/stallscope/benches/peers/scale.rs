//! Every reading command at one and at ten million samples.

use anyhow::Result;

use super::Bench;

const COMMANDS: [&str; 20] = [
    "report",
    "report -t hot",
    "report -t hot --json",
    "report -t hot --csv",
    "report -t tree",
    "report -t tree --json",
    "report -t callers",
    "report -t callers --json",
    "report -t lines",
    "report -t asm",
    "report -t quality",
    "report --sort tid,sym",
    "report --html page.html",
    "script",
    "export --format folded",
    "export --format pprof",
    "export --format svg",
    "export --format firefox",
    "export --format perfetto",
    "diff FILE",
];

impl Bench {
    pub(super) fn scale(&mut self) -> Result<()> {
        self.generate("small.rawdata", 1_000_000)?;
        self.generate("large.rawdata", 10_000_000)?;
        for command in COMMANDS {
            let cost = |file| {
                let line = format!("stallscope {command} FILE").replace("FILE", file);
                self.run_into(&line, "/dev/null")
            };
            let (small, large) = (cost("small.rawdata")?, cost("large.rawdata")?);
            self.row(
                &format!("{command}: CPU"),
                "s",
                large.cpu_seconds,
                10.0 * small.cpu_seconds,
                1.0 / 1.2,
            )?;
            self.row(
                &format!("  memory; {:.0} MiB at a million", small.peak_mib),
                "MiB",
                large.peak_mib,
                500.0,
                1.0,
            )?;
        }
        Ok(())
    }
}
