//! Every reading command at one and at ten million samples.

use anyhow::Result;

use super::Bench;

const MAX_SECONDS: f64 = 15.0;
/// The goal for views as text and for `diff`, which keep only sums.
const SUMS_MIB: f64 = 150.0;
/// The goal for the rest, some of which hold something for each sample, or for each pair of a thread and a stack.
const DATA_MIB: f64 = 500.0;

/// Each with its goal for memory.
const COMMANDS: [(&str, f64); 20] = [
    ("report", SUMS_MIB),
    ("report -t hot", SUMS_MIB),
    ("report -t hot --json", DATA_MIB),
    ("report -t hot --csv", DATA_MIB),
    ("report -t tree", SUMS_MIB),
    ("report -t tree --json", DATA_MIB),
    ("report -t callers", SUMS_MIB),
    ("report -t callers --json", DATA_MIB),
    ("report -t lines", SUMS_MIB),
    ("report -t asm", SUMS_MIB),
    ("report -t quality", SUMS_MIB),
    ("report --sort tid,sym", SUMS_MIB),
    ("report --html page.html", DATA_MIB),
    ("script", DATA_MIB),
    ("export --format folded", DATA_MIB),
    ("export --format pprof", DATA_MIB),
    ("export --format svg", DATA_MIB),
    ("export --format firefox", DATA_MIB),
    ("export --format perfetto", DATA_MIB),
    ("diff FILE", SUMS_MIB),
];

impl Bench {
    pub(super) fn scale(&mut self) -> Result<()> {
        self.generate("small.rawdata", 1_000_000)?;
        self.generate("large.rawdata", 10_000_000)?;
        for (command, most_mib) in COMMANDS {
            let cost = |file| {
                let line = format!("stallscope {command} FILE").replace("FILE", file);
                self.run_into(&line, "/dev/null")
            };
            let (small, large) = (cost("small.rawdata")?, cost("large.rawdata")?);
            self.row(
                &format!("{command}: CPU, against {MAX_SECONDS} s"),
                "s",
                large.cpu_seconds,
                MAX_SECONDS,
                1.0,
            )?;
            self.row(
                "  against ten times a million's",
                "s",
                large.cpu_seconds,
                10.0 * small.cpu_seconds,
                1.0 / 1.2,
            )?;
            self.row(
                &format!("  memory; {:.0} MiB at a million", small.peak_mib),
                "MiB",
                large.peak_mib,
                most_mib,
                1.0,
            )?;
        }
        Ok(())
    }
}
