//! What threads waited for, where, and because of whom.

use std::io;
use std::time::Duration;

use anstyle::Style;
use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::findings::doing;
use stallscope_analyze::site::{Site, folded_stack};
use stallscope_analyze::waits::{self, Holder, WaitKind, WaitRow, Waits, waits};

use super::{About, MAX_ROWS_IN_PAGE, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, list, merged, nanoseconds, stack, with_coverage};
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::{BOLD, DIM, Page, brief, counted, number, percent, seconds};

/// Text has so many stalls, and so many rows of idle threads below them.
const STALLS: usize = 10;
const IDLE_ROWS: usize = 4;
/// It goes into so many of the stalls, with so many stacks and holders of each.
const DETAILED: usize = 3;
const PARTS: usize = 3;
/// A part of less than this is not worth a line.
const LEAST_PART: f64 = 0.02;
const PARTS_IN_PAGE: usize = 8;

pub(super) struct WaitsView;

impl View for WaitsView {
    fn about(&self) -> About {
        About {
            name: "waits",
            help: "What threads waited for: which lock and who held it, which file, which peer",
            flags: &[],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        waits::has_data(profile)
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        let waits = waits(request.profile)?;
        page.rows = request.rows.or(Some(STALLS));
        Ok(text(page, request.profile, &waits)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let view = json(request.profile, &waits(request.profile)?, usize::MAX, usize::MAX);
        Ok(Document::new(with_coverage(request.profile, view), "waits"))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        let view = waits(request.profile).ok();
        json!({"waits": view.map(|waits| json(request.profile, &waits, MAX_ROWS_IN_PAGE, PARTS_IN_PAGE))})
    }
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, waits: &Waits<'_>) -> io::Result<()> {
    page.title_of(profile.passes().next())?;
    let (stalled, idle) = (waits.sum(WaitKind::is_stall), waits.sum(|kind| kind == WaitKind::Idle));
    let held_up = match stalled {
        Duration::ZERO => "were never held up".to_owned(),
        _ => format!("were held up for {} in all", brief(stalled)),
    };
    let idle = Some(idle)
        .filter(|idle| !idle.is_zero())
        .map(|idle| format!(", and waited for work for {}", brief(idle)));
    page.sentence(&format!(
        "In {}, threads {held_up}{}.",
        seconds(profile.coverage.duration),
        idle.unwrap_or_default()
    ))?;
    waits.caution().iter().try_for_each(|lost| page.warning(&format!("{} {}", lost.title, lost.advice)))?;
    profile.interruptions().iter().try_for_each(|gap| page.warning(gap))?;
    if waits.rows.is_empty() {
        return page.paragraph("Note: ", DIM, "no thread was seen blocked.");
    }
    page.blank()?;
    let (busy, idle) = waits.rows.split_at(waits.rows.partition_point(|row| row.kind != WaitKind::Idle));
    let (shown, shown_idle) = (page.fitting(busy).0, &idle[..page.few(IDLE_ROWS).min(idle.len())]);
    let numbers = ["Waited", "Waits", "Longest", "Threads"].map(|title| (title, Kind::Number));
    let mut grid = Grid::new(numbers.into_iter().chain([
        ("Kind", Kind::Name),
        ("Function", Kind::Function),
        ("On", Kind::Path),
    ]));
    for row in shown.iter().chain(shown_idle) {
        let figures =
            [brief(row.time), number(row.count), brief(row.longest), number(row.threads.len() as u64)];
        let under = row.purpose.map(|caller| format!(" ‹ {}", profile.functions[caller].name));
        let function = name(profile, row.site).to_owned() + &under.unwrap_or_default();
        let words = [row.kind.code(), &function, row.object.as_deref().unwrap_or(&row.call)];
        let cells = figures.into_iter().map(Cell::from).chain(words.map(Cell::from));
        grid.styled_row(if row.kind == WaitKind::Idle { DIM } else { Style::new() }, cells);
    }
    grid.write(page)?;
    page.omitted(waits.rows.len() - shown.len() - shown_idle.len(), "rows")?;
    let is_notable =
        |row: &&WaitRow<'_>| row.kind.is_stall() && row.time.div_duration_f64(stalled) >= LEAST_PART;
    let detailed = shown.iter().filter(is_notable).take(page.few(DETAILED));
    detailed.into_iter().try_for_each(|row| details(page, profile, row))?;
    if waits.has_details() {
        return Ok(());
    }
    page.blank()?;
    page.paragraph(
        "Note: ",
        DIM,
        "these waits were not recorded with BPF, so their kinds come from their stacks, and what they were on and who ended them is not known.",
    )
}

fn name<'p>(profile: &'p Profile<'_>, site: Site<'_>) -> &'p str {
    &profile.functions[site.function].name
}

