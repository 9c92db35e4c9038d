//! The default view, which fits one screen.

use std::io;

use serde_json::{Value, json};
use stallscope_analyze::findings::{MAX_FINDINGS, Nature, Ranked};
use stallscope_analyze::summary::{Summary, summary};
use stallscope_analyze::trigger::Contrast;
use stallscope_analyze::{Amount, FunctionId, Profile, words};
use stallscope_recording::Exit;
use stallscope_types::CgroupPath;

use super::hot::{functions, hot_function};
use super::{About, Flag, Request, SymbolDetail, VIEWS, View, ViewError};
use crate::json::{Document, finding, list, merged, nanoseconds, stack, with_coverage};
use crate::printable;
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::{BOLD, DIM, LONGEST_NAME, Page, brief, percent, seconds, shorten};

const ROWS: usize = 10;
const ROWS_UNDER_FINDINGS: usize = 4;
const FUNCTIONS_IN_JSON: usize = 10;
const THREADS: usize = 4;
const CONTRASTS: usize = 4;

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
        page.rows =
            request.rows.or(Some(if summary.findings.is_empty() { ROWS } else { ROWS_UNDER_FINDINGS }));
        Ok(text(page, request, &summary)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let summary = summary(request.profile, request.inlines);
        let document = Document::new(json(request, &summary), "findings");
        let threads = summary
            .threads
            .into_iter()
            .map(|(name, amount)| vec![name.into(), amount.samples.into(), amount.weight.into()]);
        Ok(document.with_rows("threads", vec!["name", "samples", "weight"], threads))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        let summary = summary(request.profile, false);
        json!({"findings": findings_json(request, &summary.findings), "idle": idle_verdict(request.profile, &summary)})
    }
}

fn text(page: &mut Page<'_>, request: &Request<'_>, summary: &Summary<'_>) -> io::Result<()> {
    let profile = request.profile;
    page.title(profile)?;
    if profile.total.samples > 0 {
        page.sentence(&totals(profile, summary))?;
    }
    profile.noted_warnings().try_for_each(|warning| page.warning(&warning))?;
    profile.remarks().try_for_each(|remark| page.paragraph("Note: ", DIM, &remark))?;
    write_findings(page, request, summary)?;
    if profile.total.samples == 0 {
        return Ok(());
    }
    page.blank()?;
    if let Some(chart) = &summary.chart {
        page.chart(profile, chart, summary.caught.as_ref().map(|(caught, _)| caught.time.start))?;
    }
    if let Some((_, rows)) = summary.caught.as_ref().filter(|(_, rows)| !rows.is_empty()) {
        write_contrast(page, profile, rows)?;
        page.blank()?;
    }
    let sampled = &summary.functions[..summary.functions.partition_point(|row| row.own.samples > 0)];
    functions(page, profile, page.fitting(sampled).0, None)?;
    page.blank()?;
    for (label, groups) in [("Cgroups: ", &summary.cgroups), ("Threads: ", &summary.threads)] {
        let named = groups.iter().filter(|(name, _)| !name.is_empty());
        let share = |(name, amount): &(&str, Amount)| {
            format!("{} {}", shorten::path(&printable(name), LONGEST_NAME), percent(profile.share(*amount)))
        };
        let (mut names, count) = (Vec::from_iter(named.clone().take(THREADS).map(share)), named.count());
        names.extend((count > THREADS).then(|| format!("and {} more", count - THREADS)));
        if count > 1 {
            page.paragraph(label, DIM, &names.join(", "))?;
        }
    }
    let others = VIEWS.iter().filter(|view| view.has_data(profile)).map(|view| view.about().name);
    let others: Vec<&str> = others.filter(|name| *name != SummaryView.about().name).collect();
    page.paragraph("More: ", DIM, &format!("stallscope report -t {}, or --html FILE", others.join(" | ")))
}

fn write_contrast(page: &mut Page<'_>, profile: &Profile<'_>, rows: &[Contrast]) -> io::Result<()> {
    page.heading("That moment against the rest, in percent of a CPU, with callees")?;
    let mut grid = Grid::new([
        ("Moment", Kind::Number),
        ("Rest", Kind::Number),
        ("Function", Kind::Function),
        ("Module", Kind::Name),
    ]);
    for row in rows.iter().take(page.few(CONTRASTS)) {
        let function = &profile.functions[row.function];
        let shares = [row.within, row.outside].map(|share| Cell::from(percent(share)));
        grid.row(shares.into_iter().chain([&function.name, &function.module].map(Cell::from)));
    }
    grid.write(page)
}

/// The command that digs into a finding, for the same samples or for its own time.
fn command(request: &Request<'_>, ranked: &Ranked<'_>) -> String {
    let is_time = |flag: &&String| flag.starts_with("--from ") || flag.starts_with("--to ");
    let kept = request.filters.iter().filter(|flag| ranked.range.is_none() || !is_time(flag));
    let range = ranked
        .range
        .iter()
        .map(|it| format!("--from {:.3} --to {:.3}", it.start.as_secs_f64(), it.end.as_secs_f64()));
    let words: Vec<String> = [ranked.command.clone()].into_iter().chain(kept.cloned()).chain(range).collect();
    words.join(" ") + request.files
}

