//! Time for which threads were held up. It is in no function's CPU time, so a program that stalls looks cheaper.

use std::time::Duration;

use super::Span;
use crate::waits::{WaitRow, waits};
use crate::words::brief;
use crate::{Finding, Profile, SaturatingSum};

/// Waiting has grown if it is so many times what it was, and more by this part of the time.
const FACTOR: f64 = 2.0;
const NOTABLE_PART: f64 = 0.1;

/// A caution, if threads were held up in one place far longer `after` than `before`.
pub fn grown_stall(before: &Profile<'_>, after: &Profile<'_>) -> Option<Finding> {
    let (earlier, later) = (waits(before).ok()?, waits(after).ok()?);
    let extent = |profile: &Profile<'_>| match Span::common([before, after]) {
        Span::Run => profile.passes().count() as f64,
        Span::Second => profile.coverage.duration.as_secs_f64(),
    };
    let place = |profile: &Profile<'_>, row: &WaitRow<'_>| {
        (row.kind, profile.functions[row.purpose.unwrap_or(row.site.function)].plain_name().to_owned())
    };
    let change = |row: &WaitRow<'_>| {
        let wanted = place(after, row);
        let [was, is] = [(before, &earlier), (after, &later)].map(|(profile, waits)| {
            waits.rows.iter().filter(|it| place(profile, it) == wanted).map(|it| it.time).saturating_sum()
        });
        let was = Duration::try_from_secs_f64(was.as_secs_f64() * extent(after) / extent(before)).ok()?;
        let is_notable = is.saturating_sub(was) > after.coverage.duration.mul_f64(NOTABLE_PART);
        (is_notable && is.div_duration_f64(was) >= FACTOR).then_some((
            is.saturating_sub(was),
            wanted,
            was,
            is,
        ))
    };
    let is_long = |row: &&WaitRow<'_>| row.kind.is_stall() && row.time > after.coverage.duration / 100;
    let (_, (kind, function), was, is) =
        later.rows.iter().filter(is_long).filter_map(change).max_by_key(|it| it.0)?;
    Some(Finding {
        kind: "held-up",
        title: format!(
            "AFTER was held up for {} in {function} ({}), against {} before.",
            brief(is),
            kind.code(),
            brief(was)
        ),
        evidence: "The recordings have their waits.".to_owned(),
        advice: "That takes no CPU time; `report -t waits` shows what it waited for.".to_owned(),
    })
}
