//! The account of cut stacks and missing names.

use std::io;

use anstyle::Style;
use stallscope_analyze::quality::{Quality, Unresolved};
use stallscope_analyze::{Amount, Profile};
use stallscope_types::MissReason;

use super::{BOLD, DIM, Page, number, percent};
use crate::printable;

/// Each cause takes several lines.
const LINES_PER_CAUSE: usize = 4;

impl Page<'_> {
    /// `report -t quality`
    pub fn quality(&mut self, profile: &Profile<'_>, quality: &Quality<'_>) -> io::Result<()> {
        self.header(profile)?;
        self.rows = self.rows.map(|rows| rows.div_ceil(LINES_PER_CAUSE));
        writeln!(
            self.out,
            "{BOLD}Names:{BOLD:#} {} of the samples have none",
            percent(profile.share(quality.unnamed()))
        )?;
        self.causes(profile, &quality.unresolved)?;
        if !quality.unresolved_callers.is_empty() {
            writeln!(self.out, "\n{BOLD}Callers without a name{BOLD:#}, by the samples under them")?;
            self.causes(profile, &quality.unresolved_callers)?;
        }
        writeln!(self.out, "\n{BOLD}Stacks:{BOLD:#} {} are whole", percent(profile.share(quality.complete)))?;
        for cut in &quality.incomplete {
            self.cause(profile, cut.amount, cut.reason.code(), &cut.cause)?;
            self.paragraph("        Fix: ", DIM, &cut.fix)?;
        }
        profile.remarks().try_for_each(|remark| self.paragraph("Note: ", DIM, remark))
    }

    fn cause(&mut self, profile: &Profile<'_>, amount: Amount, title: &str, cause: &str) -> io::Result<()> {
        let (share, samples) = (percent(profile.share(amount)), number(amount.samples));
        writeln!(self.out, "{share:>6}  {BOLD}{}{BOLD:#} ({samples} samples)", printable(title))?;
        self.paragraph("        Why: ", DIM, &format!("{cause}."))
    }

    fn causes(&mut self, profile: &Profile<'_>, causes: &[Unresolved<'_>]) -> io::Result<()> {
        let (shown, rest) = self.fitting(causes);
        for cause in shown {
            let title = match cause.reason {
                MissReason::KernelAddressInvalid | MissReason::NoMapping if cause.span.0 <= cause.span.1 => {
                    format!("{} from {:#x} to {:#x}", cause.reason.code(), cause.span.0, cause.span.1)
                }
                _ => format!("{} in {}", cause.reason.code(), cause.module.name()),
            };
            self.cause(profile, cause.amount, &title, &cause.cause)?;
            for (index, attempt) in cause.searched.iter().enumerate() {
                let (label, style) = if index == 0 {
                    ("        Searched: ", DIM)
                } else {
                    ("                  ", Style::new())
                };
                self.paragraph(label, style, &format!("{}: {}", attempt.place, attempt.outcome))?;
            }
            self.paragraph("        Fix: ", DIM, &cause.fix)?;
        }
        self.omitted(rest.len(), "causes")
    }
}
