//! A moment as a user writes it.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::AmbiguousOffset;
use jiff::{SignedDuration, Timestamp, Zoned};

const FORMS: &str = "write it as 14:05, `2026-03-01 14:05:30`, 2026-03-01T13:05:30Z, `10m ago` or now";
/// A history that was copied from elsewhere may be old.
const DAYS_SEARCHED: usize = 400;
/// A history of a day also has the last minutes of yesterday, which nobody means by a time that has just passed.
const RECENT: SignedDuration = SignedDuration::from_hours(1);

/// The moment that `text` stands for. A time without a date is in the last hour, or on the one day on which `is_held` says
/// that the history has it, or else the nearest to `now`. The error is a clause with the fix.
pub(super) fn parse(
    text: &str,
    now: &Zoned,
    is_held: impl Fn(Timestamp) -> bool,
) -> Result<Timestamp, String> {
    let text = text.trim();
    if text == "now" {
        return Ok(now.timestamp());
    } else if let Some(length) = text.strip_suffix("ago") {
        let length = humantime::parse_duration(length.trim()).ok();
        return length
            .and_then(|length| now.timestamp().checked_sub(length).ok())
            .ok_or(format!("is no length of time; {FORMS}"));
    } else if let Ok(exact) = text.parse() {
        return Ok(exact);
    } else if let Ok(local) = text.parse::<DateTime>().or_else(|_| text.parse::<Date>().map(DateTime::from)) {
        return in_zone(local, now);
    } else if humantime::parse_duration(text).is_ok() {
        return Err(format!("is a length of time, and no moment; write `{text} ago`"));
    }
    let time = Time::strptime("%H:%M:%S%.f", text).or_else(|_| Time::strptime("%H:%M", text));
    let time = time.map_err(|_| format!("is no time that is understood; {FORMS}"))?;
    let days =
        std::iter::successors(now.date().tomorrow().ok(), |day| day.yesterday().ok()).take(DAYS_SEARCHED);
    let candidates = days.map(|day| day.to_datetime(time));
    let at = |local: &DateTime| now.time_zone().to_timestamp(*local).ok();
    let age = |local: &DateTime| now.datetime().duration_since(*local);
    let nearest = candidates.clone().min_by_key(|local| age(local).abs()).ok_or(FORMS)?;
    match Vec::from_iter(candidates.filter(|local| at(local).is_some_and(&is_held)))[..] {
        _ if (SignedDuration::ZERO..=RECENT).contains(&age(&nearest)) => in_zone(nearest, now),
        [] => in_zone(nearest, now),
        [only] => in_zone(only, now),
        [newest, _, ..] => Err(format!(
            "is ambiguous, since the history has it on several days; add the date, as in `{}`",
            newest.strftime("%F %T")
        )),
    }
}

fn in_zone(local: DateTime, now: &Zoned) -> Result<Timestamp, String> {
    let written = |offset: jiff::tz::Offset| {
        offset.to_timestamp(local).unwrap_or_default().display_with_offset(offset).to_string()
    };
    match now.time_zone().to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => {
            offset.to_timestamp(local).map_err(|error| format!("is out of range: {error}"))
        }
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "is ambiguous, since the clocks went back then; write {} or {}",
            written(before),
            written(after)
        )),
        AmbiguousOffset::Gap { before, .. } => {
            Err(format!("never was, since the clocks went forward then; write {}", written(before)))
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn at(text: &str, held_from: &str) -> Result<String, String> {
        let now = "2026-10-26T12:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        let held = held_from.parse().unwrap()..=now.timestamp();
        parse(text, &now, |time| held.contains(&time)).map(|time| time.to_string())
    }

    #[test]
    fn each_form_gives_its_moment() {
        for (text, expected) in [
            ("now", "2026-10-26T12:00:00Z"),
            ("1h 30m ago", "2026-10-26T10:30:00Z"),
            ("2026-10-20T08:00:00.5+05:00", "2026-10-20T03:00:00.5Z"),
            ("2026-10-20 08:00", "2026-10-20T06:00:00Z"),
            ("2026-10-26", "2026-10-25T23:00:00Z"),
            ("9:15", "2026-10-26T08:15:00Z"),
            ("23:00:01.25", "2026-10-25T22:00:01.25Z"),
        ] {
            assert_eq!(at(text, "2026-10-25T13:00:00Z").as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_time_that_has_just_passed_is_today_though_yesterday_has_it_too() {
        assert_eq!(at("12:55", "2026-10-25T11:50:00Z").as_deref(), Ok("2026-10-26T11:55:00Z"));
    }

    #[test]
    fn a_time_that_is_about_to_come_is_not_yesterdays() {
        assert_eq!(at("13:05", "2026-10-26T11:00:00Z").as_deref(), Ok("2026-10-26T12:05:00Z"));
    }

    #[test]
    fn a_time_that_could_be_two_or_is_none_says_why() {
        for (text, cause) in [
            ("11:00", "several days; add the date, as in `2026-10-26 11:00:00`"),
            ("2026-10-25 02:30", "write 2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00"),
            ("2026-03-29 02:30", "never was"),
            ("10m", "write `10m ago`"),
            ("03/04/2026", "no time that is understood"),
            ("1405", "no time that is understood"),
        ] {
            let error = at(text, "2026-10-20T00:00:00Z").unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
