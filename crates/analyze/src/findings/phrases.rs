//! Places and activities in words.

use crate::name_list::has_word;
use crate::site::{Site, folded_stack};
use crate::waits::{Activity, WaitKind};
use crate::{FunctionId, Profile};

/// A function with one of these words in its name only says that a thread waits or wakes another, and not what for.
const PLUMBING_WORDS: [&str; 11] = [
    "wait",
    "latch",
    "wake",
    "wakeup",
    "release",
    "unlock",
    "semaphore",
    "signal",
    "notify",
    "fsync",
    "fdatasync",
];
/// So many functions out from a site are looked at.
const REACH: usize = 8;

/// The function of `site`, and the caller in its folded `stack` that says what it is for, if it does not say that itself.
pub(super) fn place(profile: &Profile<'_>, site: Site<'_>, stack: &[FunctionId]) -> String {
    let name = |function: &FunctionId| profile.functions[*function].plain_name();
    let outwards = || stack.iter().skip_while(|function| **function != site.function).take(REACH).map(name);
    let is_telling = |name: &&str| !PLUMBING_WORDS.iter().any(|word| has_word(name, word));
    let mut telling = outwards().filter(is_telling).peekable();
    // PostgreSQL's ProcSleep, for one, is how a lock is waited for.
    let sleeps = telling.next_if(|name| has_word(name, "sleep"));
    let lock = telling.peek().copied().filter(|name| sleeps.is_none() || has_word(name, "lock"));
    let own = &profile.functions[site.function].name;
    match lock.or(sleeps).filter(|_| !is_telling(&name(&site.function))) {
        Some(caller) => format!("{own} under {caller}"),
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
        Some(_) if call.is_empty() => format!("was blocked in {place}"),
        Some(_) => format!("waited for {call}{} in {place}", object("on")),
    }
}
