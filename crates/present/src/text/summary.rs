//! The default view, which fits one screen.

use std::io;

use stallscope_analyze::Profile;
use stallscope_analyze::findings::{Nature, Ranked};
use stallscope_analyze::summary::Summary;

use super::{BOLD, DIM, Page, percent, seconds, shorten};
use crate::printable;

const THREADS: usize = 4;
const LONGEST_NAME: usize = 60;

impl Page<'_> {
    /// `report -t summary`. `files` are the words that name the recording in a command.
    pub fn summary(&mut self, profile: &Profile<'_>, summary: &Summary<'_>, files: &str) -> io::Result<()> {
        self.title(profile)?;
        if profile.total.samples > 0 {
            self.sentence(&totals(profile, summary))?;
        }
        profile.noted_warnings().try_for_each(|warning| self.warning(&warning))?;
        profile.remarks().try_for_each(|remark| self.paragraph("Note: ", DIM, &remark))?;
        self.findings(profile, &summary.findings, files)?;
        if profile.total.samples == 0 {
            return Ok(());
        }
        self.blank()?;
        let sampled = &summary.functions[..summary.functions.partition_point(|row| row.own.samples > 0)];
        self.functions(profile, self.fitting(sampled).0, None)?;
        self.blank()?;
        if summary.threads.len() > 1 {
            let busiest = summary.threads.iter().take(THREADS);
            let mut names: Vec<String> =
                busiest.map(|(name, amount)| format!("{name} {}", percent(profile.share(*amount)))).collect();
            names.extend(
                (summary.threads.len() > THREADS)
                    .then(|| format!("and {} more", summary.threads.len() - THREADS)),
            );
            self.paragraph("Threads: ", DIM, &names.join(", "))?;
        }
        self.paragraph(
            "More: ",
            DIM,
            "stallscope report -t hot | tree | callers | lines | asm | topdown | memory | trace | time | sched | gpu | quality, or --html FILE",
        )
    }

    fn findings(&mut self, profile: &Profile<'_>, findings: &[Ranked<'_>], files: &str) -> io::Result<()> {
        self.blank()?;
        if findings.is_empty() && profile.total.samples > 0 {
            return self.sentence("Nothing stands out: no function does a fifth of the work, and what was recorded shows no notable waiting or contention.");
        }
        let mut number = 0;
        for ranked in findings {
            let found = &ranked.finding;
            if ranked.nature == Nature::Caution {
                self.warning(&format!("{} {}", found.title, found.advice))?;
                continue;
            }
            number += 1;
            let short = |name: &str| {
                if self.width.is_some() {
                    shorten::function(&printable(name), LONGEST_NAME)
                } else {
                    name.to_owned()
                }
            };
            let name = ranked.function.as_deref().map(|name| (name, short(name)));
            let [title, evidence] = [&found.title, &found.evidence]
                .map(|text| name.as_ref().map_or(text.clone(), |(long, short)| text.replace(long, short)));
            self.paragraph(&format!("{number}. "), BOLD, &title)?;
            self.paragraph("   ", DIM, &evidence)?;
            if let Some((_, name)) = name {
                let room = self.width.unwrap_or(usize::MAX).saturating_sub(14).max(20);
                let line = ranked.line.map(|line| {
                    format!(", {}", shorten::path(&printable(&format!("{}:{}", line.file, line.line)), room))
                });
                self.paragraph("   Where: ", DIM, &(name + &line.unwrap_or_default()))?;
            }
            self.paragraph("   Fix:   ", DIM, &found.advice)?;
            self.paragraph("   Next:  ", DIM, &format!("{}{files}", ranked.command))?;
        }
        Ok(())
    }
}

fn totals(profile: &Profile<'_>, summary: &Summary<'_>) -> String {
    let about = if profile.cpu_time_is_estimated() { "about " } else { "" };
    let time = profile.cpu_time(profile.total).map(|time| format!("{about}{} on a CPU", seconds(time)));
    let kernel = match profile.event.user_only {
        true => "kernel not sampled".to_owned(),
        false => format!("{} in the kernel", percent(profile.share(summary.kernel))),
    };
    let stacks = match profile.event.has_stacks {
        true => format!("{} of stacks whole", percent(profile.share(summary.quality.complete))),
        false => "no stacks".to_owned(),
    };
    let unnamed = format!("{} unnamed", percent(profile.share(summary.quality.unnamed())));
    time.into_iter().chain([kernel, stacks, unnamed]).collect::<Vec<_>>().join(", ")
}