fn details(page: &mut Page<'_>, profile: &Profile<'_>, row: &WaitRow<'_>) -> io::Result<()> {
    let object = row.object.as_ref().map(|object| format!(" on {object}")).unwrap_or_default();
    let who = match row.threads.len() {
        1 => row.thread_name.to_owned(),
        count => format!("{} such as {}", counted(count as u64, "thread"), row.thread_name),
    };
    page.blank()?;
    page.paragraph(
        &format!("{} ", brief(row.time)),
        BOLD,
        &format!("{}{object}, in {who}", row.kind.code()),
    )?;
    let part = |time| Duration::div_duration_f64(time, row.time).min(1.0);
    for (functions, time) in
        row.stacks.iter().take(page.few(PARTS)).filter(|(_, time)| part(*time) >= LEAST_PART)
    {
        page.stack(&format!("  {:>6} in     ", percent(part(*time))), profile, functions)?;
    }
    for holder in row.holders.iter().take(page.few(PARTS)).filter(|holder| part(holder.time) >= LEAST_PART) {
        let mut who = match holder.threads {
            1 => format!("{} (pid {})", holder.name, holder.pid),
            count => format!("{} named {}", counted(count as u64, "thread"), holder.name),
        };
        who.extend((!holder.is_target).then_some(", outside the target"));
        who.extend(
            holder
                .meanwhile
                .as_ref()
                .map(|it| format!(", which {} for {} of that", doing(profile, it), percent(it.share))),
        );
        page.paragraph(&format!("  {:>6} due to ", percent(part(holder.time))), DIM, &who)?;
        if let Some((_, stack)) = holder.place {
            page.stack("       ended in ", profile, &folded_stack(profile, stack))?;
        }
    }
    Ok(())
}

fn place(profile: &Profile<'_>, site: Option<Site<'_>>) -> Value {
    let (file, line) = site.and_then(|site| site.line).map(|line| (line.file, line.line)).unzip();
    json!({"function": site.map(|site| name(profile, site)), "file": file, "line": line})
}

fn holder(profile: &Profile<'_>, holder: &Holder<'_>) -> Value {
    let meanwhile = holder.meanwhile.as_ref().map(|activity| {
        let what = json!({
            "kind": activity.wait.map_or("running", WaitKind::code),
            "object": activity.object,
            "share": activity.share,
            "text": doing(profile, activity),
        });
        merged(place(profile, Some(activity.site)), what)
    });
    let who = json!({
        "thread": holder.name,
        "wait_ns": nanoseconds(holder.time),
        "threads": holder.threads,
        "process": holder.process,
        "pid": holder.pid.0,
        "in_target": holder.is_target,
        "stack": holder.place.map(|(_, id)| stack(profile, &folded_stack(profile, id))),
        "meanwhile": meanwhile,
    });
    merged(place(profile, holder.place.map(|(site, _)| site)), who)
}

/// With at most so many `rows`, and so many `parts` of each.
fn json(profile: &Profile<'_>, waits: &Waits<'_>, rows: usize, parts: usize) -> Value {
    let row = |row: &WaitRow<'_>| {
        let figures = json!({
            "under": row.purpose.map(|caller| &profile.functions[caller].name),
            "wait_ns": nanoseconds(row.time),
            "count": row.count,
            "longest_ns": nanoseconds(row.longest),
            "longest_start_ns": nanoseconds(row.longest_at),
            "call": (!row.call.is_empty()).then_some(&row.call),
            "thread": row.thread_name,
            "threads": row.threads.len(),
            "stacks": list(row.stacks.iter().take(parts), |(functions, time)| {
                json!({"wait_ns": nanoseconds(*time), "stack": stack(profile, functions)})
            }),
            "holders": list(row.holders.iter().take(parts), |one| holder(profile, one)),
        });
        let what = json!({"kind": row.kind.code(), "object": row.object});
        merged(merged(what, place(profile, Some(row.site))), figures)
    };
    json!({
        "stalled_ns": nanoseconds(waits.sum(WaitKind::is_stall)),
        "idle_ns": nanoseconds(waits.sum(|kind| kind == WaitKind::Idle)),
        "lost_waits": waits.lost(),
        "has_holders": waits.has_details(),
        "waits": list(waits.rows.iter().take(rows), row),
    })
}
