//! Allocations as samples, so that every view, export and comparison can show them.

use stallscope_recording::{ALLOCATED_EVENT, EventId, LIVE_EVENT, Pass, PassKind, Recording, Sample};

use super::ledger::{Holding, Ledger, for_each_step};
use crate::filter::Selection;

/// The passes that sampled allocations while `pass` ran.
pub(crate) fn beside<'a>(recording: &'a Recording, pass: &'a Pass) -> impl Iterator<Item = &'a Pass> {
    recording.passes_of(PassKind::HEAP).filter(move |other| {
        (&other.setup.target, &other.setup.machine) == (&pass.setup.target, &pass.setup.machine)
            && other.start <= pass.end
            && pass.start <= other.end
    })
}

/// Passes the samples of one of the heap's events in the time of `pass` to `visit`, in the order of their allocations.
pub(crate) fn for_each(
    (recording, selection): (&Recording, &Selection),
    pass: &Pass,
    event: EventId,
    mut visit: impl FnMut(Sample<'_>),
) {
    let mut add = |Holding { block, bytes }| {
        let (time, thread, stack, weight) =
            (block.time, block.thread, block.allocation.stack, bytes.round() as u64);
        visit(Sample {
            time,
            thread,
            cpu: None,
            event,
            weight,
            stands_for: 1,
            stack,
            counters: &[],
            fields: "",
        });
    };
    for pass in beside(recording, pass) {
        match recording.events[event].name.as_str() {
            ALLOCATED_EVENT => for_each_step(recording, pass, selection, |step| {
                if step.growth() > 0.0 {
                    add(Holding::of(step));
                }
            }),
            name => {
                let Ledger { live, peak, .. } = Ledger::of(recording, pass, selection, |_| {});
                if name == LIVE_EVENT { live } else { peak }.into_iter().for_each(&mut add);
            }
        }
    }
}
