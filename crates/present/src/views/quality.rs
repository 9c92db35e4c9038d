//! The account of cut stacks and missing names.

use std::io;

use anstyle::Style;
use serde_json::{Value, json};
use stallscope_analyze::quality::{Quality, Unresolved, quality};
use stallscope_analyze::{Amount, Profile};
use stallscope_recording::{StackCapture, StackSource};
use stallscope_types::MissReason;

use super::{About, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, list, with_coverage};
use crate::printable;
use crate::text::{BOLD, DIM, Page, counted, percent};

/// Each cause takes several lines.
const LINES_PER_CAUSE: usize = 8;
/// A cause with less of the samples gets one line, unless all rows were asked for.
const MINOR_SHARE: f64 = 0.01;

pub(super) struct QualityView;

impl View for QualityView {
    fn about(&self) -> About {
        About {
            name: "quality",
            help: "Cut stacks and missing names, with causes and fixes",
            flags: &[],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        profile.total.samples > 0
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        Ok(text(page, request.profile, &quality(request.profile))?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        Ok(Document::new(json(request.profile, &quality(request.profile)), "unresolved"))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        json!({"quality": json(request.profile, &quality(request.profile))})
    }
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, quality: &Quality<'_>) -> io::Result<()> {
    page.header(profile)?;
    page.rows = page.rows.map(|rows| rows.div_ceil(LINES_PER_CAUSE));
    let (unnamed, whole) =
        (percent(profile.share(quality.unnamed())), percent(profile.share(quality.complete)));
    writeln!(
        page.out,
        "{BOLD}{unnamed} of the samples have no name, and {whole} of the stacks are whole.{BOLD:#}"
    )?;
    quality.capture.iter().try_for_each(|capture| page.paragraph("", Style::new(), &describe(capture)))?;
    if !quality.unresolved.is_empty() {
        writeln!(page.out, "\n{BOLD}Samples without a name{BOLD:#}")?;
        write_causes(page, profile, &quality.unresolved)?;
    }
    if !quality.unresolved_callers.is_empty() {
        writeln!(page.out, "\n{BOLD}Callers without a name{BOLD:#}, by the samples under them")?;
        write_causes(page, profile, &quality.unresolved_callers)?;
    }
    if !quality.incomplete.is_empty() {
        writeln!(page.out, "\n{BOLD}Cut stacks{BOLD:#}")?;
    }
    for cut in &quality.incomplete {
        if write_cause(page, profile, cut.amount, cut.reason.code(), &cut.cause)? {
            page.paragraph("        Fix: ", DIM, &cut.fix)?;
        }
    }
    profile.remarks().try_for_each(|remark| page.paragraph("Note: ", DIM, &remark))
}

fn describe(StackCapture { source, reason }: &StackCapture) -> String {
    match source {
        StackSource::Bpf => {
            "Stacks were copied by BPF, the first choice, from events on each CPU.".to_owned()
        }
        StackSource::Perf => format!("Stacks were copied by perf and not by BPF, because {reason}."),
    }
}

/// Returns whether the cause matters enough to be shown in full.
fn write_cause(
    page: &mut Page<'_>,
    profile: &Profile<'_>,
    amount: Amount,
    title: &str,
    cause: &str,
) -> io::Result<bool> {
    let (share, samples) = (percent(profile.share(amount)), counted(amount.samples, "sample"));
    writeln!(page.out, "{share:>6}  {BOLD}{}{BOLD:#} ({samples})", printable(title))?;
    if page.rows.is_some() && profile.share(amount) < MINOR_SHARE {
        return Ok(false);
    }
    page.paragraph("        Why: ", DIM, &format!("{cause}.")).map(|()| true)
}

fn write_causes(page: &mut Page<'_>, profile: &Profile<'_>, causes: &[Unresolved<'_>]) -> io::Result<()> {
    let (shown, rest) = page.fitting(causes);
    for cause in shown {
        let title = match cause.reason {
            MissReason::KernelAddressInvalid | MissReason::NoMapping if cause.span.0 < cause.span.1 => {
                format!("{} from {:#x} to {:#x}", cause.reason.code(), cause.span.0, cause.span.1)
            }
            _ => format!("{} in {}", cause.reason.code(), cause.module.name()),
        };
        if !write_cause(page, profile, cause.amount, &title, &cause.cause)? {
            continue;
        }
        for (index, attempt) in cause.searched.iter().enumerate() {
            let (label, style) =
                if index == 0 { ("        Searched: ", DIM) } else { ("                  ", Style::new()) };
            page.paragraph(label, style, &format!("{}: {}", attempt.place, attempt.outcome))?;
        }
        page.paragraph("        Fix: ", DIM, &cause.fix)?;
    }
    page.omitted(rest.len(), "causes")
}

fn unresolved(cause: &Unresolved<'_>) -> Value {
    json!({
        "reason": cause.reason.code(),
        "module": cause.module.name(),
        "path": cause.module.path,
        "build_id": cause.module.build_id.as_ref().map(ToString::to_string),
        "samples": cause.amount.samples,
        "cause": cause.cause,
        "searched": list(cause.searched, |attempt| json!({"place": attempt.place, "outcome": attempt.outcome})),
        "fix": cause.fix,
    })
}

fn json(profile: &Profile<'_>, quality: &Quality<'_>) -> Value {
    let incomplete = list(
        &quality.incomplete,
        |cut| json!({"reason": cut.reason.code(), "samples": cut.amount.samples, "cause": cut.cause, "fix": cut.fix}),
    );
    let view = json!({
        "stack_source": quality.capture.map(|capture| json!({"name": capture.source.code(), "reason": describe(capture)})),
        "complete": quality.complete.samples,
        "incomplete": incomplete,
        "unresolved": list(&quality.unresolved, unresolved),
        "unresolved_callers": list(&quality.unresolved_callers, unresolved),
    });
    with_coverage(profile, view)
}
