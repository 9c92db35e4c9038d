//! The default view, which fits one screen.

use std::io;

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::findings::{MAX_FINDINGS, Nature, Ranked};
use stallscope_analyze::summary::{Summary, summary};
use stallscope_recording::Exit;

use super::hot::{functions, hot_function};
use super::{About, Flag, Request, SymbolDetail, VIEWS, View, ViewError};
use crate::json::{Document, finding, list, merged, nanoseconds, with_coverage};
use crate::printable;
use crate::text::{BOLD, DIM, Page, percent, seconds, shorten};

const ROWS: usize = 12;
const FUNCTIONS_IN_JSON: usize = 10;
const THREADS: usize = 4;
const LONGEST_NAME: usize = 60;

pub(super) struct SummaryView;

impl View for SummaryView {
    fn about(&self) -> About {
        About {
            name: "summary",
            help: "What stands out, on one screen",
            flags: &[Flag::Inlines],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        profile.total.samples > 0
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        let summary = summary(request.profile, request.inlines);
        page.rows = request.rows.or(Some(if summary.findings.is_empty() { ROWS } else { ROWS / 2 }));
        Ok(text(page, request.profile, &summary, request.files)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let summary = summary(request.profile, request.inlines);
        let document = Document::new(json(request.profile, &summary, request.files), "findings");
        let threads = summary
            .threads
            .into_iter()
            .map(|(name, amount)| vec![name.into(), amount.samples.into(), amount.weight.into()]);
        Ok(document.with_rows("threads", vec!["name", "samples", "weight"], threads))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        json!({"findings": findings_json(&summary(request.profile, false).findings, request.files)})
    }
}

/// `files` are the words that name the recording in a command.
fn text(page: &mut Page<'_>, profile: &Profile<'_>, summary: &Summary<'_>, files: &str) -> io::Result<()> {
    page.title(profile)?;
    if profile.total.samples > 0 {
        page.sentence(&totals(profile, summary))?;
    }
    profile.noted_warnings().try_for_each(|warning| page.warning(&warning))?;
    profile.remarks().try_for_each(|remark| page.paragraph("Note: ", DIM, &remark))?;
    write_findings(page, profile, &summary.findings, files)?;
    if profile.total.samples == 0 {
        return Ok(());
    }
    page.blank()?;
    let sampled = &summary.functions[..summary.functions.partition_point(|row| row.own.samples > 0)];
    functions(page, profile, page.fitting(sampled).0, None)?;
    page.blank()?;
    if summary.threads.len() > 1 {
        let busiest = summary.threads.iter().take(THREADS);
        let mut names: Vec<String> =
            busiest.map(|(name, amount)| format!("{name} {}", percent(profile.share(*amount)))).collect();
        names.extend(
            (summary.threads.len() > THREADS)
                .then(|| format!("and {} more", summary.threads.len() - THREADS)),
        );
        page.paragraph("Threads: ", DIM, &names.join(", "))?;
    }
    let others = VIEWS.iter().filter(|view| view.has_data(profile)).map(|view| view.about().name);
    let others: Vec<&str> = others.filter(|name| *name != SummaryView.about().name).collect();
    page.paragraph("More: ", DIM, &format!("stallscope report -t {}, or --html FILE", others.join(" | ")))
}

fn write_findings(
    page: &mut Page<'_>,
    profile: &Profile<'_>,
    findings: &[Ranked<'_>],
    files: &str,
) -> io::Result<()> {
    page.blank()?;
    if findings.is_empty() && profile.total.samples > 0 {
        return page.sentence("Nothing stands out: no function does a fifth of the work, and what was recorded shows no notable waiting or contention.");
    }
    let mut number = 0;
    for ranked in findings {
        let found = &ranked.finding;
        if ranked.nature == Nature::Caution {
            page.warning(&format!("{} {}", found.title, found.advice))?;
            continue;
        }
        number += 1;
        let short = |name: &str| {
            if page.width.is_some() {
                shorten::function(&printable(name), LONGEST_NAME)
            } else {
                name.to_owned()
            }
        };
        let name = ranked.function.as_deref().map(|name| (name, short(name)));
        let [title, evidence] = [&found.title, &found.evidence]
            .map(|text| name.as_ref().map_or(text.clone(), |(long, short)| text.replace(long, short)));
        page.paragraph(&format!("{number}. "), BOLD, &title)?;
        page.paragraph("   ", DIM, &evidence)?;
        if let Some((_, name)) = name {
            let room = page.width.unwrap_or(usize::MAX).saturating_sub(14).max(20);
            let line = ranked.line.map(|line| {
                format!(", {}", shorten::path(&printable(&format!("{}:{}", line.file, line.line)), room))
            });
            page.paragraph("   Where: ", DIM, &(name + &line.unwrap_or_default()))?;
        }
        page.paragraph("   Fix:   ", DIM, &found.advice)?;
        page.paragraph("   Next:  ", DIM, &format!("{}{files}", ranked.command))?;
    }
    Ok(())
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

fn findings_json(findings: &[Ranked<'_>], files: &str) -> Value {
    list(findings.iter().take(MAX_FINDINGS), |ranked| {
        let nature = match ranked.nature {
            Nature::Cause => "cause",
            Nature::Symptom => "symptom",
            Nature::Caution => "caution",
        };
        let (file, line) = ranked.line.map(|line| (line.file, line.line)).unzip();
        let place = json!({
            "nature": nature,
            "at_stake_ns": nanoseconds(ranked.stake),
            "function": ranked.function,
            "file": file,
            "line": line,
            "command": format!("{}{files}", ranked.command),
        });
        merged(finding(&ranked.finding), place)
    })
}

/// All but the threads, of which there can be very many.
fn json(profile: &Profile<'_>, summary: &Summary<'_>, files: &str) -> Value {
    let passes = list(profile.recording.cpu_passes(), |pass| {
        let (setup, machine) = (&pass.setup, &pass.setup.machine);
        json!({
            "target": setup.target,
            "hostname": machine.hostname,
            "kernel_release": machine.kernel_release,
            "arch": machine.arch,
            "start_unix_ns": setup.start_unix_ns,
            "exit_status": pass.run.and_then(|run| run.exit).map(Exit::code),
            "wall_ns": pass.run.and_then(|run| run.wall),
            "cpu_ns": pass.run.and_then(|run| run.cpu),
        })
    });
    let view = json!({
        "recordings": passes,
        "cpu_ns": profile.cpu_time(profile.total).map(nanoseconds),
        "cpu_ns_estimated": profile.cpu_time_is_estimated(),
        "findings": findings_json(&summary.findings, files),
        "functions": list(summary.functions.iter().take(FUNCTIONS_IN_JSON), |row| hot_function(profile, row)),
    });
    with_coverage(profile, view)
}
