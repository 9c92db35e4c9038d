//! What a recording says about an event.

use stallscope_perf::EventFormat;
use stallscope_recording::{Event, Rate, Unit};

pub(crate) fn describe_event(name: String, format: &EventFormat) -> Event {
    let counted = if format.is_cycles(&name) { Unit::Cycles } else { Unit::Count };
    Event {
        name,
        unit: if format.is_clock() { Unit::Nanoseconds } else { counted },
        rate: match format.rate() {
            stallscope_perf::Rate::Frequency(hertz) => Rate::Frequency(hertz),
            stallscope_perf::Rate::Period(period) => Rate::Period(period),
        },
        user_only: format.excludes_kernel(),
        has_stacks: format.has_stacks(),
        stack_bytes: format.stack_bytes(),
    }
}
