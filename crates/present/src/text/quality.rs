//! The account of cut stacks and missing names.

use std::io;

use anstyle::Style;
use stallscope_analyze::quality::{Quality, Unresolved};
use stallscope_analyze::{Amount, Profile};
use stallscope_types::MissReason;

use super::{BOLD, DIM, Page, counted, percent};
use crate::printable;

/// Each cause takes several lines.
const LINES_PER_CAUSE: usize = 8;
/// A cause with less of the samples gets one line, unless all rows were asked for.
const MINOR_SHARE: f64 = 0.01;

impl Page<'_> {
    /// `report -t quality`
    pub fn quality(&mut self, profile: &Profile<'_>, quality: &Quality<'_>) -> io::Result<()> {
        self.header(profile)?;
        self.rows = self.rows.map(|rows| rows.div_ceil(LINES_PER_CAUSE));
        let (unnamed, whole) =
            (percent(profile.share(quality.unnamed())), percent(profile.share(quality.complete)));
        writeln!(
            self.out,
            "{BOLD}{unnamed} of the samples have no name, and {whole} of the stacks are whole.{BOLD:#}"
        )?;
        if !quality.unresolved.is_empty() {
            writeln!(self.out, "\n{BOLD}Samples without a name{BOLD:#}")?;
            self.causes(profile, &quality.unresolved)?;
        }
        if !quality.unresolved_callers.is_empty() {
            writeln!(self.out, "\n{BOLD}Callers without a name{BOLD:#}, by the samples under them")?;
            self.causes(profile, &quality.unresolved_callers)?;
        }
        if !quality.incomplete.is_empty() {
            writeln!(self.out, "\n{BOLD}Cut stacks{BOLD:#}")?;
        }
        for cut in &quality.incomplete {
            if self.cause(profile, cut.amount, cut.reason.code(), &cut.cause)? {
                self.paragraph("        Fix: ", DIM, &cut.fix)?;
            }
        }
        profile.remarks().try_for_each(|remark| self.paragraph("Note: ", DIM, &remark))
    }

    /// Returns whether the cause matters enough to be shown in full.
    fn cause(&mut self, profile: &Profile<'_>, amount: Amount, title: &str, cause: &str) -> io::Result<bool> {
        let (share, samples) = (percent(profile.share(amount)), counted(amount.samples, "sample"));
        writeln!(self.out, "{share:>6}  {BOLD}{}{BOLD:#} ({samples})", printable(title))?;
        if self.rows.is_some() && profile.share(amount) < MINOR_SHARE {
            return Ok(false);
        }
        self.paragraph("        Why: ", DIM, &format!("{cause}.")).map(|()| true)
    }

    fn causes(&mut self, profile: &Profile<'_>, causes: &[Unresolved<'_>]) -> io::Result<()> {
        let (shown, rest) = self.fitting(causes);
        for cause in shown {
            let title = match cause.reason {
                MissReason::KernelAddressInvalid | MissReason::NoMapping if cause.span.0 < cause.span.1 => {
                    format!("{} from {:#x} to {:#x}", cause.reason.code(), cause.span.0, cause.span.1)
                }
                _ => format!("{} in {}", cause.reason.code(), cause.module.name()),
            };
            if !self.cause(profile, cause.amount, &title, &cause.cause)? {
                continue;
            }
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
