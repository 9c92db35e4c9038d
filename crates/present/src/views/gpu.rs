//! The times and counters of GL frames, and the use of GPUs.

use std::io;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stallscope_analyze::gpu::{self, Absence, Context, Frame, Gpu, Times, gpu};
use stallscope_analyze::{Distribution, Profile};

use super::{About, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, devices, list, merged, microseconds, nanoseconds, with_coverage};
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::histogram::sparkline;
use crate::text::{BOLD, DIM, Page, brief, counted, number, quantity};

const FRAMES_SHOWN: usize = 5;
const FUNCTIONS_SHOWN: usize = 3;
const CONTEXTS_SHOWN: usize = 4;

pub(super) struct GpuView;

impl View for GpuView {
    fn about(&self) -> About {
        About {
            name: "gpu",
            help: "The times and counters of GL frames, and the use of GPUs",
            flags: &[],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        gpu::has_data(profile)
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        Ok(text(page, request.profile, &gpu(request.profile)?)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        Ok(Document::new(json(request.profile, &gpu(request.profile)?), "frames"))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        let view = gpu(request.profile).ok();
        let overview = view.as_ref().map(|view| overview_json(request.profile, view));
        json!({"gpu": overview, "frames": frame_columns(view.as_ref())})
    }
}

fn absence(reason: Absence) -> &'static str {
    match reason {
        Absence::Yielded => "used by the program",
        Absence::Dropped => "dropped",
        Absence::Pending => "pending",
        Absence::NotCounted => "not counted",
    }
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, view: &Gpu) -> io::Result<()> {
    page.header(profile)?;
    match &view.times {
        Ok(times) => {
            frame_times(page, view, times)?;
            frame_counters(page, view)?;
            slow_frames(page, profile, view)?;
        }
        Err(reason) => page.sentence(reason)?,
    }
    if view.devices.is_empty() {
        page.blank()?;
        page.paragraph("Note: ", DIM, "no GPU reported its use; see `stallscope doctor`.")?;
    }
    page.devices(&view.devices)
}

fn frame_times(page: &mut Page<'_>, view: &Gpu, times: &Times) -> io::Result<()> {
    let (frames, each) =
        (counted(view.frame_count(), "frame"), if view.contexts.len() > 1 { " in each context" } else { "" });
    page.paragraph(
        "",
        BOLD,
        &format!("{frames} at {:.1} a second{each}, {} dropped", times.rate, number(view.dropped)),
    )?;
    let shown = page.few(CONTEXTS_SHOWN);
    for (index, context) in view.contexts.iter().enumerate().take(shown) {
        let (about, frames) = (&context.about, counted(context.frames.len() as u64, "frame"));
        let own = if view.contexts.len() > 1 {
            format!("; {frames}, median {}", brief(context.times.frame.p50))
        } else {
            String::new()
        };
        page.paragraph(
            &format!("Context {index}: "),
            DIM,
            &format!("{}, {}, pid {}{own}", about.renderer, about.api, about.pid),
        )?;
    }
    page.omitted(view.contexts.len().saturating_sub(shown), "contexts")?;
    view.warnings().iter().try_for_each(|warning| page.warning(warning))?;
    page.blank()?;
    let numbers = ["Median", "p90", "p99", "Max"].map(|title| (title, Kind::Number));
    let mut grid = Grid::new([("", Kind::Name)].into_iter().chain(numbers).chain([("Spread", Kind::Name)]));
    let rows = [
        ("Frame", Some(&times.frame)),
        ("CPU time", times.cpu.as_ref()),
        ("In the swap", times.swap.as_ref()),
        ("GPU span", times.gpu.as_ref()),
    ];
    for (name, spread) in rows {
        let times = spread.map_or(["-"; 4].map(str::to_owned), |spread| {
            [spread.p50, spread.p90, spread.p99, spread.max].map(brief)
        });
        let line = spread.map_or("unavailable".to_owned(), |spread| sparkline(&spread.buckets));
        grid.row([name.to_owned()].into_iter().chain(times).chain([line]).map(Cell::from));
    }
    grid.write(page)
}

fn frame_counters(page: &mut Page<'_>, view: &Gpu) -> io::Result<()> {
    page.blank()?;
    if view.counters.len() < 2 {
        return page.paragraph("Note: ", DIM, "this context has no portable counters; OpenGL ES has none.");
    }
    let numbers = ["Mean", "Min", "Max", "Frames"].map(|title| (title, Kind::Number));
    let mut grid = Grid::new(
        [("For each frame", Kind::Function)].into_iter().chain(numbers).chain([("Missing", Kind::Function)]),
    );
    for counter in &view.counters[1..] {
        let values = counter
            .range
            .map_or(["-"; 3].map(str::to_owned), |[least, mean, most]| [mean, least, most].map(quantity));
        let absent: Vec<String> = counter
            .absent
            .iter()
            .map(|(reason, frames)| format!("{} {}", number(*frames), absence(*reason)))
            .collect();
        grid.row(
            [counter.name.clone()]
                .into_iter()
                .chain(values)
                .chain([number(counter.frames), absent.join(", ")])
                .map(Cell::from),
        );
    }
    grid.write(page)
}

fn slow_frames(page: &mut Page<'_>, profile: &Profile<'_>, view: &Gpu) -> io::Result<()> {
    page.heading("The longest frames, and what their process ran meanwhile")?;
    let numbers = ["At", "Frame", "CPU time", "GPU span", "Samples"].map(|title| (title, Kind::Number));
    let mut grid = Grid::new(numbers.into_iter().chain([("Function", Kind::Function)]));
    for slow in view.worst.iter().take(page.few(FRAMES_SHOWN)) {
        let (cpu, span) = (
            brief(Duration::from_nanos(slow.frame.timing.cpu)),
            slow.frame.span().map_or("-".to_owned(), brief),
        );
        let mut times =
            [format!("{:.3} s", view.start_of(slow).as_secs_f64()), brief(slow.frame.length()), cpu, span];
        let functions = slow
            .functions
            .iter()
            .take(FUNCTIONS_SHOWN)
            .map(|(id, samples)| [number(*samples), profile.functions[*id].name.clone()]);
        for function in functions.chain(slow.functions.is_empty().then(|| ["0".to_owned(), String::new()])) {
            grid.row(std::mem::take(&mut times).into_iter().chain(function).map(Cell::from));
        }
    }
    grid.write(page)?;
    let Some(slow) = view.worst.first() else { return Ok(()) };
    let [from, to] =
        [Duration::ZERO, slow.frame.length()].map(|offset| (view.start_of(slow) + offset).as_secs_f64());
    page.paragraph(
        "More: ",
        DIM,
        &format!("stallscope report -t tree --from {from:.4} --to {to:.4} shows the longest one's stacks."),
    )
}

fn times_json(times: &Times) -> Value {
    let spread = |spread: &Distribution| {
        let [p50, p90, p99, max] = [spread.p50, spread.p90, spread.p99, spread.max].map(nanoseconds);
        json!({"p50_ns": p50, "p90_ns": p90, "p99_ns": p99, "max_ns": max})
    };
    let [cpu, swap, gpu] = [&times.cpu, &times.swap, &times.gpu].map(|it| it.as_ref().map(spread));
    json!({"frames_per_second": times.rate, "frame": spread(&times.frame), "cpu": cpu, "swap": swap, "gpu": gpu})
}

fn frame_json(index: usize, context: &Context, frame: &Frame) -> Value {
    let values =
        || context.about.counters.iter().cloned().enumerate().map(|(index, name)| (name, frame.value(index)));
    json!({
        "context": index,
        "number": frame.timing.number,
        "tid": frame.timing.tid.0,
        "start_ns": nanoseconds(frame.timing.start.since(context.origin)),
        "frame_ns": frame.timing.length,
        "swap_ns": frame.timing.in_swap,
        "cpu_ns": frame.timing.cpu,
        "gpu_ns": frame.span().map(nanoseconds),
        "counters": values().skip(1).map(|(name, value)| (name, value.map_or(Value::Null, devices::quantity))).collect::<Map<_, _>>(),
        "missing": values().filter_map(|(name, value)| Some((name, value.err()?.code().into()))).collect::<Map<_, _>>(),
    })
}

fn json(profile: &Profile<'_>, view: &Gpu) -> Value {
    let all = view
        .contexts
        .iter()
        .enumerate()
        .flat_map(|(index, context)| context.frames.iter().map(move |it| frame_json(index, context, it)));
    let mut whole = overview_json(profile, view);
    whole["frames"] = all.collect();
    whole
}

/// The view without each frame.
fn overview_json(profile: &Profile<'_>, view: &Gpu) -> Value {
    let contexts = list(
        &view.contexts,
        |Context { about, frames, times: own, .. }| json!({"pid": about.pid.0, "api": about.api, "renderer": about.renderer, "frames": frames.len(), "times": times_json(own)}),
    );
    let counters = list(&view.counters, |counter| {
        let [min, mean, max] =
            [0, 1, 2].map(|index| counter.range.map(|range| devices::quantity(range[index])));
        let missing: Map<_, _> =
            counter.absent.iter().map(|(reason, frames)| (reason.code().to_owned(), json!(frames))).collect();
        json!({"name": counter.name, "frames": counter.frames, "min": min, "mean": mean, "max": max, "missing": missing})
    });
    let worst = list(&view.worst, |slow| {
        let functions = list(
            &slow.functions,
            |(id, samples)| json!({"name": profile.functions[*id].name, "module": profile.functions[*id].module, "samples": samples}),
        );
        merged(
            frame_json(slow.context, &view.contexts[slow.context], &slow.frame),
            json!({"samples": slow.samples, "functions": functions}),
        )
    });
    let keys = json!({
        "warnings": profile.warnings().into_iter().chain(view.warnings()).collect::<Vec<_>>(),
        "no_frames_reason": view.times.as_ref().err(),
        "times": view.times.as_ref().ok().map(times_json),
        "dropped_frames": view.dropped,
        "lost_frames": view.lost,
        "pending_frames": view.pending,
        "contexts": contexts,
        "counters": counters,
        "worst_frames": worst,
        "devices": devices::devices(&view.devices),
    });
    with_coverage(profile, keys)
}

/// The start and the length of each frame, for the page's chart.
fn frame_columns(view: Option<&Gpu>) -> Value {
    let all = view.iter().flat_map(|view| &view.contexts).flat_map(|context| {
        context.frames.iter().map(|frame| (frame.timing.start.since(context.origin), frame.length()))
    });
    let (starts, lengths): (Vec<i64>, Vec<i64>) =
        all.map(|(start, length)| (microseconds(start), microseconds(length))).unzip();
    json!({"starts": starts, "lengths": lengths})
}
