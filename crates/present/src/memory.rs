//! Contended lines in the form of Huawei's `devopt.sh script -t memory`.

use std::io::{self, Write};

use stallscope_analyze::Profile;
use stallscope_analyze::memory::{Memory, Verdict};

use crate::printable;

/// Writes a record for each conflict: false sharing first, and worst first in each class.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>, memory: &Memory<'_>) -> io::Result<()> {
    for (class, verdict) in [("FS", Verdict::FalseSharing), ("TS", Verdict::TrueSharing)] {
        let lines = memory.lines.iter().filter(|line| line.verdict == verdict);
        let conflicts = lines
            .flat_map(|line| line.conflicts.iter().map(move |(a, b)| (line, &line.uses[*a], &line.uses[*b])));
        for ((line, a, b), number) in conflicts.zip(1..) {
            let kind = if b.direction.writes() { "SS" } else { "SL" };
            write!(
                out,
                "{class} {number}: {:#x} <-> {:#x} Type:{kind} CacheLineAddr:{:#x} ",
                a.ip.0, b.ip.0, line.address.0
            )?;
            writeln!(out, "Access Info: A:+{:#x},{}B;B:+{:#x},{}B", a.offset, a.size, b.offset, b.size)?;
            for (label, used) in [("A", a), ("B", b)] {
                let (function, line) =
                    (&profile.functions[used.site.function].name, used.site.line.map_or(0, |line| line.line));
                writeln!(out, "   {label}: {}@{}:{line}", printable(function), printable(used.site.module))?;
            }
            for (label, used) in [("A", a), ("B", b)] {
                let source =
                    used.site.line.map(|line| format!(", {}:{}", line.file, line.line)).unwrap_or_default();
                let text = format!(
                    "{}, thread {}{source}",
                    used.variable.as_deref().unwrap_or(line.mapping),
                    used.thread.tid
                );
                writeln!(out, "   Data of {label}: {}", printable(&text))?;
            }
        }
    }
    Ok(())
}
