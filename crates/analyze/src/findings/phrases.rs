//! Places and activities in words.

use crate::site::{Site, folded_stack};
use crate::waits::purpose::purpose;
use crate::waits::{Activity, WaitKind};
use crate::{FunctionId, Profile};

/// The function of `site`, and the caller in its folded `stack` that says what it is for, if it does not say that itself.
pub(super) fn place(profile: &Profile<'_>, site: Site<'_>, stack: &[FunctionId]) -> String {
    let own = &profile.functions[site.function].name;
    match purpose(profile, site.function, stack) {
        Some(caller) => format!("{own} under {}", profile.functions[caller].plain_name()),
        None => own.clone(),
    }
}

/// What a thread did, as a predicate.
pub fn doing(profile: &Profile<'_>, activity: &Activity<'_>) -> String {
    let (place, call) =
        (place(profile, activity.site, &folded_stack(profile, activity.stack)), &activity.call);
    let object =
        |word: &str| activity.object.as_ref().map(|object| format!(" {word} {object}")).unwrap_or_default();
    match activity.wait {
        None => format!("ran in {place}"),
        Some(WaitKind::Sleep) => format!("slept in {place}"),
        Some(WaitKind::Lock) => format!("waited for a lock{} in {place}", object("named")),
        Some(WaitKind::PageFault) => format!("waited for pages{} in {place}", object("of")),
        Some(WaitKind::Child) => format!("waited for a child in {place}"),
        Some(WaitKind::Idle) if activity.object.is_some() => {
            format!("waited for input{} in {place}", object("from"))
        }
        Some(_) if call.is_empty() => format!("was blocked in {place}"),
        Some(_) => format!("waited for {call}{} in {place}", object("on")),
    }
}
