//! The caller that says what a wait is for, where a program has functions of its own to wait and to wake.

use crate::name_list::has_word;
use crate::{FunctionId, Profile};

/// A function with one of these words in its name only says that a thread waits or wakes another, and not what for.
const PLUMBING_WORDS: [&str; 12] = [
    "wait",
    "park",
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

/// That of `function` in its folded `stack`, unless it says what it is for itself.
pub(crate) fn purpose(
    profile: &Profile<'_>,
    function: FunctionId,
    stack: &[FunctionId],
) -> Option<FunctionId> {
    let has = |function: &FunctionId, word: &str| has_word(profile.functions[*function].plain_name(), word);
    let is_telling = |function: &FunctionId| !PLUMBING_WORDS.iter().any(|word| has(function, word));
    let outwards = stack.iter().copied().skip_while(|inner| *inner != function).take(REACH);
    let mut telling = outwards.filter(is_telling).peekable();
    // PostgreSQL's ProcSleep, for one, is how a lock is waited for.
    let sleeps = telling.next_if(|caller| has(caller, "sleep"));
    let lock = telling.next().filter(|caller| sleeps.is_none() || has(caller, "lock"));
    lock.or(sleeps).filter(|_| !is_telling(&function))
}
