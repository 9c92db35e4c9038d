//! Every view and export of a recording, written to nowhere.

use std::io::{self, Write};

use stallscope_analyze::table::Column;
use stallscope_analyze::{Filter, Profile, diff, memory, trace};
use stallscope_present::text::Page;
use stallscope_present::views::{self, Request, SortView, VIEWS, View};
use stallscope_present::{self as present, csv};
use stallscope_recording::{Grain, PEAK_EVENT, Recording};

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
    _ = views::named("summary").map(|view| views::document(view, &Request::new(&profile)));
    usize::from(profile.total.samples > 0)
}

/// Counts the views that have something to show.
pub(crate) fn show(recording: &Recording) -> usize {
    let Ok(profile) = Profile::new(recording, &Filter::default()) else { return 0 };
    let columns = Column::KEYS.map(|(_, column)| column);
    let sorted = SortView(&columns);
    for view in VIEWS.iter().copied().chain([&sorted as &dyn View]) {
        show_view(view, &profile);
    }
    compare(&profile);
    export(&profile);
    if let Ok(peak) =
        Profile::new(recording, &Filter { event: Some(PEAK_EVENT.to_owned()), ..Filter::default() })
    {
        compare(&peak);
        _ = present::pprof::write(&mut Nowhere, &peak);
    }
    VIEWS.iter().filter(|view| view.has_data(&profile)).count()
}

fn compare(profile: &Profile<'_>) {
    for by in [diff::By::Time, diff::By::Share].into_iter().filter(|_| profile.total.samples > 0) {
        let diff = diff::diff(profile, profile, by);
        page(&mut Nowhere).diff([("before", profile), ("after", profile)], &diff).unwrap();
    }
}

fn page(out: &mut dyn Write) -> Page<'_> {
    Page { out, width: Some(80), rows: Some(20) }
}

/// Shows `view` as text without flags, and as text and CSV with each flag that changes what it shows. A view may
/// refuse an output that is too large.
fn show_view(view: &dyn View, profile: &Profile<'_>) {
    let plain = Request::new(profile);
    let flagged = Request { inlines: true, by: Some(Grain::Thread), min_percent: Some(0.0), ..plain };
    for request in [&plain].into_iter().chain((!view.about().flags.is_empty()).then_some(&flagged)) {
        _ = views::write_text(view, request, &mut page(&mut Nowhere));
    }
    if let Ok(document) = views::document(view, &flagged) {
        let table = document.main_table;
        csv::document(&mut Nowhere, document, table).unwrap();
    }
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
    if let Ok(view) = memory::memory(profile) {
        _ = present::memory::write(&mut Nowhere, profile, &view);
    }
    _ = present::html::report(&mut Nowhere, &Request::new(profile));
}
