//! Durations as messages and tables write them.

use std::time::Duration;

/// Three digits and the unit that suits them, as in `2.01 ms`.
pub fn brief(duration: Duration) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let nanoseconds = duration.as_nanos() as f64;
    match units.into_iter().map(|(size, unit)| (nanoseconds / size, unit)).find(|(value, _)| *value >= 0.9995)
    {
        Some((value, unit)) => {
            format!("{value:.*} {unit}", usize::from(value < 99.95) + usize::from(value < 9.995))
        }
        None => format!("{nanoseconds} ns"),
    }
}
