//! Lists of the names of well-known functions and files.

/// Whether `name` is in `list`, whose entries are parted by spaces. A `*` at either end of one matches anything, and
/// `·` stands for a space within it.
pub(crate) fn is_among(list: &str, name: &str) -> bool {
    let name = name.trim_start_matches('<');
    let spaceless = name.contains(' ').then(|| name.replace(' ', "·"));
    let name = spaceless.as_deref().unwrap_or(name);
    list.split(' ').any(|entry| match (entry.strip_prefix('*'), entry.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == entry,
    })
}

/// Whether `word`, which is in lower case, is one of those that a function's own name is made of, as `lock` is in
/// `LockAcquire` and in `db::take_lock<T>`.
pub(crate) fn has_word(name: &str, word: &str) -> bool {
    let name = name
        .split(['<', '('])
        .next()
        .unwrap_or_default()
        .rsplit([':', '.'])
        .next()
        .unwrap_or_default()
        .as_bytes();
    let is_boundary = |at: usize| match (at.checked_sub(1).map(|before| name[before]), name.get(at)) {
        (Some(before), Some(next)) => !(before.is_ascii_alphabetic() && next.is_ascii_lowercase()),
        _ => true,
    };
    let mut parts = name.windows(word.len()).enumerate();
    parts.any(|(at, part)| {
        part.eq_ignore_ascii_case(word.as_bytes()) && is_boundary(at) && is_boundary(at + word.len())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_matches_a_whole_name_unless_it_has_a_star() {
        let list = "free operator·new* *@plt";
        assert!(["free", "operator new[]", "puts@plt"].iter().all(|name| is_among(list, name)));
        assert!(!["freeze", "operator+", "new"].iter().any(|name| is_among(list, name)));
    }

    #[test]
    fn a_word_is_not_found_within_another_or_in_a_templates_arguments() {
        assert!(
            ["LockAcquire", "LWLockAcquire", "db::take_lock<T>", "WaitOnLock"]
                .iter()
                .all(|name| has_word(name, "lock"))
        );
        let others =
            ["Block", "clock_wait", "unlock", "wait_locked", "wait<std::unique_lock<M>>", "Lock::wait"];
        assert!(!others.iter().any(|name| has_word(name, "lock")));
    }
}
