//! Every view and export of a recording, written to nowhere.

use std::io::{self, Write};

use stallscope_analyze::table::Column;
use stallscope_analyze::{
    Filter, Profile, asm, counters, diff, gpu, hot, lines, memory, quality, sched, summary, table, time,
    topdown, trace, tree,
};
use stallscope_present::text::Page;
use stallscope_present::{self as present, Sources, csv, json};
use stallscope_recording::{Grain, Recording};

/// Unlike [`io::sink`], it does not skip formatting.
struct Nowhere;

impl Write for Nowhere {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The summary, which draws on every analysis. Gives 1 if there are samples.
pub(crate) fn summarise(recording: &Recording) -> usize {
    let Ok(profile) = Profile::new(recording, &Filter::default()) else { return 0 };
    json::summary(&profile, &summary::summary(&profile, false), "");
    usize::from(profile.total.samples > 0)
}

/// Counts the views that have something to show.
pub(crate) fn show(recording: &Recording) -> usize {
    let Ok(profile) = Profile::new(recording, &Filter::default()) else { return 0 };
    let page = &mut Page { out: &mut Nowhere, width: Some(80), rows: Some(20) };
    of_samples(&profile, page).unwrap();
    export(&profile);
    usize::from(profile.total.samples > 0) + of_passes(&profile, page).unwrap()
}

fn of_samples(profile: &Profile<'_>, page: &mut Page<'_>) -> io::Result<()> {
    let (rows, columns) = (hot::hot(profile, true), counters::columns(profile, true));
    csv::table(&mut Nowhere, &json::hot(profile, &rows, &columns), "functions")?;
    page.hot(profile, &rows, &columns)?;
    page.summary(profile, &summary::summary(profile, false), "")?;
    page.tree(profile, &tree::tree(profile, 0.0), false)?;
    page.tree(profile, &Vec::from_iter(tree::callers(profile, &[], 0.005)), true)?;
    page.lines(profile, &lines::lines(profile))?;
    page.quality(profile, &quality::quality(profile))?;
    let columns = Column::KEYS.map(|(_, column)| column);
    page.table(profile, &columns, &table::table(profile, &columns))?;
    if profile.total.samples > 0 {
        for by in [diff::By::Time, diff::By::Share] {
            page.diff([("before", profile), ("after", profile)], &diff::diff(profile, profile, by))?;
        }
    }
    Ok(())
}

fn of_passes(profile: &Profile<'_>, page: &mut Page<'_>) -> io::Result<usize> {
    let of_waits = |grain| sched::account(profile, grain).ok();
    let shown = [
        asm::asm(profile, &[]).ok().map(|listings| page.asm(profile, &listings, &Sources::default())),
        topdown::topdown(profile, false).ok().map(|view| page.topdown(profile, &view)),
        memory::memory(profile).ok().map(|view| {
            present::memory::write(&mut Nowhere, profile, &view).and_then(|()| page.memory(profile, &view))
        }),
        trace::trace(profile, &[]).ok().map(|view| page.trace(profile, &view)),
        time::time(profile).ok().map(|view| page.time(profile, &view)),
        of_waits(Grain::Cgroup).map(|account| page.recorded_sched(profile, &account)),
        of_waits(Grain::Thread).map(|account| page.recorded_sched(profile, &account)),
        gpu::gpu(profile).ok().map(|view| page.gpu(profile, &view)),
    ];
    shown.into_iter().flatten().try_fold(0, |count, written| written.map(|()| count + 1))
}

/// An export may refuse a recording, as the SVG does one without samples.
fn export(profile: &Profile<'_>) {
    let exports = [
        present::script::write,
        present::folded::write,
        present::pprof::write,
        present::svg::write,
        present::firefox::write,
        present::perfetto::write,
    ];
    for write in exports {
        _ = write(&mut Nowhere, profile);
    }
    for pass in trace::passes(profile).iter().flatten() {
        _ = present::trace::write(&mut Nowhere, profile, pass);
    }
    let listings = asm::listings(profile, &asm::choose(profile, &[], 4));
    let code = (&lines::own_lines(profile)[..], &listings[..]);
    _ = present::html::report(&mut Nowhere, profile, code, &Sources::default(), (&[], ""));
}
