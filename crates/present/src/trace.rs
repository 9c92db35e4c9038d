//! Traced calls one at a time.

use std::io::{self, Write};

use stallscope_analyze::Profile;
use stallscope_analyze::trace::{CallId, TracedPass};
use stallscope_recording::Table;

use crate::printable;

/// Deeper calls are indented no further.
const DEEPEST_INDENT: usize = 256;

/// Writes a line for each call: its thread, start, duration and, indented by its depth, its function.
/// The calls of one thread or goroutine stand together, in the order of their entries.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>, pass: &TracedPass<'_>) -> io::Result<()> {
    let (calls, mut depths) = (pass.calls(profile), Table::<CallId, usize>::default());
    for call in calls.values() {
        depths.push(call.parent.map_or(0, |parent| depths[parent] + 1));
    }
    let mut order: Vec<CallId> =
        calls.iter().filter(|(_, call)| pass.admits(profile, call)).map(|(id, _)| id).collect();
    order.sort_by_key(|id| calls[*id].track);
    order.into_iter().try_for_each(|id| {
        let (call, indent) = (&calls[id], 2 * depths[id].min(DEEPEST_INDENT));
        let thread = &profile.recording.threads[call.thread];
        let duration = call.duration().map_or("unfinished".to_owned(), |time| {
            format!("{}.{:03} us", time.as_micros(), time.subsec_nanos() % 1000)
        });
        let (seconds, microseconds) = (call.start.0 / 1_000_000_000, call.start.0 % 1_000_000_000 / 1000);
        let name = printable(&pass.setup.functions[call.function].name);
        writeln!(
            out,
            "{} {}/{} {seconds}.{microseconds:06}: {duration:>15} {:indent$}{name}",
            printable(&thread.name),
            thread.pid,
            thread.tid,
            ""
        )
    })
}
