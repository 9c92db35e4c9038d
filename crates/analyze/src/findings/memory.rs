//! Findings about contended cache lines.

use super::{Nature, Ranked, finding, time_of};
use crate::Profile;
use crate::memory::{Line, Use, Verdict, memory};
use crate::words::{counted, percent};

/// Threads that need the same data always contend a little.
const TRUE_SHARING_SHARE: f64 = 0.05;

pub(super) fn findings<'a>(profile: &Profile<'a>) -> Vec<Ranked<'a>> {
    let Ok(view) = memory(profile) else { return Vec::new() };
    let judge = |verdict: Verdict| {
        let lines: Vec<&Line<'a>> = view.lines.iter().filter(|line| line.verdict == verdict).collect();
        let (line, share) = (lines.first()?, view.share(lines.iter().map(|line| line.samples).sum()));
        let ([writer, other], names) = (line.worst()?, line.names());
        let data = |side: usize| match (names[side], [writer, other][side].offset) {
            (Some(name), _) => name.to_owned(),
            (None, offset) if line.objects.is_some() => format!("byte {offset} of a line"),
            (None, offset) => format!("byte {offset} of line {:#x}", line.address.0),
        };
        let among =
            line.objects.as_ref().map(|objects| format!(", in {}", objects.in_words())).unwrap_or_default();
        let title = match verdict {
            Verdict::FalseSharing => format!("False sharing between {} and {}{among}.", data(0), data(1)),
            Verdict::TrueSharing if share >= TRUE_SHARING_SHARE => {
                format!("Threads contend for {}.", data(0))
            }
            Verdict::TrueSharing => return None,
        };
        let who = |used: &Use<'_>| {
            format!("{} (thread {})", profile.functions[used.site.function].name, used.thread.tid)
        };
        let mut evidence = format!(
            "{} of the memory pass's {} are on {}. {} writes it while {} {} it.",
            percent(share),
            counted(view.samples, "sample"),
            if lines.iter().any(|line| line.objects.is_some()) {
                "such cache lines".to_owned()
            } else if lines.len() == 1 {
                "this cache line".to_owned()
            } else {
                format!("this cache line and {} more", lines.len() - 1)
            },
            who(writer),
            who(other),
            if other.direction.writes() { "writes" } else { "reads" },
        );
        evidence.extend(
            line.origins
                .first()
                .map(|it| format!(" It was allocated in {}.", profile.functions[it.site.function].name)),
        );
        let found = finding(verdict.code(), title, evidence, &line.fix);
        Some(Ranked::new(Nature::Cause, time_of(profile, share), found, "memory").at(profile, writer.site))
    };
    [Verdict::FalseSharing, Verdict::TrueSharing].into_iter().filter_map(judge).collect()
}
