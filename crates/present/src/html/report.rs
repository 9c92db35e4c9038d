//! The data of the page for one recording: every sample, and the other views as they are in JSON.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};
use stallscope_analyze::asm::{self, Listing};
use stallscope_analyze::lines::own_lines;
use stallscope_analyze::{Label, Level, Profile, timeline, tree};
use stallscope_recording::{Rate, Unit};

use super::columns::Part;
use super::paths::{Name, Paths};
use crate::json::{merged, microseconds};
use crate::text::header;
use crate::views::{self, Request, VIEWS};

/// This many of the hottest functions have their instructions in the page.
pub const LISTINGS: usize = 40;
const LINES: usize = 3000;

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

/// The threads, busiest first, and the time of the last sample.
fn threads<'a>(profile: &Profile<'a>, paths: &mut Paths) -> (Vec<Thread<'a>>, i64) {
    let tree::Shape { nodes, ends } = tree::shape(profile);
    let places = paths.add(nodes, |label| Name::of(profile, label));
    let (mut by_task, mut last) = (FxHashMap::<_, Box<Thread<'a>>>::default(), 0);
    for sample in timeline::samples(profile) {
        let Some(end) = ends.get(&sample.stack) else { continue };
        let known = &profile.recording.threads[sample.thread];
        let thread = by_task.entry(known.key()).or_default();
        (thread.name, thread.process, thread.tid, last) =
            (&known.name, &known.process_name, known.tid.0, microseconds(sample.at));
        thread.count += 1;
        let [times, nodes, weights] = &mut thread.columns;
        times.push_difference(last);
        nodes.push(places[*end] as i64);
        weights.push_difference(sample.weight.cast_signed());
    }
    let mut threads: Vec<Thread<'a>> = by_task.into_values().map(|thread| *thread).collect();
    threads.sort_by_key(|thread| (Reverse(thread.count), thread.tid));
    (threads, last)
}

/// What the rows of the page's functions unfold to: their lines and their instructions.
fn code(request: &Request<'_>, paths: &mut Paths) -> Value {
    let (profile, mut lines) = (request.profile, own_lines(request.profile));
    lines.truncate(LINES);
    let listings = asm::listings(profile, &asm::choose(profile, &[], LISTINGS));
    let files = lines.iter().filter_map(|row| Some((row.place?.file, row.function)));
    let sources =
        (request.read_sources)(&Vec::from_iter(files.chain(listings.iter().flat_map(Listing::files))));
    let lines = lines.iter().filter_map(|row| {
        let label = Label::Function(Level { function: row.function, inlined: false });
        let (name, place) = (paths.name(Name::of(profile, label)), row.place?);
        Some(json!({"name": name, "file": place.file, "line": place.line, "samples": row.own.samples, "source": sources.text(place)}))
    });
    json!({"lines": lines.collect::<Value>(), "asm": views::asm::json(profile, &listings, &sources)})
}

/// `report --html`.
pub fn report(out: &mut dyn Write, request: &Request<'_>) -> io::Result<()> {
    let (profile, mut paths) = (request.profile, Paths::default());
    let (mut threads, last) = threads(profile, &mut paths);
    let passes: Vec<_> = profile.recording.cpu_passes().collect();
    let duration = passes.iter().map(|pass| microseconds(pass.duration())).fold(last + 1, i64::max);
    let about = json!({
        "kind": "report",
        "title": passes.first().map(|pass| header::describe(&pass.setup)).unwrap_or_default(),
        "counts": header::counts(profile),
        "filters": request.filters,
        "samples": profile.total.samples,
        "is_time": profile.event.unit == Unit::Nanoseconds,
        "is_bytes": profile.event.unit == Unit::Bytes,
        "heap_trees": stallscope_analyze::heap::has_data(profile).then(|| super::heap::trees(profile)),
        "has_waits": timeline::has_waits(profile),
        "duration_us": duration,
        "period_us": if let Rate::Frequency(hertz) = profile.event.rate { 1e6 / hertz.max(1) as f64 } else { 1000.0 },
    });
    let views = VIEWS
        .iter()
        .map(|view| view.page_data(request))
        .fold(merged(about, code(request, &mut paths)), merged);
    let columns = [0, 1, 2]
        .map(|index| threads.iter_mut().map(|thread| std::mem::take(&mut thread.columns[index])).collect());
    super::write(out, &Data { paths, threads, views }, &columns)
}
