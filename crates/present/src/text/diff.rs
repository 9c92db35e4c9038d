//! The comparison of two profiles.

use std::io;

use anstyle::Style;
use stallscope_analyze::Profile;
use stallscope_analyze::diff::{Change, Diff};

use super::grid::{Cell, Grid, Kind};
use super::{BAD, BOLD, DIM, GOOD, Page, counted, header, percent, seconds};

/// Changes within the noise are shown only to fill a table up to this.
const FEWEST_ROWS: usize = 5;

impl Page<'_> {
    /// `diff`. Each side comes with the name of its file.
    pub fn diff(&mut self, sides: [(&str, &Profile<'_>); 2], diff: &Diff) -> io::Result<()> {
        for caution in &diff.cautions {
            self.warning(&format!("{} {}", caution.title, caution.advice))?;
        }
        if !diff.cautions.is_empty() {
            self.blank()?;
        }
        for (label, (file, profile)) in ["Before: ", "After:  "].into_iter().zip(sides) {
            let about = if profile.cpu_time_is_estimated() { "about " } else { "" };
            let time =
                profile.cpu_time(profile.total).map(|time| format!("; {about}{} on a CPU", seconds(time)));
            self.paragraph(
                label,
                BOLD,
                &format!("{file}: {}{}", header::counts(profile), time.unwrap_or_default()),
            )?;
            profile.warnings().iter().try_for_each(|warning| self.warning(warning))?;
        }
        self.blank()?;
        self.changes(&diff.functions, true)?;
        for (whose, changes) in [("kernel", &diff.named_kernel), ("user", &diff.named_user)] {
            if changes.iter().any(|change| change.significant) {
                writeln!(self.out, "\n{BOLD}Among the named {whose} samples alone{BOLD:#}")?;
                self.changes(changes, false)?;
            }
        }
        self.blank()?;
        match diff.functions.iter().any(|change| change.significant) {
            true => self.paragraph(
                "* ",
                DIM,
                &format!(
                    "More than sampling noise, allowing for the {} functions compared.",
                    diff.functions.len()
                ),
            ),
            false => self.sentence(&format!(
                "No share changed by more than sampling noise, among {}.",
                counted(diff.functions.len() as u64, "function")
            )),
        }
    }

    fn changes(&mut self, changes: &[Change], with_times: bool) -> io::Result<()> {
        let with_times = with_times
            && changes.iter().all(|change| change.before.cpu_time.and(change.after.cpu_time).is_some());
        let titles = ["Change  ", "Before", "After"].into_iter().chain(with_times.then_some("CPU time"));
        let mut grid = Grid::new(
            titles
                .map(|title| (title, Kind::Number))
                .chain([("Function", Kind::Function), ("Module", Kind::Name)]),
        );
        let significant = changes.partition_point(|change| change.significant);
        let wanted =
            if self.rows.is_some() { significant.max(FEWEST_ROWS).min(changes.len()) } else { changes.len() };
        // If there is too little room, the largest changes in either direction get it.
        let mut shown: Vec<(usize, &Change)> = changes[..wanted].iter().enumerate().collect();
        shown.sort_by(|a, b| b.1.growth().abs().total_cmp(&a.1.growth().abs()));
        shown.truncate(self.rows.unwrap_or(usize::MAX));
        shown.sort_by_key(|(position, _)| *position);
        for (_, change) in &shown {
            let (style, mark) = match change.significant {
                true => (if change.growth() > 0.0 { BAD } else { GOOD }, '*'),
                false => (Style::new(), ' '),
            };
            let time = change.before.cpu_time.zip(change.after.cpu_time).filter(|_| with_times).map(
                |(before, after)| {
                    format!("{}{}", if after < before { '-' } else { '+' }, seconds(after.abs_diff(before)))
                },
            );
            let numbers = [
                format!("{:+.1} {mark}", 100.0 * change.growth()),
                percent(change.before.share),
                percent(change.after.share),
            ];
            let names = [change.name.clone(), change.module.clone()];
            grid.styled_row(style, numbers.into_iter().chain(time).chain(names).map(Cell::from));
        }
        grid.write(self)?;
        self.omitted(significant.saturating_sub(shown.len()), "significant changes")
    }
}
