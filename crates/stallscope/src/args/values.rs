//! Parsers for numbers with units.

use std::time::Duration;

use stallscope_collect::sampling::MAX_STACK_BYTES;
use stallscope_types::Pid;

/// Long enough to mean "until I stop it", and short enough to add to any clock.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

fn duration(text: &str, unit: Duration) -> Result<Duration, String> {
    let duration = match text.parse::<f64>() {
        Ok(count) => Duration::try_from_secs_f64(count * unit.as_secs_f64()).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let expected =
        || "give a number, or one with a unit as in 500ms or 2m, from zero to ten years".to_owned();
    duration.filter(|duration| *duration <= LONGEST).ok_or_else(expected)
}

fn positive(duration: Duration) -> Result<Duration, String> {
    if duration.is_zero() { Err("it must be more than zero".to_owned()) } else { Ok(duration) }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    duration(text, Duration::from_secs(1))
}

pub(crate) fn positive_seconds(text: &str) -> Result<Duration, String> {
    seconds(text).and_then(positive)
}

/// For where no unit goes without saying.
pub(crate) fn time_with_unit(text: &str) -> Result<Duration, String> {
    match text.trim() {
        number if number.parse::<f64>().is_ok() => {
            Err(format!("give the time a unit, as in {number}ms, {number}s or {number}h"))
        }
        text => positive_seconds(text),
    }
}

pub(crate) fn positive_milliseconds(text: &str) -> Result<Duration, String> {
    duration(text, Duration::from_millis(1)).and_then(positive)
}

pub(crate) fn frequency(text: &str) -> Result<u64, String> {
    text.parse()
        .ok()
        .filter(|hertz| *hertz > 0)
        .ok_or_else(|| "give the samples per second as a whole number, 1 or more".to_owned())
}

pub(crate) fn pid(text: &str) -> Result<Pid, String> {
    let pid = text.trim().parse().ok().filter(|pid| (1..=i32::MAX.cast_unsigned()).contains(pid));
    pid.map(Pid).ok_or_else(|| "give a process's number; `pgrep -a NAME` finds it".to_owned())
}

pub(crate) fn percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or_else(|| "give a number from 0 to 100".to_owned())
}

/// A percent that may be of several CPUs.
pub(crate) fn positive_percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or_else(|| "give a number above 0".to_owned())
}

/// A number of bytes, with an optional K, M, G or T for powers of 1024.
pub(crate) fn bytes(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let shift = match text[number.len()..].to_ascii_lowercase().trim_end_matches('b').trim_end_matches('i') {
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

pub(crate) fn stack_bytes(text: &str) -> Result<u32, String> {
    let size = bytes(text)
        .and_then(|size| u32::try_from(size).ok())
        .filter(|size| (8..=MAX_STACK_BYTES).contains(size));
    size.ok_or_else(|| format!("give a size from 8 to {}M, without a fraction", MAX_STACK_BYTES >> 20))
}

pub(crate) fn history_size(text: &str) -> Result<u64, String> {
    bytes(text)
        .filter(|size| *size >= 1 << 20)
        .ok_or_else(|| "give a size from 1M up, without a fraction, as in 500M or 4G".to_owned())
}

pub(crate) fn buffer_size(text: &str) -> Result<usize, String> {
    let size = bytes(text).filter(|size| (4 << 10..=1 << 30).contains(size));
    size.map(|size| size as usize).ok_or_else(|| "give a size from 4K to 1G, without a fraction".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_a_bare_number_or_a_unit() {
        assert_eq!(seconds("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(seconds("500ms"), Ok(Duration::from_millis(500)));
        assert_eq!(seconds("1.5m"), Ok(Duration::from_secs(90)));
        assert_eq!(positive_milliseconds("250"), Ok(Duration::from_millis(250)));
        for wrong in ["0", "0s", "-1", "nan", "inf", "1e30", "", "soon"] {
            assert!(positive_seconds(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn sizes_take_a_unit() {
        assert_eq!(
            [stack_bytes("8192"), stack_bytes("16KiB"), stack_bytes("64k")],
            [Ok(8192), Ok(16384), Ok(65536)]
        );
        assert!(stack_bytes("9M").is_err() && stack_bytes("0").is_err() && buffer_size("3x").is_err());
    }
}