/// It names the places because a thread that is stuck can look like one without work, and only its owner can tell.
fn idle_verdict(profile: &Profile<'_>, summary: &Summary<'_>) -> Option<String> {
    let has_no_finding = summary.findings.iter().all(|ranked| ranked.nature == Nature::Caution);
    let places = summary.idle_in.as_ref().filter(|_| has_no_finding)?;
    let names = Vec::from_iter(
        places.iter().map(|id| shorten::function(&printable(&profile.functions[*id].name), LONGEST_NAME)),
    );
    Some(format!(
        "The target was idle, unless it is stuck where it waits. It hardly ran, and its threads waited longest in {}.",
        names.join(", ")
    ))
}

fn write_findings(page: &mut Page<'_>, request: &Request<'_>, summary: &Summary<'_>) -> io::Result<()> {
    let (profile, findings) = (request.profile, &summary.findings);
    page.blank()?;
    if let Some(verdict) = idle_verdict(profile, summary) {
        page.sentence(&format!("{verdict} `report -t waits` has the rest."))?;
    } else if findings.is_empty() && profile.total.samples > 0 {
        page.sentence("Nothing stands out: no function does a fifth of the work, and what was recorded shows no notable waiting or contention.")?;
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
        for (label, stack) in [("   Stack: ", &ranked.stack), ("   Waits: ", &ranked.waiting)] {
            if stack.len() > 1 {
                page.stack(label, profile, stack)?;
            }
        }
        page.paragraph("   Fix:   ", DIM, &found.advice)?;
        // It is not wrapped, so that it can be pasted.
        writeln!(page.out, "{DIM}   Next:  {DIM:#}{}", printable(&command(request, ranked)))?;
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
    let stalled = summary
        .stalled
        .filter(|stalled| !stalled.is_zero())
        .map(|stalled| format!("held up for {}", brief(stalled)));
    time.into_iter().chain([kernel, stacks, unnamed]).chain(stalled).collect::<Vec<_>>().join(", ")
}

fn findings_json(request: &Request<'_>, findings: &[Ranked<'_>]) -> Value {
    let names = |functions: &[FunctionId]| (!functions.is_empty()).then(|| stack(request.profile, functions));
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
            "stack": names(&ranked.stack),
            "waiting_stack": names(&ranked.waiting),
            "from_ns": ranked.range.as_ref().map(|range| nanoseconds(range.start)),
            "to_ns": ranked.range.as_ref().map(|range| nanoseconds(range.end)),
            "command": command(request, ranked),
        });
        merged(finding(&ranked.finding), place)
    })
}

fn trigger_json(profile: &Profile<'_>, summary: &Summary<'_>) -> Value {
    let Some((caught, rows)) = &summary.caught else { return Value::Null };
    let row = |row: &Contrast| json!({"name": profile.functions[row.function].name, "cpus": row.within, "cpus_otherwise": row.outside});
    json!({
        "condition": words::condition(caught.trigger.condition),
        "from_ns": nanoseconds(caught.time.start),
        "to_ns": nanoseconds(caught.time.end),
        "tid": caught.trigger.thread.map(|tid| tid.0),
        "functions": list(rows.iter().take(FUNCTIONS_IN_JSON), row),
    })
}

/// All but the threads, of which there can be very many.
fn json(request: &Request<'_>, summary: &Summary<'_>) -> Value {
    let profile = request.profile;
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
    let timeline = summary.chart.as_ref().map(|chart| {
        let bins = list(&chart.bins, |bin| {
            let known = |value: f64, is_known: bool| (bin.is_recorded && is_known).then_some(value);
            json!({
                "cpus": known(bin.running, chart.has_cpu_time),
                "samples_per_second": known(bin.running, !chart.has_cpu_time),
                "stalled_threads": known(bin.stalled, summary.stalled.is_some()),
            })
        });
        json!({"from_ns": nanoseconds(chart.start), "step_ns": nanoseconds(chart.step), "bins": bins})
    });
    let view = json!({
        "recordings": passes,
        "timeline": timeline,
        "trigger": trigger_json(profile, summary),
        "cgroups": list(summary.cgroups.iter().filter(|(path, _)| !path.is_empty()), |(path, amount)| {
            let place = CgroupPath::new(path);
            json!({"cgroup": path, "unit": place.unit(), "container": place.container(), "pod": place.pod(), "samples": amount.samples, "weight": amount.weight})
        }),
        "cpu_ns": profile.cpu_time(profile.total).map(nanoseconds),
        "cpu_ns_estimated": profile.cpu_time_is_estimated(),
        "idle": summary.idle_in.is_some(),
        "stalled_ns": summary.stalled.map(nanoseconds),
        "findings": findings_json(request, &summary.findings),
        "functions": list(summary.functions.iter().take(FUNCTIONS_IN_JSON), |row| hot_function(profile, row)),
    });
    with_coverage(profile, view)
}
