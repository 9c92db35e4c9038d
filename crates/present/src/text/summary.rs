//! The default view, which fits one screen.

use std::io;

use stallscope_analyze::Profile;
use stallscope_analyze::summary::Summary;

use super::{DIM, Page, percent, seconds};

const THREADS: usize = 4;

impl Page<'_> {
    /// `report -t summary`
    pub fn summary(&mut self, profile: &Profile<'_>, summary: &Summary<'_>) -> io::Result<()> {
        self.title(profile)?;
        if profile.total.samples > 0 {
            self.sentence(&totals(profile, summary))?;
        }
        for caution in &summary.cautions {
            self.warning(&format!("{} {}", caution.title, caution.advice))?;
        }
        profile.noted_warnings().try_for_each(|warning| self.warning(&warning))?;
        profile.remarks().try_for_each(|remark| self.paragraph("Note: ", DIM, remark))?;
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
            "stallscope report -t hot | tree | callers | lines | topdown | memory | trace | time | sched | gpu | quality",
        )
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
