//! The samples of time on a CPU, whichever event a profile shows.

use std::time::Duration;

use stallscope_recording::{Sample, Unit};

use crate::Profile;
use crate::off_cpu::clock;

/// Passes each sample of the [`clock`] to `visit`, whatever the filter, with the place of its pass and about the time that
/// it stands for.
pub(crate) fn for_each_running(profile: &Profile<'_>, mut visit: impl FnMut(usize, &Sample<'_>, Duration)) {
    let Some((clock, event)) = clock(profile.recording) else { return };
    for (index, pass) in profile.passes().enumerate() {
        let bounds = pass.bounds();
        pass.for_each_sample(|sample| {
            if sample.event == clock && (bounds.from..=bounds.to).contains(&sample.time) {
                let time = if event.unit == Unit::Nanoseconds {
                    sample.weight as f64
                } else {
                    sample.weight as f64 * profile.ns_per_cycle
                };
                visit(index, &sample, Duration::from_nanos(time as u64));
            }
        });
    }
}
