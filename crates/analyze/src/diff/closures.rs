//! Lambdas and closures, which a compiler names by counting them within their function.
//!
//! Adding one renumbers those below it and moves their lines, so neither tells which of two builds' closures are the
//! same. They are paired by number, unless the sides ran different numbers and one of those is busy on only one
//! side. Then all of that function's are taken together: the sum is right however they were renumbered.
//!
//! In Rust's legacy mangling the number is hidden in the hash of the linker's name, also of each generic function that
//! takes the closure.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// What comes before the number in the names from GCC, Clang, rustc and Go. Go's `f.func1.2` is inside `f.func1`.
const MARKERS: [&str; 9] =
    [")#", "$_", "{closure#", "{async_block#", ".func", ".gowrap", ".deferwrap", "-range", "*."];
/// A closure with fewer samples may be missing from the other side by chance.
const MIN_SAMPLES: u64 = 10;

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

/// Whether closures may have been renumbered. Each side lists their numbers, in any form, with their samples.
pub(super) fn may_be_renumbered<Number: Eq + Hash>(
    sides: [impl IntoIterator<Item = (Number, u64)>; 2],
) -> bool {
    let mut members: FxHashMap<Number, [u64; 2]> = FxHashMap::default();
    for (side, closures) in sides.into_iter().enumerate() {
        closures
            .into_iter()
            .for_each(|(number, samples)| members.entry(number).or_default()[side] += samples);
    }
    members.retain(|_, samples| *samples != [0, 0]);
    let any = |holds: fn(&[u64; 2]) -> bool| members.values().any(holds);
    let is_on_both_sides = any(|[before, _]| *before > 0) && any(|[_, after]| *after > 0);
    is_on_both_sides
        && any(|samples| samples.contains(&0))
        && any(|[before, after]| (*before < MIN_SAMPLES) != (*after < MIN_SAMPLES))
}

/// The joint name for each closure that may have been renumbered. Each side lists its functions with their samples.
pub(super) fn joint_names(sides: &[Vec<(&str, u64)>; 2]) -> FxHashMap<String, String> {
    let mut families: FxHashMap<String, [Vec<(&str, u64)>; 2]> = FxHashMap::default();
    for (side, functions) in sides.iter().enumerate() {
        for &(name, samples) in functions {
            if let Some(joint) = unnumbered(name) {
                families.entry(joint).or_default()[side].push((name, samples));
            }
        }
    }
    families.retain(|_, members| may_be_renumbered(members.clone()));
    let joined = families
        .iter()
        .flat_map(|(joint, members)| members.iter().flatten().map(move |(name, _)| (*name, joint)));
    joined.map(|(name, joint)| (name.to_owned(), joint.clone())).collect()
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
            ("main.sha256.func2.1", Some("main.sha256.func*.*")),
            ("main.main-range2", Some("main.main-range*")),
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
        assert_eq!(joined(&before, &[("f.func1", 2), ("f.func2", 50), ("f.func3", 3)]), 3);
        assert_eq!(joined(&before, &[("g", 250)]), 0);
    }
}
