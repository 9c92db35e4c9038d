//! Samples one at a time, laid out as `perf script` does.

use std::io::{self, BufWriter, Write};

use stallscope_analyze::Profile;
use stallscope_analyze::lines::source_lines;
use stallscope_analyze::size::{Size, depths};
use stallscope_recording::{FrameId, Sample, Table};

use crate::{limits, printable};

/// Writes each sample: a line about it, a line for each function from the innermost, and a blank line.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>) -> io::Result<()> {
    check_size(profile)?;
    let mut frames = profile.recording.frames.map(|_| None);
    // Each frame is a short write, which is slow through a trait object.
    let mut out = BufWriter::with_capacity(128 << 10, out);
    let mut written = Ok(());
    profile.for_each_sample(|sample| {
        if written.is_ok() {
            written = write_sample(&mut out, profile, sample, &mut frames);
        }
    });
    written.and_then(|()| out.flush())
}

fn check_size(profile: &Profile<'_>) -> io::Result<()> {
    let (depths, mut size) = (depths(profile), Size::default());
    // Counting takes another pass over the samples, and only deep stacks can reach the limit.
    if depths.values().iter().any(|depth| *depth > limits::FRAMES_PER_STACK) {
        profile.for_each_sample(|sample| size.add(depths[sample.stack]));
    }
    limits::check_streamed(size, limits::USE_A_TREE)
}

fn write_sample(
    out: &mut impl Write,
    profile: &Profile<'_>,
    sample: &Sample<'_>,
    frames: &mut Table<FrameId, Option<String>>,
) -> io::Result<()> {
    let recording = profile.recording;
    let thread = &recording.threads[sample.thread];
    write!(
        out,
        "{} {}/{} ",
        printable(&thread.name),
        thread.pid.0.cast_signed(),
        thread.tid.0.cast_signed()
    )?;
    if let Some(cpu) = sample.cpu {
        write!(out, "[{cpu:03}] ")?;
    }
    write!(out, "{}.{:06}:", sample.time.0 / 1_000_000_000, sample.time.0 % 1_000_000_000 / 1000)?;
    for (event, weight) in [(sample.event, sample.weight)].iter().chain(sample.counters) {
        write!(out, " {weight} {}:", printable(&recording.events[*event].name))?;
    }
    if !sample.fields.is_empty() {
        write!(out, " {}", printable(sample.fields))?;
    }
    writeln!(out)?;
    for frame in recording.frames_of(sample.stack) {
        out.write_all(frames[frame].get_or_insert_with(|| describe(profile, frame)).as_bytes())?;
    }
    if let Some(reason) = profile.cut(sample.stack).filter(|_| recording.events[sample.event].has_stacks) {
        writeln!(out, "\t{:16x} {} ([unknown])", 0, reason.label())?;
    }
    writeln!(out)
}

fn describe(profile: &Profile<'_>, id: FrameId) -> String {
    let frame = profile.recording.frames[id];
    let places = source_lines(profile, id).chain(std::iter::repeat(None));
    let lines = profile.functions.levels(id).iter().zip(places).map(|(level, place)| {
        let module = if level.inlined { "inlined" } else { &profile.recording.modules[frame.module].path };
        let place = place.map(|place| format!(" {}:{}", place.file, place.line)).unwrap_or_default();
        let text = format!("{} ({module}){place}", profile.functions[level.function].name);
        format!("\t{:16x} {}\n", profile.recording.address_of(frame), printable(&text))
    });
    lines.collect()
}
