//! The data of the page for one recording: every sample, and the other views as they are in JSON.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};
use stallscope_analyze::asm::Listing;
use stallscope_analyze::gpu::Gpu;
use stallscope_analyze::lines::HotLine;
use stallscope_analyze::memory::Memory;
use stallscope_analyze::tree::{self, Label};
use stallscope_analyze::{Level, Profile, gpu, memory, sched, summary, time, timeline, topdown, trace};
use stallscope_recording::{Grain, Rate, Unit};
use stallscope_types::Direction;

use super::columns::Part;
use super::paths::{Name, Paths};
use crate::text::header;
use crate::{Sources, json};

const MOST_LINES: usize = 10;
const MOST_MAP_ROWS: usize = 16;
/// Lists that grow with the target are cut to so many rows.
const MOST_ROWS: usize = 500;

/// One thread's samples. Differences are small, and so compress well.
#[derive(Default, Serialize)]
struct Thread<'a> {
    name: &'a str,
    process: &'a str,
    tid: u32,
    count: usize,
    /// Their times, nodes and weights.
    #[serde(skip)]
    columns: [Part; 3],
}

#[derive(Serialize)]
struct Data<'a> {
    paths: Paths,
    threads: Vec<Thread<'a>>,
    #[serde(flatten)]
    views: Value,
}

fn microseconds(time: Duration) -> i64 {
    time.as_micros() as i64
}

/// The threads, busiest first, and the time of the last sample.
fn threads<'a>(profile: &Profile<'a>, paths: &mut Paths) -> (Vec<Thread<'a>>, i64) {
    let tree::Paths { nodes, ends } = tree::paths(profile);
    let places = paths.add(&nodes, |label| Name::of(profile, label));
    let (mut by_task, mut last) = (FxHashMap::<_, Thread<'a>>::default(), 0);
    for tick in timeline::ticks(profile) {
        let Some(end) = ends.get(&tick.stack) else { continue };
        let known = &profile.recording.threads[tick.thread];
        let thread = by_task.entry(known.key()).or_default();
        (thread.name, thread.process, thread.tid, last) =
            (&known.name, &known.process_name, known.tid.0, microseconds(tick.at));
        thread.count += 1;
        let [times, nodes, weights] = &mut thread.columns;
        times.push_difference(last);
        nodes.push(places[*end] as i64);
        weights.push_difference(tick.weight.cast_signed());
    }
    let mut threads: Vec<Thread<'a>> = by_task.into_values().collect();
    threads.sort_by_key(|thread| (Reverse(thread.count), thread.tid));
    (threads, last)
}

fn cut(mut view: Value, key: &str) -> Value {
    view[key].as_array_mut().into_iter().for_each(|rows| rows.truncate(MOST_ROWS));
    view
}

fn cache_lines(profile: &Profile<'_>, mut view: Memory<'_>) -> Value {
    view.lines.truncate(MOST_LINES);
    let mut value = json::memory(profile, &view);
    for (line, known) in value["lines"].as_array_mut().into_iter().flatten().zip(&view.lines) {
        let letter = |byte: &Option<Direction>| {
            byte.map_or('.', |direction| if direction.writes() { 'W' } else { 'r' })
        };
        let map = known.byte_map(view.line_size as usize).into_iter().take(MOST_MAP_ROWS);
        line["map"] =
            map.map(|(label, bytes)| json!([label, bytes.iter().map(letter).collect::<String>()])).collect();
        // A number in JavaScript cannot hold every address.
        line["address"] = format!("{:#x}", known.address.0).into();
    }
    value
}

fn frames(view: Option<&Gpu>) -> Value {
    let all = view.iter().flat_map(|view| &view.contexts).flat_map(|context| {
        context.frames.iter().map(|frame| (frame.timing.start.since(context.origin), frame.length()))
    });
    let (starts, lengths): (Vec<i64>, Vec<i64>) =
        all.map(|(start, length)| (microseconds(start), microseconds(length))).unzip();
    json!({"starts": starts, "lengths": lengths})
}

/// `report --html`. `lines` and `listings` are what the rows of functions unfold to.
/// `filters` are the flags that chose its samples, and `files` all the words that another command needs.
pub fn report(
    out: &mut dyn Write,
    profile: &Profile<'_>,
    (lines, listings): (&[HotLine<'_>], &[Listing<'_>]),
    sources: &Sources,
    (filters, files): (&[String], &str),
) -> io::Result<()> {
    let (mut paths, summary, gpu) =
        (Paths::default(), summary::summary(profile, false), gpu::gpu(profile).ok());
    let (mut threads, last) = threads(profile, &mut paths);
    let lines = lines.iter().filter_map(|row| {
        let (name, place) = (paths.name(Name::of(profile, Label::Function(Level { function: row.function, inlined: false }))), row.place?);
        Some(json!({"name": name, "file": place.file, "line": place.line, "samples": row.own.samples, "source": sources.text(place)}))
    });
    let passes: Vec<_> = profile.recording.cpu_passes().collect();
    let duration = passes.iter().map(|pass| microseconds(pass.duration())).fold(last + 1, i64::max);
    let views = json!({
        "kind": "report",
        "title": passes.first().map(|pass| header::describe(&pass.setup)).unwrap_or_default(),
        "counts": header::counts(profile),
        "filters": filters,
        "samples": profile.total.samples,
        "is_time": profile.event.unit == Unit::Nanoseconds,
        "has_waits": timeline::has_waits(profile),
        "duration_us": duration,
        "period_us": if let Rate::Frequency(hertz) = profile.event.rate { 1e6 / hertz.max(1) as f64 } else { 1000.0 },
        "findings": json::summary(profile, &summary, files)["findings"],
        "lines": lines.collect::<Value>(),
        "asm": json::asm(profile, listings, sources),
        "topdown": topdown::topdown(profile, false).ok().map(|view| cut(json::topdown(profile, &view), "functions")),
        "memory": memory::memory(profile).ok().map(|view| cache_lines(profile, view)),
        "trace": trace::trace(profile, &[]).ok().map(|view| json::trace(profile, &view)),
        "time": time::time(profile).ok().map(|view| cut(cut(json::time(profile, &view), "threads"), "blocking")),
        "sched": sched::account(profile, Grain::Process).ok().map(|account| cut(json::sched_stretch(&[account]), "processes")),
        "gpu": gpu.as_ref().map(|view| json::gpu_overview(profile, view)),
        "frames": frames(gpu.as_ref()),
        "quality": json::quality(profile, &summary.quality),
    });
    let columns = [0, 1, 2]
        .map(|index| threads.iter_mut().map(|thread| std::mem::take(&mut thread.columns[index])).collect());
    super::write(out, &Data { paths, threads, views }, &columns)
}
