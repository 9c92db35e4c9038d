//! Lambdas and closures, which a compiler names by counting them within their function.
//!
//! Adding one renumbers those below it and moves their lines, so neither tells which of two builds' closures are the
//! same. They are paired by number as long as both sides ran the same numbers. Otherwise all of one function's are
//! taken together, which may be less exact but never shows a change that did not happen.

use rustc_hash::{FxHashMap, FxHashSet};

/// What comes before the number in the names from GCC, Clang, rustc and Go.
const MARKERS: [&str; 7] = [")#", "$_", "{closure#", "{async_block#", ".func", ".gowrap", ".deferwrap"];
/// A closure with fewer samples may be missing from the other side by chance.
const FEWEST_SAMPLES: u64 = 10;

/// `name` with `*` for the number of each closure in it, if it has any.
fn unnumbered(name: &str) -> Option<String> {
    let (mut plain, mut rest) = (String::new(), name);
    while let Some(start) = rest.find(|letter: char| letter.is_ascii_digit()) {
        let after = rest[start..].trim_start_matches(|letter: char| letter.is_ascii_digit());
        plain.push_str(&rest[..start]);
        let is_count = MARKERS.iter().any(|marker| plain.ends_with(marker))
            && !after.starts_with(|letter: char| letter.is_alphabetic() || letter == '_');
        plain.push_str(if is_count { "*" } else { &rest[start..rest.len() - after.len()] });
        rest = after;
    }
    Some(plain + rest).filter(|plain| plain != name)
}

/// The joint name for each closure that may have been renumbered. Each side lists its functions with their samples.
pub(super) fn joint_names(sides: &[Vec<(&str, u64)>; 2]) -> FxHashMap<String, String> {
    let known = sides.each_ref().map(|side| FxHashSet::from_iter(side.iter().map(|(name, _)| *name)));
    let mut families: FxHashMap<String, (FxHashSet<&str>, bool)> = FxHashMap::default();
    for (side, other) in sides.iter().zip(known.iter().rev()) {
        for &(name, samples) in side {
            let Some(joint) = unnumbered(name) else { continue };
            let (members, has_changed) = families.entry(joint).or_default();
            members.insert(name);
            *has_changed |= samples >= FEWEST_SAMPLES && !other.contains(name);
        }
    }
    let is_on_both_sides = |members: &FxHashSet<&str>| known.iter().all(|known| !members.is_disjoint(known));
    families
        .into_iter()
        .filter(|(_, (members, has_changed))| *has_changed && is_on_both_sides(members))
        .flat_map(|(joint, (members, _))| {
            members.into_iter().map(move |name| (name.to_owned(), joint.clone()))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_of_closures_go() {
        for (name, expected) in [
            ("run<main::{lambda(vec3)#12}, 4>", Some("run<main::{lambda(vec3)#*}, 4>")),
            ("main::$_0::operator()", Some("main::$_*::operator()")),
            ("app::main::{closure#0}::{closure#3}", Some("app::main::{closure#*}::{closure#*}")),
            ("main.sha256.func2.1", Some("main.sha256.func*.1")),
            ("main.func2d", None),
            ("sha256_block", None),
        ] {
            assert_eq!(unnumbered(name).as_deref(), expected);
        }
    }

    #[test]
    fn closures_are_joined_only_if_other_numbers_ran() {
        let joined = |before: &[(&'static str, u64)], after: &[(&'static str, u64)]| {
            joint_names(&[before.to_vec(), after.to_vec()]).len()
        };
        let before = [("f.func1", 50), ("f.func2", 200)];
        assert_eq!(joined(&before, &[("f.func2", 50), ("f.func3", 200)]), 3);
        assert_eq!(joined(&before, &[("f.func1", 500), ("f.func2", 200), ("f.func3", 2)]), 0);
        assert_eq!(joined(&before, &[("g", 250)]), 0);
    }
}
