//! The terms between an event's slashes.

use stallscope_host::Pmu;

use super::syntax::number;
use super::{Event, EventError, syntax, unknown};
use crate::Rate;

const CONFIG_FIELDS: [&str; 4] = ["config", "config1", "config2", "config3"];
const COMMON_TERMS: [&str; 3] = ["name", "period", "freq"];

/// Applies `terms` to `event`. A term alone is one of the PMU's named events, or else a flag.
pub(super) fn apply(event: &mut Event, pmu: Option<&Pmu>, terms: &str) -> Result<(), EventError> {
    for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
        let Some((pmu, expansion)) = pmu.and_then(|pmu| Some((pmu, pmu.alias(term)?))) else {
            apply_one(event, pmu, term)?;
            continue;
        };
        // A question mark stands for a value that the user gives in a term of their own.
        expansion
            .split(',')
            .filter(|part| !part.ends_with('?'))
            .try_for_each(|part| apply_one(event, Some(pmu), part.trim()))?;
        let scale = pmu.alias(&format!("{term}.scale")).and_then(|scale| scale.parse().ok());
        event.scale = scale.zip(pmu.alias(&format!("{term}.unit")));
    }
    Ok(())
}

fn apply_one(event: &mut Event, pmu: Option<&Pmu>, term: &str) -> Result<(), EventError> {
    let (key, text) = term.split_once('=').unwrap_or((term, "1"));
    let value = || number(text).ok_or_else(|| syntax(term, "a term's value is a number, such as 12 or 0x3c"));
    let rate = || {
        value().and_then(
            |value| if value == 0 { Err(syntax(term, "it must be more than zero")) } else { Ok(value) },
        )
    };
    let format = match key {
        "name" => {
            text.trim_matches('\'').clone_into(&mut event.name);
            return Ok(());
        }
        "period" => return rate().map(|period| event.rate = Some(Rate::Period(period))),
        "freq" => return rate().map(|hertz| event.rate = Some(Rate::Frequency(hertz))),
        _ if CONFIG_FIELDS.contains(&key) => Some(format!("{key}:0-63")),
        _ => pmu.and_then(|pmu| pmu.format(key)),
    };
    let (field, mask) = format.as_deref().and_then(parse_format).ok_or_else(|| {
        let own = pmu.into_iter().flat_map(|pmu| pmu.terms().into_iter().chain(pmu.aliases()));
        unknown("event or term", key, own.chain(COMMON_TERMS.map(str::to_owned)))
    })?;
    let most = u64::MAX >> (64 - mask.count_ones());
    let value = Some(value()?)
        .filter(|value| *value <= most)
        .ok_or_else(|| EventError::TooLarge { term: key.to_owned(), most })?;
    // The value's bits go to the mask's, lowest to lowest.
    let places = (0..64).filter(|place| mask >> place & 1 != 0);
    let bits = places.enumerate().fold(0, |bits, (index, place)| bits | (value >> index & 1) << place);
    event
        .encodings
        .iter_mut()
        .for_each(|encoding| encoding.config[field] = encoding.config[field] & !mask | bits);
    Ok(())
}

/// `config1:0-7,32` is the second field, and a mask of those bits.
fn parse_format(format: &str) -> Option<(usize, u64)> {
    let (field, ranges) = format.split_once(':')?;
    let mut mask = 0;
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        mask |=
            u64::MAX.checked_shl(low.parse().ok()?)? & u64::MAX >> 63u32.checked_sub(high.parse().ok()?)?;
    }
    Some((CONFIG_FIELDS.iter().position(|name| *name == field)?, mask)).filter(|_| mask != 0)
}
